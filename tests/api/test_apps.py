"""A host product with its key: its own people, grants, tokens and cards, and nobody else's."""

from urllib.parse import quote

import pytest
from sqlalchemy import select

from tests.support.rest import app_token, call, ok, refused
from trunkline import apps
from trunkline.activity import log as activity_log
from trunkline.calls import pending
from trunkline.store import Tx


@pytest.fixture
async def host(api, app_key, world, desk):
    await world.tool("desk", "write", enabled=True)
    host = api(await app_key("Notes", "desk"))
    await ok(host.put("/app/people/u1", json={"name": "Ana"}))
    await ok(host.put("/app/connectors/desk/access", json={"people": ["u1"]}))
    return host


async def test_ids_of_any_shape_stay_apart_and_syncing_twice_changes_nothing(host):
    ids = ["U1", "u1 ", "auth0|a/b?c#d%2F", "élodie@example.com", "组"]
    for host_id in ids:
        wanted = {"name": "X", "groups": [host_id], "workspaces": {host_id: "viewer"}}
        wanted["time_zone"] = "Asia/Tokyo"
        for _ in range(2):
            saved = await ok(host.put("/app/people/" + quote(host_id, safe=""), json=wanted))
            assert saved == {"id": host_id, "active": True, **wanted}
    first = await ok(host.get("/app/people", params={"limit": 4}))
    rest = await ok(host.get("/app/people", params={"limit": 4, "cursor": first["next"]}))
    assert sorted(each["id"] for each in first["items"] + rest["items"]) == sorted([*ids, "u1"])
    assert rest["next"] is None


async def test_grants_follow_groups_and_workspaces(host, api):
    await ok(host.put("/app/people/u2"))
    assistant = api(await app_token(host, "u2"))
    assert (await call(assistant, "desk__whoami"))["reason"] == "no_access"
    await ok(host.put("/app/workspaces/w", json={"members": {"u2": "viewer"}}))
    await ok(host.put("/app/groups/g", json={"name": "Support", "members": ["u1"]}))
    access = {"everyone": False, "people": [], "groups": ["g"], "workspaces": ["w"]}
    assert await ok(host.put("/app/connectors/desk/access", json=access)) == access
    assert (await call(assistant, "desk__whoami"))["type"] == "answer"
    assert (await call(assistant, "desk__write", {"text": "a"}))["reason"] == "read_only"
    await ok(host.delete("/app/workspaces/w"))
    assert (await call(assistant, "desk__whoami"))["reason"] == "no_access"


async def test_the_app_reports_an_approval_and_a_later_token_resumes(host, api, desk, world):
    waiting = await call(api(await app_token(host, "u1")), "desk__write", {"text": "note"})
    here = f"/approvals/{waiting['id']}"
    card = await ok(host.get(here))
    assert (card["person"], card["conversation"]) == ("u1", "c1")
    assert card["arguments"] == {"text": "note"}
    assert (await ok(host.get("/app/people/u1/approvals")))["items"] == [card]
    await refused(404, host.post(here + "/approve", json={"person": "u2"}))
    assert (await ok(host.post(here + "/approve")))["state"] == "approved"

    resume = f"/calls/{waiting['id']}/resume"
    assert (await ok(api(await app_token(host, "u1", "c2")).post(resume)))["type"] == "refused"
    assert (await ok(api(await app_token(host, "u1")).post(resume)))["type"] == "answer"
    assert desk.called("write") == [{"text": "note"}]
    assert {(row.surface, row.client) for row in await world.activity()} == {("chat", "Notes")}


async def test_the_inbox_opens_only_the_cards_of_one_page(host, api, clock, monkeypatch):
    assistant = api(await app_token(host, "u1"))
    for number in range(22):
        clock.advance(1)
        await call(assistant, "desk__write", {"text": str(number)})
    opened, open_row = [], pending._opened

    def count_bodies(tx, kind, stored):
        opened.extend([1] if stored.body else [])
        return open_row(tx, kind, stored)

    monkeypatch.setattr(pending, "_opened", count_bodies)
    first = await ok(host.get("/app/people/u1/approvals?limit=1"))
    assert ([card["arguments"] for card in first["items"]], len(opened)) == ([{"text": "21"}], 2)
    second = await ok(host.get("/app/people/u1/approvals", params={"cursor": first["next"]}))
    assert [int(card["arguments"]["text"]) for card in second["items"]] == list(range(20, 0, -1))
    assert second["next"] == "21"


async def test_a_host_that_names_nobody_as_its_user_gets_no_card(host, api):
    waiting = await call(api(await app_token(host, "u1")), "desk__write", {"text": "note"})
    here = f"/approvals/{waiting['id']}"
    await refused(404, host.get(here + "?person="))
    await refused(422, host.post(here + "/approve", json={"person": None}))
    assert (await ok(host.get(here + "?person=u1")))["state"] == "pending"


async def test_a_group_is_given_more_members_than_one_query_looks_up(host, monkeypatch):
    monkeypatch.setattr("trunkline.store.schema.IDS_AT_ONCE", 2)
    members = [f"u{number}" for number in range(5)]
    for member in members:
        await ok(host.put(f"/app/people/{member}"))
    assert (await ok(host.put("/app/groups/g", json={"members": members})))["size"] == 5
    error = await refused(404, host.put("/app/groups/g", json={"members": [*members, "gone"]}))
    assert "gone" in error["message"]


