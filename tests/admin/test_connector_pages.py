import re

import pytest

from tests.fixtures.web import text_of
from tests.support.desk import READS, tool
from tests.support.sign_in import connect
from trunkline.calls import Answer
from trunkline.connections import connections
from trunkline.connectors import Auth, AuthKind, Draft, catalog, connectors, grants, icons, review
from trunkline.connectors.tool_rules import ToolNames
from trunkline.egress import Reach
from trunkline.errors import Forbidden
from trunkline.identity import accounts, teams
from trunkline.policy import Surface
from trunkline.provisioning import access_review

DESK = "/admin/connectors/desk"
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


async def rules(core):
    return {each.rules.name: each.rules for each in await core.db.read(review.listed, "desk")}


@on_sqlite
async def test_only_its_owner_reaches_a_personal_connector(
    core, node, world, http_as, admin, ben, start_desk, monkeypatch
):
    desk = await start_desk()
    await world.allow(desk.url)
    # A member's connector may reach only public addresses, and the test's server has none.
    monkeypatch.setattr("trunkline.connectors.Connector.reach", Reach.LISTED)
    owner, other = await http_as(ben), await http_as(await world.person("cy"))
    form = {"url": desk.url, "name": "Diary", "kind": "none", "who": "everyone"}
    assert (await owner.get("/settings/connectors/new")).status_code == 403
    assert (await owner.post("/settings/connectors/new", data=form)).status_code == 403
    await world.settings(custom_connectors="everyone")
    assert "Only you can use it" in text_of(await owner.get("/settings/connectors/new"))
    added = await owner.post("/settings/connectors/new", data=form)
    (diary,) = (await core.db.read(connectors.by_id)).values()
    assert added.headers["location"] == f"/settings/connectors/{diary.id}/tools"
    assert (diary.owner_id, diary.subjects) == (ben.id, frozenset())
    await core.db.write(icons.keep, diary.id, icons.Icon("image/png", b"png"))
    before = await core.db.read(connectors.get, diary.id)

    routes = [
        r for r in node.endpoints[""].state.page_routes if "connectors/{connector_id}" in r.path
    ]
    assert len(routes) > 30
    for route in routes:
        (method,) = route.methods
        path = re.sub(r"\{\w+\}", diary.id, route.path) + "?name=echo"
        refusal = 403 if path.startswith("/admin") else 404
        assert (await other.request(method, path)).status_code == refusal, path
        if not route.path.endswith("}/delete"):
            assert (await admin.request(method, path)).status_code == 404, path
        if method == "GET" and not path.startswith("/admin"):
            status = 404 if "/operations" in path else 200  # only a REST API has that tab
            assert (await owner.get(path, follow_redirects=True)).status_code == status, path
    assert await core.db.read(connectors.get, diary.id) == before
    assert desk.calls == []
    assert "echo" not in (await admin.get(f"/admin/why?person={ben.id}&connector={diary.id}")).text

    listed = text_of(await admin.get("/admin/connectors"))
    assert "Diary ben@example.com" in listed
    await admin.post(f"/admin/connectors/{diary.id}/delete")
    assert await core.db.read(connectors.by_id) == {}


@on_sqlite
async def test_an_icon_is_for_those_who_have_the_connector(core, world, http_as, ben, desk):
    await core.db.write(icons.keep, "desk", icons.Icon("image/svg+xml", b"<svg/>"))
    member = await http_as(ben)
    icon = await member.get("/connectors/desk/icon")
    assert (icon.content, icon.headers["content-type"]) == (b"<svg/>", "image/svg+xml")
    assert "sandbox" in icon.headers["content-security-policy"]
    assert icon.headers["cache-control"].startswith("private, max-age")
    assert (await member.get("/settings/connectors/desk/tools")).status_code == 404
    await world.grant("desk")
    assert (await member.get("/connectors/desk/icon")).status_code == 404


