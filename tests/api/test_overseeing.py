"""Signing in, activity, icons and the other things that an admin's pages show."""

import csv

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.support.rest import ok, refused
from trunkline import settings
from trunkline.connectors import icons
from trunkline.identity import accounts, audit, invitations, passwords, provider


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


@pytest.fixture
async def admin(api, ana, personal_key):
    return api(await personal_key(ana))


@pytest.fixture
async def issuer():
    async def discovery(request):
        here = f"http://{request.host}"
        names = ("issuer", "authorization_endpoint", "token_endpoint", "jwks_uri")
        return web.json_response(dict.fromkeys(names, here))

    app = web.Application()
    app.router.add_get(provider.WELL_KNOWN, discovery)
    async with Server(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


async def test_the_sign_in_provider_is_set_and_its_secret_never_shown(admin, ana, core, issuer):
    here, setup = "/admin/sign-in-provider", {"issuer": issuer, "client_id": "trunkline"}
    assert (await refused(422, admin.put(here, json=setup)))["field"] == "client_secret"
    await ok(admin.put(here, json=setup | {"client_secret": "hunter2"}))
    saved = await ok(admin.put(here, json=setup | {"domains": ["@Example.com"]}))
    assert (saved["issuer"], saved["domains"]) == (issuer, ["example.com"])
    assert "hunter2" not in str(saved)
    assert (await core.db.read(provider.saved.read)).client_secret == "hunter2"
    await core.db.write(passwords.replace, ana.id, "a hash")
    await ok(admin.delete(here))
    await refused(404, admin.get(here))


async def test_a_password_link_is_for_neither_oneself_nor_an_apps_person(
    admin, ana, core, world, app_key
):
    ben = await world.person()
    url = (await ok(admin.post(f"/admin/people/{ben.id}/password-link")))["url"]
    assert (await core.db.read(invitations.invitee, url.rpartition("/")[2])).id == ben.id
    await refused(403, admin.post(f"/admin/people/{ana.id}/password-link"))
    await app_key("Notes")
    theirs = await core.db.write(accounts.add_to_app, "notes", "u1")
    await refused(404, admin.post(f"/admin/people/{theirs.id}/password-link"))


async def test_a_mistyped_address_adds_and_invites_nobody(admin, core):
    emails = [f"p{number}@example.com" for number in range(invitations.INVITED_AT_ONCE)]
    await refused(422, admin.post("/admin/invitations", json={"emails": [*emails, "p@example"]}))
    await refused(422, admin.post("/admin/people", json={"email": "p@example"}))
    assert await core.db.read(accounts.ids_by_email, [*emails, "p@example"]) == {}

    await core.db.write(accounts.add, "old@example")  # as 0.1.0 or a sign-in provider stored it
    invited = await ok(admin.post("/admin/invitations", json={"emails": ["old@example"]}))
    assert list(invited["links"]) == ["old@example"]


async def test_a_member_counts_and_exports_only_their_own_calls(
    admin, ana, api, world, desk, clock, personal_key
):
    ben = await world.person()
    member = api(await personal_key(ben))
    for person in (ana, ana, ben):
        await world.call(person, "desk__whoami")
    hour = clock.now() // 3600 * 3600
    for client, here, calls in ((member, "/me/activity", 1), (admin, "/admin/activity", 3)):
        counts = await ok(client.get(here + "/counts?step=hour&cursor="))
        assert counts["items"] == [{"start": hour, "calls": calls, "errors": 0}]
        sheet = await client.get(here + "/export")
        assert sheet.headers["content-type"].startswith("text/csv")
        assert sheet.headers["cache-control"] == "no-store"
        assert [row["tool"] for row in csv.DictReader(sheet.iter_lines())] == ["whoami"] * calls
    await refused(422, member.get("/me/activity/export", params={"person_id": ana.id}))
    assert len((await ok(admin.get("/admin/activity", params={"person_id": ana.id})))["items"]) == 2


async def test_those_who_have_yet_to_connect_are_listed(admin, ana, world, start_desk):
    ben = await world.person()
    await world.connector("desk", (await start_desk({"hers": "ana"})).url, auth={"kind": "token"})
    await ok(admin.post("/me/connectors/desk/connections", json={"token": "hers"}))
    listed = await ok(admin.get("/admin/connectors/desk/not-connected"))
    assert listed["items"] == [{"person_id": ben.id, "person": ben.email}]


async def test_an_icon_is_for_those_who_may_use_its_connector(api, core, desk, app_key):
    await core.db.write(icons.keep, "desk", icons.Icon("image/png", b"png"))
    host, other = api(await app_key("Notes", "desk")), api(await app_key("Other"))
    icon = await ok(host.get("/app/connectors/desk/icon"))
    assert icon == {"data_url": "data:image/png;base64,cG5n"}
    await refused(404, other.get("/app/connectors/desk/icon"))
    await ok(host.put("/app/people/u1"))
    await refused(404, host.get("/app/people/u1/connectors/desk/icon"))
    await ok(host.put("/app/connectors/desk/access", json={"everyone": True}))
    assert await ok(host.get("/app/people/u1/connectors/desk/icon")) == icon


async def test_a_tasks_webhook_is_its_owners_alone(admin, api, world, issuer, personal_key):
    member = api(await personal_key(await world.person()))
    await world.allow(issuer)
    draft = {"name": "Digest", "prompt": "Sum up", "schedule": {"cron": "0 9 * * *"}}
    saved = await ok(admin.post("/me/tasks", json=draft | {"webhook_url": issuer}))
    here = f"/me/tasks/{saved['task']['id']}/webhook"
    await refused(404, member.post(here + "/secret"))
    await refused(404, member.get(here + "/deliveries"))
    replaced = await ok(admin.post(here + "/secret"))
    assert replaced["secret"] != saved["signing_secret"]
    await refused(404, admin.get(f"/admin/webhooks/{replaced['id']}/deliveries"))


async def test_an_edit_keeps_a_tasks_webhook_unless_it_says_null(admin, world, issuer):
    await world.allow(issuer)
    draft = {"name": "Digest", "prompt": "Sum up", "schedule": {"cron": "0 9 * * *"}}
    saved = await ok(admin.post("/me/tasks", json=draft | {"webhook_url": issuer + "/secret"}))
    here = f"/me/tasks/{saved['task']['id']}"
    for change, origin in (({}, issuer), ({"webhook_url": None}, None), ({}, None)):
        assert (await ok(admin.put(here, json=draft | change)))["task"]["webhook_origin"] == origin
    queued = await ok(admin.post(here + "/runs"))
    assert (await ok(admin.get(f"{here}/runs/{queued['number']}")))["cause"] == "manual"
    assert (await ok(admin.post(f"{here}/runs/{queued['number']}/stop")))["state"] == "stopped"


async def test_events_come_a_few_at_a_time(admin, api, desk):
    url, sender = (await ok(admin.post("/admin/connectors/desk/event-url")))["url"], api()
    for number in range(21):
        assert (await sender.post(url, json=number)).is_success
    first = await ok(admin.get("/admin/connectors/desk/events"))
    rest = await ok(admin.get("/admin/connectors/desk/events", params={"cursor": first["next"]}))
    assert (len(first["items"]), len(rest["items"]), rest["next"]) == (20, 1, None)


async def test_a_schedule_is_previewed_as_it_would_be_saved(admin, clock):
    typed = {"cron": " @Daily ", "time_zone": "utc"}
    preview = await ok(admin.post("/me/schedule-preview", json=typed))
    assert preview["schedule"] == {"cron": "0 0 * * *", "time_zone": "UTC"}
    assert preview["words"] == "Every day at 00:00"
    assert preview["next_runs"][:2] == [(clock.now() // 86_400 + n) * 86_400 for n in (1, 2)]
    never = await refused(422, admin.post("/me/schedule-preview", json={"cron": "0 0 31 2 *"}))
    assert never["field"] == "cron"


async def test_a_runs_events_are_its_owners_while_they_have_the_connector(
    admin, api, core, world, desk, model, personal_key
):
    member = api(await personal_key(await world.person()))
    url = (await ok(admin.post("/admin/connectors/desk/event-url")))["url"]
    draft = {"name": "Triage", "prompt": "Sort it", "on_event": "desk"}
    runs = f"/me/tasks/{(await ok(member.post('/me/tasks', json=draft)))['task']['id']}/runs"
    assert (await api().post(url, json=7)).is_success
    await core.worker.drain()
    events = f"{runs}/{(await ok(member.get(runs)))['items'][0]['number']}/events"
    assert [each["content"]["text"] for each in (await ok(member.get(events)))["items"]] == ["7"]
    await refused(404, admin.get(events))
    await refused(422, member.get(runs + "/latest/events"))
    await ok(admin.put("/admin/connectors/desk/access", json={}))
    assert (await ok(member.get(events)))["items"] == []


async def test_the_catalog_says_what_to_register_at_the_provider(admin, base_url):
    entries = (await ok(admin.get("/admin/catalog", params={"limit": 500})))["items"]
    wanted = {entry["id"]: entry["registration"] for entry in entries}
    assert wanted["gmail"]["redirect_uri"] == base_url + "/connectors/callback"
    assert any(scope.endswith("gmail.readonly") for scope in wanted["gmail"]["scopes"])
    assert wanted["notion"] is None


async def test_a_provider_is_tidied_and_its_groups_claim_kept_unless_given(admin, core, issuer):
    async def saved(**more):
        typed = {"client_id": " ours ", "client_secret": "s", "domains": [" Example.com "]}
        return await ok(
            admin.put("/admin/sign-in-provider", json={"issuer": issuer} | typed | more)
        )

    first = await saved()
    assert (first["client_id"], first["domains"]) == ("ours", ["example.com"])
    assert first["groups_claim"] == "groups"
    logged = await core.db.read(audit.recent)
    assert await saved() == first
    assert await core.db.read(audit.recent) == logged
    for claim in ("roles", ""):
        await saved(groups_claim=claim)
        assert (await saved())["groups_claim"] == claim


async def test_settings_that_are_sent_back_as_read_keep_following_their_defaults(admin, core):
    shown = await ok(admin.get("/admin/settings"))
    sent = {name: shown[name] for name in ("activity_days", "internal_hosts", "longest_answer")}
    await ok(admin.patch("/admin/settings", json=sent | {"approval_minutes": 9}))
    assert await core.db.read(settings.chosen) == {"approval_minutes": 9}
    await ok(admin.patch("/admin/settings", json={"approval_minutes": None}))
    assert await core.db.read(settings.chosen) == {}
