import asyncio
import json
import os

import pytest

from tests.client.pages import ROOT, code_blocks
from tests.support.scripted_model import call
from tests.support.sign_in import connect
from trunkline.policy import Surface

SEARCH = call("mail__search_mail", query="outage")


@pytest.fixture
async def token(world):
    return await world.token(await world.person("ana"), surface=Surface.NOTEBOOK)


@pytest.fixture
def execute(base_url, tmp_path):
    """Runs a notebook in a real kernel, and returns each code cell's outputs."""
    import nbclient
    import nbformat

    async def run(cells, token):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        env = {**os.environ, "TRUNKLINE_URL": base_url, "TRUNKLINE_TOKEN": token}
        client = nbclient.NotebookClient(notebook, allow_errors=True, startup_timeout=150)
        await asyncio.to_thread(client.execute, env=env | {"IPYTHONDIR": str(tmp_path)})
        assert token not in nbformat.writes(notebook)
        return [cell.outputs for cell in notebook.cells]

    return run


async def test_the_example_and_the_docs_run_in_a_kernel(execute, token, node, world, mail, model):
    await connect(node, await world.person("ana"), "mail", mail)
    example = json.loads((ROOT / "examples/mail.ipynb").read_text())["cells"]
    cells = ["".join(cell["source"]) for cell in example if cell["cell_type"] == "code"]
    hostile = "**A small pool.** ![x](http://127.0.0.1:1/x.png) <img src=x>"
    draft = call("mail__create_draft", to="<b>ben</b>", subject="s", body="b")
    model.will(SEARCH, hostile, SEARCH, "Done.", draft, "I cannot.")

    outputs = await execute([*cells, *code_blocks("notebooks.md"), "%%prompt\nDraft it"], token)
    _, [answer], [senders], _, _, [subjects], [refused] = outputs
    html = answer.data["text/html"]
    assert "<strong>A small pool.</strong>" in html
    assert "Mail › Search mail" in html
    assert "<img" not in html
    assert "oncall@example.com" in senders.data["text/plain"]
    assert "Outage: checkout is failing" in subjects.data["text/plain"]
    assert "<b>ben" not in refused.data["text/html"]
    expected = 'Search @mail for the outage. Answer like {"cause": "…", "minutes": 0}.'
    assert model.requests[2].prompt == expected
    calls = [(row.surface, row.reason) for row in await world.activity()]
    assert calls == [("notebook", None), ("notebook", None), ("notebook", "read_only")]


async def test_a_kernel_offers_to_connect_and_saves_no_token_when_things_fail(
    execute, token, mail, model, base_url
):
    model.will(call("connect_service", connector="mail"), "Connect first.")
    start = "%load_ext trunkline\n%xmode Verbose\nimport os\nkey = os.environ['TRUNKLINE_TOKEN']"
    failing = {
        "%%prompt\n{tpoic}": "no variable named tpoic",
        "%%prompt what is new?\nHi": "Ask on the next line",
        "%%prompt\n{key}": "holds your token",
    }
    for change, cause in {
        "os.environ['TRUNKLINE_TOKEN'] = key + 'x'": "wrong, expired",
        "os.environ['TRUNKLINE_URL'] = key": "Trunkline's address",
        "del os.environ['TRUNKLINE_TOKEN']": "Set TRUNKLINE_TOKEN",
    }.items():
        failing[f"{change}\nget_ipython().run_cell_magic('prompt', '', 'Hi')"] = cause

    _, [offer], *errors = await execute([start, "%%prompt\nAny mail?", *failing], token)
    assert f'<a href="{base_url}/connect/mail?for=' in offer.data["text/html"]
    for streams, cause in zip(errors, failing.values(), strict=True):
        assert cause in "".join(stream.text for stream in streams)
    assert len(model.requests) == 2


async def test_without_the_variables_it_asks_unseen_until_the_answers_work(
    token, model, base_url, monkeypatch
):
    from types import SimpleNamespace

    from IPython.core.error import UsageError

    from trunkline.client.notebook import PromptCells

    typed = [base_url, "mistyped", base_url, token]
    monkeypatch.delenv("TRUNKLINE_URL", raising=False)
    monkeypatch.delenv("TRUNKLINE_TOKEN", raising=False)
    monkeypatch.setattr("getpass.getpass", lambda _: typed.pop(0))
    shell = SimpleNamespace(user_ns={})
    cells = PromptCells(shell)
    with pytest.raises(UsageError, match="wrong"):
        await asyncio.to_thread(cells.run, "", "Hi")
    for name in ("first", "second"):
        await asyncio.to_thread(cells.run, name, "Hi")
        assert shell.user_ns[name].text == "Done."