async def test_the_list_says_what_needs_attention(core, world, admin, ben, start_desk):
    desk = await start_desk()
    await world.connector("desk", desk.url, auth={"kind": "shared", "bearer": "key"})
    assert "Key not proven" in text_of(await admin.get("/admin/connectors"))
    await world.call(ben, "desk__whoami")
    assert "Needs attention" not in text_of(await admin.get("/admin/connectors"))

    await world.edit("desk", timeout=0.05)
    for _ in range(3):
        await world.call(ben, "desk__wait")
    await core.db.write(connectors.flag, "desk", "Sign-in failed.")
    await core.db.write(access_review.begin, "desk", {})
    await world.settings(connectors_enabled=False)
    listed = text_of(await admin.get("/admin/connectors"))
    for mark in ("75% of calls failing", "Sign-in failed.", "Review access", "are stopped"):
        assert mark in listed


@on_sqlite
async def test_settings_are_saved_and_a_key_never_follows_a_new_host(
    core, world, admin, start_desk
):
    first, second = await start_desk({"key": "all"}), await start_desk()
    await world.connector("desk", first.url, auth={"kind": "shared", "bearer": "key"})
    await world.allow(second.url)
    general = {"name": "Front desk", "timeout": "7.5", "surfaces": ["chat", "telegram"]}
    await admin.post(f"{DESK}/settings", data=general | {"open_web": "on"})
    await admin.post(f"{DESK}/enabled", data={"enabled": "0"})
    saved = await core.db.read(connectors.get, "desk")
    assert (saved.name, saved.timeout, saved.open_web) == ("Front desk", 7.5, True)
    assert (saved.surfaces, saved.enabled) == ({Surface.CHAT, Surface.TELEGRAM}, False)
    for timeout in ("soon", "nan", "0"):
        refused = await admin.post(f"{DESK}/settings", data=general | {"timeout": timeout})
        assert refused.status_code == 422

    moved = {"url": second.url, "kind": "shared", "scheme": "bearer"}
    refused = await admin.post(f"{DESK}/server", data=moved)
    assert refused.status_code == 422 and "change of host" in text_of(refused)
    assert (await core.db.read(connectors.get, "desk")).url == saved.url
    headers = moved | {"scheme": "headers", "headers": "X-One: s3cret\r\n\r\n X-Two :b:c"}
    assert (await admin.post(f"{DESK}/server", data=headers)).status_code == 303
    assert (await admin.post(f"{DESK}/server", data=headers | {"headers": ""})).status_code == 303
    stored = core.credentials.open_shared(await core.db.read(connectors.get, "desk"))
    assert stored.headers == {"X-One": "s3cret", "X-Two": "b:c"}
    assert "s3cret" not in (await admin.get(f"{DESK}/settings")).text


@on_sqlite
async def test_a_key_in_an_address_is_kept_and_never_shown(core, world, admin, start_desk):
    url = (await start_desk()).url + "?api_key=k3y0123456789abcdef"
    await world.connector("desk", url)
    page = await admin.get(f"{DESK}/settings")
    assert "k3y" not in page.text + (await admin.get("/admin/connectors")).text
    shown = re.search(r'value="(http[^"]*…)"', page.text)[1]

    for typed, status in ((shown, 303), (shown + "&page=2", 422)):
        saved = await admin.post(f"{DESK}/server", data={"url": typed, "kind": "none"})
        assert saved.status_code == status
        assert (await core.db.read(connectors.get, "desk")).url == url


@on_sqlite
async def test_every_catalog_entry_has_a_panel_with_its_steps(admin):
    for entry in catalog.entries():
        panel = await admin.get(f"/admin/connectors/new/catalog/{entry.id}")
        assert f"Add {entry.name}" in text_of(panel)
        assert all(" ".join(step.split()) in text_of(panel) for step in entry.steps), entry.id
    assert (await admin.get("/admin/connectors/new/catalog/none")).status_code == 404


@on_sqlite
async def test_a_token_connector_goes_on_to_the_form_for_the_token(world, admin, start_desk):
    desk = await start_desk({"hers": "ana"})
    await world.allow(desk.url)
    form = {"url": desk.url, "name": "Desk", "kind": "token", "who": "admins"}
    added = await admin.post("/admin/connectors/new/custom", data=form)
    assert added.headers["location"] == "/connect/desk?next=%2Fadmin%2Fconnectors%2Fdesk%2Ftools"
    assert "Connect your account" in text_of(await admin.get(f"{DESK}/tools"))
    again = await admin.post("/admin/connectors/new/custom", data=form)
    assert again.status_code == 422 and "the id desk" in text_of(again)


