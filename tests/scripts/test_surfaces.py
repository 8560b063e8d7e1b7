"""Scripts in a scheduled task, in a notebook's kernel, and on a real server that is stopped."""

import asyncio
import os

import psutil
import pytest

from tests.support.calls import call_tool
from tests.support.mcp_servers import until
from tests.support.scripted_model import call
from trunkline.calls import inbox
from trunkline.policy import Surface

pytestmark = pytest.mark.parametrize("database_kind", ["sqlite"])
TRIES_A_CHANGE = """\
me = await call("desk__whoami")
try:
    await call("desk__write", text=me)
except RuntimeError as error:
    why = str(error).split(": ")[1]
f"{me}, {why}"
"""


@pytest.fixture
async def ben(world, desk):
    await world.settings(scripts=True)
    return await world.person("ben")


async def test_a_scheduled_task_only_reads(node, world, desk, ben, model, add_task, runs_of, clock):
    await world.trust(ben, "desk", "write")
    task = await add_task(ben)
    model.will(call("run_script", code=TRIES_A_CHANGE), lambda asked: asked.last_result)
    clock.advance(3600)
    await world.core.worker.drain()
    [run] = await runs_of(task)
    assert "run_script" in model.requests[0].tools
    assert "anyone, read_only" in run.result.text
    assert ("desk", "answer") in [(step.connector, step.outcome) for step in run.result.steps]
    assert desk.called("write") == []


async def test_a_notebook_only_reads(world, desk, ben, model, base_url, tmp_path):
    import nbclient
    import nbformat

    await world.trust(ben, "desk", "write")
    model.will(
        call("run_script", code=TRIES_A_CHANGE), lambda asked: asked.last_result.split("\n")[1]
    )
    cells = map(nbformat.v4.new_code_cell, ["%load_ext trunkline", "%%prompt\nWho am I?"])
    notebook = nbformat.v4.new_notebook(cells=list(cells))
    token = await world.token(ben, surface=Surface.NOTEBOOK)
    ours = {"TRUNKLINE_URL": base_url, "TRUNKLINE_TOKEN": token, "IPYTHONDIR": str(tmp_path)}
    kernel = nbclient.NotebookClient(notebook, startup_timeout=150)
    await asyncio.to_thread(kernel.execute, env=os.environ | ours)
    [shown] = notebook.cells[1].outputs
    assert "anyone, read_only" in shown.data["text/html"]
    assert desk.called("write") == []


async def test_a_server_stops_cleanly_and_the_next_one_resumes(world, desk, ben, processes):
    processes.forked = False
    served = await processes.serve(constants={"trunkline.server.http_server.SHUTDOWN_SECONDS": 1})
    token = await world.token(ben)
    code = 'me = await call("desk__whoami")\nawait call("desk__write", text=me)'
    asked = (await call_tool(served.url, token, "run_script", code=code))["_meta"]
    running = asyncio.create_task(
        call_tool(served.url, token, "run_script", code='await call("desk__wait")')
    )
    await until(lambda: desk.called("wait"))
    workers = psutil.Process(served.process.pid).children()
    assert workers
    threads = [os.getpriority(os.PRIO_PROCESS, it.id) for each in workers for it in each.threads()]
    assert min(threads) > os.getpriority(os.PRIO_PROCESS, served.process.pid)
    assert [it for each in workers for it in each.open_files() if it.fd != 2] == []  # but stderr
    assert all(each.net_connections("inet") == [] for each in workers)
    served.process.terminate()
    assert await asyncio.wait_for(served.process.wait(), 60) == 0
    assert psutil.wait_procs(workers, timeout=10)[1] == []
    await asyncio.gather(running, return_exceptions=True)

    await world.db.write(inbox.approve, asked["trunkline/approval"], ben.id)
    processes.forked = True
    served = await processes.serve()
    result = await call_tool(served.url, token, "resume_call", id=asked["trunkline/approval"])
    assert result["content"][0]["text"] == "anyone"
    assert [name for _, name, _ in desk.calls] == ["whoami", "wait", "write"]
