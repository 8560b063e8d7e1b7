import json

import pytest

from tests.support.ports import free_port
from trunkline.calls import Answer
from trunkline.connectors import connectors, grants
from trunkline.errors import Problem
from trunkline.identity import accounts, service_accounts, teams
from trunkline.provisioning import access_review, exporting, import_history, importing
from trunkline.provisioning.importing import Source

KEY = {"Authorization": "Bearer desk-key-0123"}


@pytest.fixture
async def copy(core, world, keyed):
    await world.allow(keyed.url)
    await world.person("ana", admin=True)

    async def run(servers, sheet=None, dry_run=False, **answers):
        text = servers if isinstance(servers, str) else json.dumps({"mcpServers": servers})
        source = Source("mcp.json", text.encode(), "a.csv", sheet and sheet.encode(), answers)
        return await importing.run(core, source, dry_run=dry_run)

    return run


def states(imported):
    return {outcome.id: outcome.state for outcome in imported.outcomes}


async def test_an_imported_server_works_for_admins_only(copy, sample, world):
    preview = await copy(sample("vscode.json"), dry_run=True, key="desk-key-0123")
    assert await world.db.read(connectors.by_id) == {}
    imported = await copy(sample("vscode.json"), key="desk-key-0123")
    assert imported.outcomes == preview.outcomes
    assert states(imported) == {"desk": "on", "files": "off"}
    assert "desk-key" not in repr(imported)
    assert isinstance(await world.call(await world.person("ana"), "desk__whoami"), Answer)
    assert (await world.call(await world.person("ben"), "desk__whoami")).reason == "no_access"


async def test_a_placeholder_is_never_filled_from_our_environment(copy, keyed, monkeypatch, core):
    monkeypatch.setenv("KEY", "desk-key-0123")
    await copy({"desk": {"url": keyed.url, "headers": {"Authorization": "Bearer ${KEY}"}}})
    desk = await core.db.read(connectors.get, "desk")
    assert (desk.enabled, desk.secret) == (False, None)
    assert "given for KEY" in desk.attention


async def test_each_entry_that_cannot_run_is_copied_off_with_its_cause(copy, keyed, world):
    await world.allow(down := f"http://127.0.0.1:{free_port()}/mcp")
    imported = await copy(
        {
            "down": {"url": down, "headers": KEY},
            "Wrong Key": {"url": keyed.url, "headers": {"Authorization": "Bearer no"}},
            "wrong-key": {"url": "ws://localhost/mcp"},
            "bad header": {"url": keyed.url, "headers": {"a b": "c"}},
            "disabled": {"url": keyed.url, "headers": KEY, "disabled": True},
        }
    )
    assert states(imported) == dict.fromkeys(
        ["down", "wrong-key", "wrong-key-2", "bad-header", "disabled"], "off"
    )
    causes = ["127.0.0.1", "401", "must start with https", "not a header name", "switched off"]
    for outcome, cause in zip(imported.outcomes, causes, strict=True):
        assert cause in outcome.note
    await world.edit("disabled", enabled=True)  # its key came along
    assert isinstance(await world.call(await world.person("ana"), "disabled__whoami"), Answer)


async def test_a_server_that_asks_for_a_sign_in_becomes_an_oauth_connector(
    copy, world, mail_service
):
    await world.allow(mail_service.url)
    (outcome,) = (await copy({"mail": {"url": mail_service.url}})).outcomes
    assert (outcome.state, outcome.auth) == ("on", "oauth")


async def test_a_server_that_the_catalog_knows_gets_its_entry(copy, core):
    await copy({"notes": {"url": "https://mcp.notion.com/mcp", "disabled": True}})
    notes = await core.db.read(connectors.get, "notes")
    assert (notes.catalog_id, notes.auth.kind) == ("notion", "oauth")


async def test_an_existing_connector_is_neither_overwritten_nor_undone(copy, sample, world, desk):
    before = await world.db.read(exporting.export)
    imported = await copy(sample("vscode.json"), sample("access.csv"))
    assert states(imported) == {"desk": "skipped", "files": "off"}
    await import_history.undo(world.db, imported.id)
    assert await world.db.read(exporting.export) == before


