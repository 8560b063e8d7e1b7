"""Real processes on one database, one of which is killed."""

import asyncio
import time
from urllib.parse import urlsplit

from tests.support.mcp_servers import until
from trunkline.automations import runs
from trunkline.store.tables import jobs

EAGER = {"trunkline.store.jobs.POLL_SECONDS": 0.1}


async def test_each_due_time_runs_once_and_no_event_is_lost_in_a_kill(
    core, world, desk, model, processes, add_task, runs_of, sender, clock
):
    async def settled(task):
        async with asyncio.timeout(120):
            while not (found := await runs_of(task)) or any(run.is_open for run in found):
                await asyncio.sleep(0.1)
        return found

    async def overdue(prompt):
        clock.advance(-400 * 86_400)
        task = await add_task(ben, prompt, cron=f"0 0 1 {other_month} *")
        clock.advance(400 * 86_400)
        return task

    ben, never, killed = await world.person(), asyncio.Event(), False
    other_month = (time.gmtime().tm_mon + 5) % 12 + 1
    model.otherwise = lambda asked: (
        [never] if "Slow" in asked.prompt and not killed else asked.prompt
    )
    url = await processes.run("events", "url", "desk")
    assert url.count("\n") == 1
    path = urlsplit(url.strip()).path
    listening, slow = await add_task(ben, "Slow", on_event="desk"), await overdue("Slow")
    doomed = await processes.serve(constants=EAGER)
    assert (await sender.post(doomed.url + path, content="(0)")).status_code == 200
    await until(lambda: len(model.requests) == 2, 120)

    survivor = await processes.serve(constants=EAGER)
    contested = [await overdue(f"Quick {n}.") for n in range(12)]
    for n, task in enumerate(contested):
        assert [run.result.text for run in await settled(task)] == [f"Quick {n}."]
    assert len(model.requests) == 2 + 12
    posts = [
        sender.post(served.url + path, content=f"({n})", headers={"webhook-id": str(n)})
        for n in range(1, 31)
        for served in (doomed, survivor)
    ]
    assert {answer.status_code for answer in await asyncio.gather(*posts)} == {200}
    await doomed.kill()
    killed = True
    leases_run_out = jobs.update().filter_by(kind=runs.RUN).values(due_at=0)
    await core.db.write(lambda tx: tx.execute(leases_run_out))

    assert [(run.state, run.attempt) for run in await settled(slow)] == [("done", 2)]
    results = "".join(run.result.text for run in await settled(listening))
    assert [results.count(f"({n})") for n in range(31)] == [1] * 31
    assert path not in doomed.log.read_text() + survivor.log.read_text()