async def test_a_connector_is_not_added_without_the_access_that_was_chosen(
    core, world, admin, start_desk
):
    desk = await start_desk()
    await world.allow(desk.url)
    form = {"url": desk.url, "name": "Desk", "kind": "none", "who": "chosen", "teams": "deleted"}
    refused = await admin.post("/admin/connectors/new/custom", data=form)
    assert (refused.is_client_error, "does not exist" in text_of(refused)) == (True, True)
    assert await core.db.read(connectors.by_id) == {}


@on_sqlite
async def test_a_sibling_lends_its_client(core, world, admin, mail_service, catalog_entry):
    await world.allow(mail_service.url)
    for entry in ("gmail", "google-drive"):
        catalog_entry(entry, url=mail_service.url)
    form = {"kind": "oauth", "who": "admins"}
    panel = "/admin/connectors/new/catalog"
    assert (await admin.post(f"{panel}/gmail", data=form)).status_code == 422
    client = {"client_id": "ours", "client_secret": "s3cret"}
    added = await admin.post(f"{panel}/gmail", data=form | client)
    assert "client_id=ours" in added.headers["location"]

    offered = await admin.get(f"{panel}/google-drive")
    assert '<option value="gmail" selected>' in offered.text
    added = await admin.post(f"{panel}/google-drive", data=form | {"client_of": "gmail"})
    assert "client_id=ours" in added.headers["location"]
    drive = await core.db.read(connectors.get, "google-drive")
    assert drive.auth == Auth(kind=AuthKind.OAUTH, client_of="gmail")
    assert 'value="gmail-2"' in (await admin.get(f"{panel}/gmail")).text
    assert "s3cret" not in (await admin.get("/admin/connectors/gmail/settings")).text


async def test_connections_are_listed_and_revoked(core, node, world, admin, ana, ben, mail_service):
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"}, everyone=False)
    cy, _ = await world.person("cy"), await world.person("dee")
    support = await core.db.write(teams.ensure, "group", "Support")
    await core.db.write(teams.join, support, cy.id)
    await world.grant("mail", ben, teams=[support])
    hers = await connect(node, ana, "mail", mail_service)
    await core.db.write(connections.mark_broken, await connect(node, ben, "mail", mail_service))
    tab = "/admin/connectors/mail/connections"

    async def shown(query):
        main = (await admin.get(tab + query)).text.partition("<main")[2]
        return set(re.findall(r"(\w+)@example.com", main))

    assert await shown("") == {"ana", "ben"}
    assert await shown("?show=broken") == await shown("?q=BEN") == {"ben"}
    assert await shown("?show=missing") == {"cy"}
    assert "1 to reconnect" in text_of(await admin.get("/admin/connectors"))
    await core.db.write(accounts.update, ben.id, active=False)
    assert "ben@example.com default Person deactivated" in text_of(await admin.get(tab))
    await core.db.write(accounts.update, ben.id, active=True)
    assert "Register again" in text_of(await admin.get("/admin/connectors/mail/settings"))
    assert (await admin.post("/admin/connectors/mail/register")).status_code == 303
    assert (await admin.post(f"{tab}/revoke")).status_code == 404
    await admin.post(f"{tab}/revoke", data={"connection": hers.id})
    assert await shown("") == {"ben"}
    await admin.post(f"{tab}/revoke-all")
    await world.grant("mail", everyone=True)
    assert await shown("?show=missing") == {"ana", "ben", "cy", "dee"}


