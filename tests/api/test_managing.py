"""What members and admins do with a personal key."""

import json

import pytest

from tests.support import scripted_model
from tests.support.rest import call, ok, refused
from trunkline.api import routes
from trunkline.api.authentication import Audience
from trunkline.connections.credentials import KEY_REFUSED
from trunkline.connectors import connectors, listings
from trunkline.provisioning import access_review


@pytest.fixture
async def admin(api, world, personal_key):
    return api(await personal_key(await world.person("ana", admin=True)))


@pytest.fixture
async def member(api, world, personal_key):
    return api(await personal_key(await world.person()))


async def test_from_a_new_connector_to_a_revoked_client(admin, member, api, world, start_desk):
    server = await start_desk(tokens={"bens-token": "ben"})
    await ok(admin.patch("/admin/settings", json={"internal_hosts": [server.url]}))
    draft = {"id": "desk", "url": server.url, "auth": {"kind": "token"}}
    await ok(admin.post("/admin/connectors", json=draft))
    ben = await ok(member.get("/me"))
    group = await ok(admin.post("/admin/groups", json={"name": "Support"}))
    await ok(admin.put(f"/admin/groups/{group['id']}/members/{ben['id']}"))
    await ok(admin.put("/admin/connectors/desk/access", json={"teams": [group["id"]]}))
    assert (await ok(member.get("/me/connectors")))["items"][0]["reason"] == "not_connected"

    await ok(member.post("/me/connectors/desk/connections", json={"token": "bens-token"}))
    write = {"connector": "desk", "tool": "write"}
    assert (await ok(member.get("/me/why", params=write)))["reason"] == "tool_off"
    await ok(admin.patch("/admin/connectors/desk/tools/write", json={"enabled": True}))
    assert (await ok(admin.get(f"/admin/people/{ben['id']}/why", params=write)))["verdict"] == "ask"
    (tool,) = (await ok(admin.get("/admin/connectors/desk/tools", params={"q": "note"})))["items"]
    assert (tool["name"], tool["class"], tool["enabled"]) == ("write", "changes", True)

    agent = api((await ok(member.post("/me/tokens", json={"name": "Editor"})))["token"])
    await call(agent, "desk__whoami")
    waiting = await call(agent, "desk__write", {"text": "note"})
    assert (await ok(member.post(f"/me/approvals/{waiting['id']}/deny")))["state"] == "denied"
    newest = await ok(member.get("/me/activity", params={"limit": 1}))
    older = await ok(admin.get("/admin/activity", params={"cursor": newest["next"]}))
    assert [row["tool"] for row in newest["items"] + older["items"]] == ["write", "whoami"]
    assert (await ok(admin.get("/me/activity")))["items"] == []
    actors = [change["actor"] for change in (await ok(admin.get("/admin/changes")))["items"]]
    assert actors[:2] == ["ben@example.com (API)", "ana@example.com (API)"]  # his token, her switch

    (client,) = (await ok(member.get("/me/clients")))["items"]
    assert client["private_content"]
    await ok(member.delete(f"/me/clients/{client['client_id']}/private-content"))
    assert not (await ok(agent.get("/write-check")))["must_ask"]
    (holder,) = (await ok(admin.get("/admin/connectors/desk/connections")))["items"]
    await refused(404, admin.delete(f"/me/connections/{holder['id']}"))
    await ok(admin.delete(f"/admin/connectors/desk/connections/{holder['id']}"))
    assert (await call(agent, "desk__whoami"))["type"] == "needs_connection"
    await ok(member.delete(f"/me/clients/{client['client_id']}"))
    await refused(401, agent.post("/tools"))


async def test_no_route_gives_a_secret_back(admin, world, start_desk):
    server = await start_desk(tokens={"hunter2": "company"})
    auth = {"kind": "shared", "bearer": "hunter2"}
    await world.connector("desk", server.url + "?api_key=hunter2", auth=auth)
    await ok(admin.patch("/admin/model", json={"api": "openai", "name": "m", "key": "hunter2"}))
    hook = {"url": server.url + "/hunter2", "topics": ["event.received"]}
    signing = await ok(admin.post("/admin/webhooks", json=hook))
    proxy = server.url.replace("//", "//user:hunter2@").removesuffix("/mcp")
    settings = await ok(admin.patch("/admin/settings", json={"proxy": proxy}))
    await ok(admin.patch("/admin/settings", json=settings))
    assert "hunter2" in (await world.core.settings()).proxy

    answers = ""
    for route in routes.all_routes():
        if route.method == "GET" and route.audience in (Audience.ADMIN, Audience.MEMBER):
            path = route.path.removeprefix("/api/v1").replace("{connector}", "desk")
            answers += (await admin.get(path)).text
    assert "api_key=" in answers
    assert "hunter2" not in answers
    assert signing["secret"] not in answers