async def test_one_apps_key_reaches_nobody_else(host, api, app_key, world):
    other = api(await app_key("Other", "desk"))
    ben = await world.person()
    for token in (await app_token(host, "u1"), await world.token(ben)):
        waiting = await call(api(token), "desk__write", {"text": "note"})
        await refused(404, other.get(f"/approvals/{waiting['id']}"))
        for verb in ("approve", "deny"):
            await refused(404, other.post(f"/approvals/{waiting['id']}/{verb}"))
    for name in ("u1", ben.id, ben.email):
        await refused(404, other.post(f"/app/people/{name}/tokens", json={"conversation": "c1"}))
        await refused(404, other.put("/app/connectors/desk/access", json={"people": [name]}))

    await ok(other.put("/app/people/u1"))  # the same id, and another person
    assert (await call(api(await app_token(other, "u1")), "desk__whoami"))["reason"] == "no_access"
    assert (await ok(other.get("/app/people/u1/approvals")))["items"] == []
    await ok(other.put("/app/connectors/desk/access", json={}))
    assert (await ok(host.get("/app/connectors/desk/access")))["people"] == ["u1"]


async def test_an_app_grants_only_what_an_admin_allows_it(host, api, core):
    assistant = api(await app_token(host, "u1"))
    await core.db.write(apps.update, "notes", connectors=[])
    assert (await call(assistant, "desk__whoami"))["reason"] == "no_access"
    error = await refused(404, host.put("/app/connectors/desk/access", json={"everyone": True}))
    assert error["reason"] == "no_access"


@pytest.mark.parametrize("ending", ["time", "deactivation", "person", "conversation", "app"])
async def test_a_token_ends(host, api, core, clock, ending):
    assistant = api(await app_token(host, "u1", seconds=60))
    await call(assistant, "desk__whoami")
    match ending:
        case "time":
            clock.advance(61)
        case "deactivation":
            await ok(host.put("/app/people/u1", json={"active": False}))
        case "person":
            await ok(host.delete("/app/people/u1"))
        case "conversation":
            await ok(host.delete("/app/people/u1/conversations/c1"))
        case "app":
            await core.db.write(apps.delete, "notes")
    await refused(401, assistant.post("/tools"))


async def test_an_app_with_many_people_is_deleted_whole(host, api, core, monkeypatch):
    monkeypatch.setattr(apps, "DELETED_AT_ONCE", 1)
    await ok(host.put("/app/people/u3", json={}))
    assistants = [api(await app_token(host, each)) for each in ("u1", "u3")]
    await call(assistants[0], "desk__whoami")
    await apps.delete_in_batches(core.db, "notes")
    for assistant in assistants:
        await refused(401, assistant.post("/tools"))
    await core.worker.drain()
    assert await core.db.read(Tx.all, select(activity_log.rows())) == []
    assert await core.db.read(apps.listed) == []


async def test_the_app_sets_a_persons_preferences(host, api):
    here = "/app/people/u1/connectors"
    change = {"reads": "ask", "tools": {"echo": False}}
    await ok(host.patch(here + "/desk/preferences", json=change))
    assistant = api(await app_token(host, "u1"))
    assert (await call(assistant, "desk__whoami"))["reason"] == "preference"
    assert (await call(assistant, "desk__echo", {"text": "a"}))["reason"] == "switched_off"
    assert (await ok(host.get(here)))["items"][0]["preferences"]["tools_off"] == ["echo"]
    await refused(422, host.patch(here + "/desk/preferences", json={"tools": {"ehco": False}}))


async def test_the_host_must_ask_before_a_write_once_private_content_is_read(
    api, app_key, world, start_desk
):
    mail = await start_desk(tokens={"secret": "company"})
    await world.connector(
        "mail", mail.url, name="Mail", auth={"kind": "shared", "bearer": "secret"}
    )
    host = api(await app_key("Notes", "mail"))
    await ok(host.put("/app/people/u1"))
    await ok(host.put("/app/connectors/mail/access", json={"everyone": True}))
    await call(api(await app_token(host, "u1")), "mail__whoami")

    check = await ok(host.get("/app/people/u1/conversations/c1/write-check"))
    assert (check["must_ask"], check["sources"]) == (True, ["Mail"])
    assert "private content from Mail" in check["text"]
    assert await ok(api(await app_token(host, "u1")).get("/write-check")) == check
    assert not (await ok(host.get("/app/people/u1/conversations/c2/write-check")))["must_ask"]


async def test_a_teams_members_are_replaced_at_once_for_tokens_already_in_use(host, api):
    await ok(host.put("/app/people/u2"))
    await ok(host.put("/app/workspaces/w"))
    await ok(host.put("/app/connectors/desk/access", json={"workspaces": ["w"]}))
    assistants = [api(await app_token(host, person)) for person in ("u1", "u2")]
    for members, reasons in (
        ({"u1": "editor"}, ["ask_first", "no_access"]),
        ({"u1": "viewer", "u2": "editor"}, ["read_only", "ask_first"]),
        ({"u2": "editor"}, ["no_access", "ask_first"]),
    ):
        await ok(host.put("/app/workspaces/w", json={"members": members}))
        outcomes = [await call(each, "desk__write", {"text": "a"}) for each in assistants]
        assert [outcome["reason"] for outcome in outcomes] == reasons