async def test_allowing_changes_says_who_must_consent_again(
    core, node, world, admin, ben, mail_service, catalog_entry
):
    endpoints = dict.fromkeys(("authorization_endpoint", "token_endpoint", "revocation_endpoint"))
    facts = {"url": mail_service.url, "scopes_read": ("mail",), **endpoints}
    catalog_entry("linear", scopes_write=(), **facts)  # the sample service knows one scope
    await world.connector("linear", mail_service.url, catalog="linear")
    await connect(node, ben, "linear", mail_service)
    catalog_entry("linear", scopes_write=("write",), **facts)
    await world.edit("linear", name="Linear, read anew")

    page = text_of(await admin.get("/admin/connectors/linear/settings"))
    assert "Who must consent again ben@example.com." in page
    await admin.post("/admin/connectors/linear/allow-changes", data={"allow": "1"})
    assert (await core.db.read(connectors.get, "linear")).allow_changes
    tab = text_of(await admin.get("/admin/connectors/linear/connections"))
    assert "Who must consent again ben@example.com." in tab


async def test_saving_access_ends_a_review_and_keeps_named_people(core, world, admin, ben, desk):
    await world.grant("desk", ben)
    had = {ben.id: ToolNames(frozenset({"echo", "wait"})), "admins": ToolNames(all_but=True)}
    await core.db.write(access_review.begin, "desk", had, had[ben.id])
    assert "ben@example.com whoami, write" in text_of(await admin.get(f"{DESK}/access"))
    assert (await world.call(ben, "desk__whoami")).reason == "tool_off"

    refused = await admin.post(f"{DESK}/access", data={"who": "chosen", "people": "no@example.com"})
    assert "has the address no@example.com" in text_of(refused)
    assert await core.db.read(access_review.pending) == {"desk"}
    await admin.post(f"{DESK}/access", data={"who": "chosen"})
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)

    cy = await world.person("cy")
    assert "Give access" in text_of(await admin.get(f"{DESK}/access?q=cy"))
    await admin.post(f"{DESK}/access/person", data={"person": cy.id, "granted": "1"})
    assert (await core.db.read(grants.read, "desk")).people == {ben.id, cy.id}
    await admin.post(f"{DESK}/access", data={"who": "admins"})
    assert await core.db.read(grants.read, "desk") == grants.Grants()


async def test_tools_are_searched_paged_and_changed_in_bulk(core, world, admin, start_desk):
    desk = await start_desk()
    desk.tools += [tool(f"report_{n:03}", READS, description="Sums 100%") for n in range(60)]
    await world.connector("desk", desk.url)

    async def shown(query):
        return re.findall(
            r'name="names" value="(\w+)"', (await admin.get(f"{DESK}/tools?{query}")).text
        )

    assert await shown("q=REPEATS+echo") == ["echo"]
    assert await shown("show=off") == ["wipe", "write"]
    assert await shown("q=%25&page=2") == [f"report_{n:03}" for n in range(50, 60)]
    await admin.post(f"{DESK}/tools/many", data={"change": "off", "all_matching": "1", "q": "sums"})
    assert await shown("show=on") == ["echo", "wait", "whoami"]
    await admin.post(f"{DESK}/tools/many", data={"change": "reads", "names": ["wipe", "write"]})
    assert [(await rules(core))[name].kind for name in ("wipe", "write")] == [
        "destructive",
        "reads",
    ]


@on_sqlite
async def test_a_locked_tool_is_loosened_only_after_its_warning(core, admin, desk):
    async def change(what, **more):
        form = {"name": "wipe", "change": what, **more}
        return (await admin.post(f"{DESK}/tools/one", data=form)).status_code

    assert await change("changes") == await change("on", warned="1") == 422
    assert await change("changes", warned="1") == 303
    assert await change("on") == await change("reads", warned="1") == 422
    await admin.post(f"{DESK}/tools/many", data={"change": "on", "names": "wipe"})
    assert not (await rules(core))["wipe"].enabled
    assert await change("on", warned="1") == 303
    assert await change("do_not_ask") == 422
    wipe = (await rules(core))["wipe"]
    assert (wipe.enabled, wipe.locked, wipe.ask_first) == (True, True, True)