async def test_a_member_manages_only_their_own_connectors(member, desk):
    assert (await ok(member.get("/me/own-connectors")))["items"] == []
    await refused(
        404, member.patch("/me/own-connectors/desk/tools/wipe", json={"class": "changes"})
    )
    await refused(404, member.patch("/me/own-connectors/desk", json={"enabled": False}))
    await refused(404, member.delete("/me/own-connectors/desk"))
    await refused(403, member.post("/me/own-connectors", json={"id": "mine", "url": desk.url}))


async def test_a_setup_file_is_applied_without_the_servers_environment(admin, monkeypatch):
    monkeypatch.setenv("WHO", "leak@example.com")
    file = {"text": 'people:\n  - email: "${WHO}"'}
    assert "WHO" in str(await refused(422, admin.post("/admin/apply", json=file)))
    await ok(admin.post("/admin/apply", json=file | {"variables": {"WHO": "cy@example.com"}}))
    assert "cy@example.com" in (await ok(admin.get("/admin/export")))["text"]


async def test_an_import_is_undone(admin, world, start_desk):
    await world.allow(url := (await start_desk()).url)
    file = {"text": json.dumps({"mcpServers": {"desk": {"url": url}}})}
    imported = await ok(admin.post("/admin/imports", json=file))
    assert [(each["id"], each["state"]) for each in imported["servers"]] == [("desk", "on")]
    await ok(admin.delete(f"/admin/imports/{imported['id']}"))
    assert (await ok(admin.get("/admin/connectors")))["items"] == []


async def test_conversations_and_tasks_are_their_owners_alone(
    member, admin, core, assistant, model
):
    model.otherwise = "Hello."
    chat = (
        "/me/conversations/"
        + (await ok(member.post("/me/conversations", json={"text": "Hi"})))["id"]
    )
    await assistant.chats.drain()
    said = (await ok(member.get(chat + "/messages")))["items"]
    assert [(each["kind"], each["text"]) for each in said] == [
        ("person", "Hi"),
        ("assistant", "Hello."),
    ]

    draft = {"name": "Digest", "prompt": "Sum up", "schedule": {"cron": "0 9 * * *"}}
    runs = f"/me/tasks/{(await ok(member.post('/me/tasks', json=draft)))['task']['id']}/runs"
    await ok(member.post(runs))
    await core.worker.drain()
    assert (await ok(member.get(runs)))["items"][0]["result"]["text"] == "Hello."
    for path in (chat + "/messages", runs):
        await refused(404, admin.get(path))


async def test_an_event_url_takes_posts(admin, api, desk):
    url = (await ok(admin.post("/admin/connectors/desk/event-url")))["url"]
    assert (await api().post(url, json={"ticket": 7})).is_success
    (event,) = (await ok(admin.get("/admin/connectors/desk/events")))["items"]
    assert json.loads(event["content"]["text"]) == {"ticket": 7}


@pytest.mark.parametrize(
    "url",
    [
        "http://notes.example.com/back",
        "https://*.example.com/",
        "https://a.example/#x",
        "javascript:1",
    ],
)
async def test_a_return_address_must_be_exact_and_secure(admin, url):
    error = await refused(422, admin.post("/admin/apps", json={"name": "N", "return_urls": [url]}))
    assert error["field"] == "return_urls"
    assert (await ok(admin.get("/admin/apps")))["items"] == []


async def test_why_takes_a_tools_title_and_tells_an_admin_the_cause(
    admin, member, world, start_desk
):
    server = await start_desk({"one": "ben", "two": "ben at home"})
    await world.connector("desk", server.url, auth={"kind": "token"})
    ben = await ok(member.get("/me"))
    await world.core.linker.connect_token(ben["id"], "desk", "one")
    await world.core.linker.connect_token(ben["id"], "desk", "two", "Home")

    def why(**asked):
        return member.get("/me/why", params={"connector": " Desk", "tool": "Write"} | asked)

    assert (await ok(why()))["reason"] == (await ok(why(account="HOME")))["reason"] == "tool_off"
    assert "They are: default, Home" in (await why(account="work")).text
    own = await ok(why(tool="nothing"))
    assert own["reason"] == "no_access" and "not have access" in own["why"]
    asked = {"connector": "desk", "tool": "nothing"}
    told = await ok(admin.get(f"/admin/people/{ben['id']}/why", params=asked))
    assert told["reason"] == "no_access" and "them no such tool" in told["why"]