async def test_gained_tools_stay_off_until_access_is_reviewed(copy, sample, world):
    imported = await copy(sample("vscode.json"), sample("access.csv"), key="desk-key-0123")
    gains = {gain.who: gain.tools for gain in imported.outcomes[0].gains}
    assert gains == {
        "ben@example.com": ["wait", "write"],
        "cleo@example.com": ["wait", "whoami", "write"],
    }
    cleo = await world.person("cleo")
    assert isinstance(await world.call(cleo, "desk__echo", {"text": "x"}), Answer)
    assert (await world.call(cleo, "desk__whoami")).reason == "tool_off"
    with pytest.raises(
        Problem, match="is reviewed", check=lambda problem: problem.field == "tools"
    ):
        await world.tool("desk", "whoami", enabled=True)
    assert await world.db.read(access_review.pending) == {"desk"}
    await world.db.write(access_review.confirm, "desk")
    assert await world.db.read(access_review.pending) == set()
    assert isinstance(await world.call(cleo, "desk__whoami"), Answer)
    assert (await world.call(cleo, "desk__write", {"text": "x"})).reason == "tool_off"


async def test_a_persons_groups_count_toward_what_they_had(copy, keyed, world):
    group = await world.db.write(teams.ensure, "group", "Ops")
    await world.db.write(teams.join, group, (await world.person("ben")).id)
    sheet = "ben@example.com,desk,Echo\nops,desk,desk-whoami;wait;write"
    imported = await copy({"desk": {"url": keyed.url, "headers": KEY}}, sheet)
    assert imported.outcomes[0].gains == []
    assert await world.db.read(access_review.pending) == set()


async def test_tools_that_are_read_only_later_are_held_too(copy, keyed, world, core):
    entry = {"url": keyed.url, "extra_headers": ["Authorization"], "allowed_tools": ["echo"]}
    imported = await copy({"desk": entry | {"allow_all_keys": True}})
    assert imported.outcomes[0].gains == [("ana@example.com", [], "every tool except echo")]
    ben = await world.person("ben")
    await core.linker.connect_token(ben.id, "desk", "bens-token")
    assert isinstance(await world.call(ben, "desk__echo", {"text": "x"}), Answer)
    assert (await world.call(ben, "desk__whoami")).reason == "tool_off"
    assert "access" not in (await world.db.read(exporting.export)).setup["connectors"][0]
    await world.db.write(access_review.confirm, "desk")
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)


async def test_undo_keeps_the_people_who_have_since_been_put_to_use(copy, sample, world):
    imported = await copy(sample("vscode.json"), sample("access.csv"), key="desk-key-0123")
    await world.token(await world.person("ben"))
    await import_history.undo(world.db, imported.id)
    left = [person.label for person in await world.db.read(accounts.where)]
    assert left == ["ana@example.com", "ben@example.com"]
    assert await world.db.read(teams.listed, "group") == []
    assert await world.db.read(connectors.by_id) == {}
    assert await world.db.read(import_history.listed) == []


async def test_a_key_that_cannot_be_an_id_is_told_what_it_became(copy, keyed):
    keys = ("desk", "helpDesk", "1 desk", "Desk")
    imported = await copy({key: {"url": keyed.url, "headers": KEY} for key in keys})
    assert [outcome.note for outcome in imported.outcomes] == [
        "",
        "The key “helpDesk” became the id helpdesk, since ids are in lower case.",
        "The key “1 desk” became the id _1-desk, since it must fit in a tool's name.",
        "The key “Desk” became the id desk-2, since another entry has its id.",
    ]


async def test_an_import_that_fails_halfway_is_taken_back(copy, sample, world, monkeypatch):
    before = await world.db.read(exporting.export)

    def refuse(*_):
        raise Problem("The database is away.")

    monkeypatch.setattr(grants, "replace", refuse)  # the last step
    with pytest.raises(Problem, match="away"):
        await copy(sample("vscode.json"), sample("access.csv"), key="desk-key-0123")
    assert await world.db.read(exporting.export) == before
    assert await world.db.read(import_history.listed) == []


async def test_undo_keeps_the_owner_of_a_service_account(copy, sample, world):
    imported = await copy(sample("vscode.json"), sample("access.csv"), key="desk-key-0123")
    await world.db.write(service_accounts.add, "bot", "cleo@example.com")
    await import_history.undo(world.db, imported.id)
    assert await world.db.read(accounts.find, "cleo@example.com")
    assert await world.db.read(accounts.find, "ben@example.com") is None


async def test_the_gains_that_are_planned_are_those_that_the_review_shows(copy, keyed, world):
    rows = [f"new{n}@example.com,desk,echo" for n in range(120)] + ["New group,desk,whoami"]
    imported = await copy({"desk": {"url": keyed.url, "headers": KEY}}, "\n".join(rows))
    assert len(imported.outcomes[0].gains) == 121
    assert imported.outcomes[0].gains == await world.db.read(access_review.gains, "desk")