@on_sqlite
async def test_try_it_sends_typed_arguments_and_shows_each_ending(world, admin, start_desk):
    desk = await start_desk({"key": "ana"})
    properties = {
        "text": {"type": "string"},
        "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "exact": {"type": "boolean"},
        "sort": {"enum": ["new", 7]},
        "tags": {"type": "array"},
        "left_out": {"type": "string"},
    }
    desk.tools.append(tool("find", READS, {"type": "object", "properties": properties}))
    await world.connector("desk", desk.url, auth={"kind": "shared", "bearer": "key"}, on=["write"])

    async def tried(name, *typed, **more):
        form = {f"argument-{n}": text for n, text in enumerate(typed)} | more
        return text_of(await admin.post(f"{DESK}/tools/try?name={name}", data=form))

    assert "answered" in await tried("find", "007", " 5 ", "1", "1", '["a"]', more='{"x": null}')
    sent = {"text": "007", "limit": 5, "exact": False, "sort": 7, "tags": ["a"], "x": None}
    assert desk.called("find") == [sent]
    assert "Enter a number" in await tried("find", "", "five")
    assert "did not fit" in await tried("echo")
    assert "never used" in await tried("wipe")
    await world.edit("desk", timeout=0.05)
    assert "The call failed" in await tried("wait")
    await world.edit("desk", timeout=1)
    await world.trust(await world.person("ana"), "desk", "write")
    assert "outcome is unknown" in await tried("write", "wait")
    await world.edit("desk", timeout=60, auth={"kind": "token"})
    assert "Connect an account first" in await tried("echo", "hello")


@on_sqlite
async def test_a_key_among_the_oauth_parameters_is_kept_and_never_shown(
    core, world, admin, mail_service
):
    extra = {"audience": "mail", "api_key": "k3y-of-ours"}
    register = mail_service.url.replace("/mcp", "/register")
    auth = {"kind": "oauth", "token_params": extra, "registration_endpoint": register}
    await world.connector("desk", mail_service.url, auth=auth)
    page = await admin.get(f"{DESK}/settings")
    assert "k3y" not in page.text
    assert "audience=mail\napi_key=…" in page.text
    assert f'value="{register}"' in page.text

    form = {"url": mail_service.url, "kind": "oauth", "registration_endpoint": register}
    form["token_params"] = "audience=mail\napi_key=…"
    assert (await admin.post(f"{DESK}/server", data=form)).status_code == 303
    elsewhere = mail_service.url + "/other"
    for edit in ({"token_params": "my_key=…"}, {"url": elsewhere}, {"token_endpoint": elsewhere}):
        refused = await admin.post(f"{DESK}/server", data=form | edit)
        assert refused.status_code == 422 and "… stands for a secret" in text_of(refused)
    saved = (await core.db.read(connectors.get, "desk")).auth
    assert (saved.token_params, saved.registration_endpoint) == (extra, register)


async def test_an_admin_clears_a_personal_connectors_open_web_mark_until_it_moves(
    core, world, http_as, admin, ben, start_desk, monkeypatch
):
    desk, elsewhere = await start_desk(), await start_desk()
    for server in (desk, elsewhere):
        await world.allow(server.url)
    monkeypatch.setattr("trunkline.connectors.Connector.reach", Reach.LISTED)
    await world.settings(custom_connectors="everyone")
    owner = await http_as(ben)
    await owner.post(
        "/settings/connectors/new", data={"url": desk.url, "kind": "none", "name": "D"}
    )
    (diary,) = (await core.db.read(connectors.by_id)).values()

    async def is_marked():
        return (await core.db.read(connectors.get, diary.id)).open_web

    path, clear = "/admin/connectors/open-web", {"connector": diary.id, "on": "0"}
    assert (await owner.post(path, data=clear)).status_code == 403
    assert await is_marked()
    await admin.post(path, data=clear)
    assert not await is_marked()
    assert "Mark as Open web" in text_of(await admin.get("/admin/connectors"))

    server = f"/settings/connectors/{diary.id}/server"
    await owner.post(server, data={"url": desk.url, "kind": "none"})
    assert not await is_marked()
    await owner.post(server, data={"url": elsewhere.url, "kind": "none"})
    assert (await core.db.read(connectors.get, diary.id)).url == elsewhere.url
    assert await is_marked()

    await admin.post(path, data=clear)
    with pytest.raises(Forbidden, match="Only an admin"):
        await core.setup.edit(diary.id, Draft(url=desk.url, open_web=False), ben)