async def test_a_conversation_stays_read_only_and_in_its_workspace(admin, assistant, model, desk):
    me = await ok(admin.get("/me"))
    acme = (await ok(admin.post("/admin/workspaces", json={"name": "Acme"})))["id"]
    await ok(admin.put(f"/admin/workspaces/{acme}/members/{me['id']}"))
    model.will(scripted_model.call("desk__echo", text="hi"))
    narrow, wide = (
        {"workspace_id": acme, "read_only": True},
        {"workspace_id": None, "read_only": False},
    )
    chat = await ok(admin.post("/me/conversations", json={"text": "Hi", **narrow}))
    messages = f"/me/conversations/{chat['id']}/messages"
    for given, expected in (({}, narrow), (wide, wide)):
        await assistant.chats.drain()
        chat = await ok(admin.post(messages, json={"text": "Go on", **given}))
        assert expected.items() <= chat.items()
    await assistant.chats.drain()
    steps = [each for each in (await ok(admin.get(messages)))["items"] if each["kind"] == "step"]
    assert steps[-1]["arguments"] == {"text": "hi"}


async def test_switching_off_a_misspelt_tool_is_an_error(admin, world, start_desk):
    await world.connector("desk", (await start_desk({"hers": "ana"})).url, auth={"kind": "token"})
    await ok(admin.post("/me/connectors/desk/connections", json={"token": "hers"}))
    tools = "/admin/connectors/desk/tools"
    await refused(404, admin.patch(tools + "/ehco", json={"enabled": False}))
    await ok(admin.patch(tools + "/echo", json={"enabled": False}))
    off = (await ok(admin.get(tools, params={"show": "off"})))["items"]
    assert [tool["name"] for tool in off if tool["class"] == "reads"] == ["echo"]


async def test_a_review_is_not_confirmed_for_gains_that_were_not_seen(admin, world, start_desk):
    await world.connector("desk", (await start_desk()).url)
    await world.db.write(access_review.begin, "desk", {})
    path = "/admin/connectors/desk/access/review"
    seen = (await ok(admin.get(path)))["items"][0]["digest"]
    await world.person("cy", admin=True)

    for stale in (seen, ""):
        assert (await refused(409, admin.post(path, json={"digest": stale})))["code"] == "conflict"
        assert await world.db.read(access_review.pending) == {"desk"}
    (digest,) = {gain["digest"] for gain in (await ok(admin.get(path)))["items"]}
    await ok(admin.post(path, json={"digest": digest}))
    assert await world.db.read(access_review.pending) == set()

    await world.db.write(access_review.begin, "desk", {})
    await ok(admin.post(path))  # with no digest, it agrees to the gains as they are now
    assert await world.db.read(access_review.pending) == set()


async def test_a_connector_is_not_usable_while_its_key_is_refused(admin, world, start_desk):
    await world.connector("desk", (await start_desk()).url)

    async def shown():
        (service,) = (await ok(admin.get("/me/connectors")))["items"]
        tools = (await ok(admin.get("/me/connectors/desk/tools")))["items"]
        (tool,) = (each for each in tools if each["name"] == "whoami")
        return service["usable"], service["reason"], tool["verdict"], tool["reason"]

    assert await shown() == (True, None, "run", None)
    await world.db.write(connectors.flag, "desk", KEY_REFUSED)
    assert await shown() == (False, "needs_reconnecting", "refuse", "needs_reconnecting")


async def test_every_changed_definition_is_given_as_an_object(admin, world, start_desk):
    server = await start_desk()
    await world.connector("desk", server.url)
    wordings = [server.tools[0] | {"title": f"For account {number}"} for number in range(5)]

    def list_each(tx):
        for wording in wordings:
            listings.record(tx, "desk", [wording], connectors.get(tx, "desk").listing)

    await world.db.write(list_each)
    tools = "/admin/connectors/desk/tools"
    (tool,) = (await ok(admin.get(tools, params={"show": "changed"})))["items"]
    assert sorted(tool["pending"].values(), key=lambda each: each["title"]) == wordings
    await ok(admin.post(tools + "/accept", json={"hashes": list(tool["pending"])}))
    assert (await ok(admin.get(tools, params={"show": "changed"})))["items"] == []
