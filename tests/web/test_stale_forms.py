"""A form that was left open saves what its user changed, and undoes nobody else's change."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import screenshot
from trunkline import apps, settings
from trunkline.assistant import model_choice
from trunkline.automations import managing, tasks, webhooks
from trunkline.automations.schedules import Schedule
from trunkline.connectors import connectors, grants
from trunkline.identity import Role, accounts, oidc, provider, teams
from trunkline.web import routing


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


async def save(page, field, value=None):
    """Submit the form that holds `field`, typing `value` there first, and return the status."""
    control = page.locator(f"form [name={field}]").first
    if value is not None:
        await control.fill(value)
    async with page.expect_navigation() as navigation:
        await control.evaluate("control => control.form.requestSubmit()")
    return (await navigation.value).status


async def test_system_in_two_tabs(open_page, ana, world):
    first, second = [await open_page(ana, "/admin/system") for _ in range(2)]
    await first.uncheck("[name=connectors_enabled]")
    assert await save(first, "activity_days", "400") == 200
    assert await save(second, "approval_minutes", "9") == 200
    now = await world.db.read(settings.read)
    assert (now.connectors_enabled, now.activity_days, now.approval_minutes) == (False, 400, 9)


async def test_a_form_that_failed_once_still_undoes_nothing(open_page, ana, world):
    page = await open_page(ana, "/admin/system")
    await world.settings(activity_days=400)
    assert await save(page, "approval_minutes", "soon") == 422
    await world.settings(connectors_enabled=False, activity_days=500)
    assert await save(page, "approval_minutes", "9") == 200
    now = await world.db.read(settings.read)
    assert (now.connectors_enabled, now.activity_days, now.approval_minutes) == (False, 500, 9)


async def test_two_changes_to_one_field_are_shown_before_either_is_lost(open_page, ana, world):
    page = await open_page(ana, "/admin/system")
    await world.settings(activity_days=400, connectors_enabled=False)
    assert await save(page, "activity_days", "30") == 409
    await expect(page.get_by_role("alert")).to_contain_text("400")
    await screenshot(page, "edit-conflict")
    assert (await world.db.read(settings.read)).activity_days == 400
    assert await save(page, "activity_days") == 200
    now = await world.db.read(settings.read)
    assert (now.activity_days, now.connectors_enabled) == (30, False)


async def test_a_removed_internal_host_stays_removed(open_page, ana, world):
    await world.settings(internal_hosts=["127.0.0.1:1", "127.0.0.1:2"])
    page = await open_page(ana, "/admin/system/network")
    await world.settings(internal_hosts=["127.0.0.1:1"])
    await page.uncheck("[name=providers_can_reach_us]")
    assert await save(page, "internal_hosts") == 200
    now = await world.db.read(settings.read)
    assert (list(now.internal_hosts), now.providers_can_reach_us) == (["127.0.0.1:1"], False)


async def test_a_demoted_admin_stays_a_member(open_page, ana, world):
    ben = await world.person("ben", admin=True)
    page = await open_page(ana, f"/admin/people/{ben.id}")
    await world.db.write(accounts.update, ben.id, role=Role.MEMBER)
    assert await save(page, "name", "Ben Okafor") == 200
    ben = await world.db.read(accounts.get, ben.id)
    assert (ben.name, ben.role) == ("Ben Okafor", Role.MEMBER)


async def test_a_team_keeps_its_newer_name_and_its_viewers(open_page, ana, world):
    ben = await world.person("ben")
    team = await world.db.write(teams.ensure, "workspace", "Suport")
    await world.db.write(teams.join, team, ben.id, viewer=True)
    page = await open_page(ana, f"/admin/people/workspaces/{team}")
    await world.db.write(teams.rename, team, "Support")
    assert await save(page, "name") == 200
    assert (await world.db.read(teams.get, team)).name == "Support"

    await page.get_by_role("button", name="Add people").click()
    assert await save(page, "people", f"{ben.email}, {ana.email}") == 200
    assert team in (await world.db.read(accounts.get, ben.id)).viewer_of
    assert team in (await world.db.read(accounts.get, ana.id)).workspaces


async def test_connector_settings(open_page, ana, world, desk):
    await world.edit("desk", accept_changes=True)
    page = await open_page(ana, "/admin/connectors/desk/settings")
    kept = (await world.db.read(connectors.get, "desk")).surfaces - {"agent"}
    await world.edit("desk", accept_changes=False, open_web=True, surfaces=kept)
    await page.uncheck("[name=surfaces][value=chat]")
    assert await save(page, "name", "Help desk") == 200
    now = await world.db.read(connectors.get, "desk")
    assert (now.name, now.accept_changes, now.open_web) == ("Help desk", False, True)
    assert now.surfaces == kept - {"chat"}


async def test_access_is_merged_team_by_team(open_page, ana, world, desk):
    one, two, three = [await world.db.write(teams.ensure, "group", name) for name in "abc"]
    await world.grant("desk", teams=[one, two])
    page = await open_page(ana, "/admin/connectors/desk/access")
    late = await world.db.write(teams.ensure, "group", "d")
    await world.grant("desk", teams=[one, late])
    await page.check(f"[name=teams][value='{three}']")
    assert await save(page, "who") == 200
    assert (await world.db.read(grants.read, "desk")).teams == {one, three, late}


@pytest.fixture
def after_the_merge(monkeypatch):
    """Make a change once, between a form's merge and its handler's transaction."""
    merge, changes = routing._merge_with_saved, []

    async def merge_then_change(page):
        await merge(page)
        if changes:
            await changes.pop()()

    monkeypatch.setattr(routing, "_merge_with_saved", merge_then_change)
    return changes.append


async def test_a_setting_changed_during_a_save_is_kept(
    open_page, ana, world, desk, after_the_merge
):
    page = await open_page(ana, "/admin/connectors/desk/settings")
    after_the_merge(lambda: world.edit("desk", open_web=True, surfaces=frozenset({"chat"})))
    assert await save(page, "name", "Help desk") == 200
    now = await world.db.read(connectors.get, "desk")
    assert (now.name, now.open_web, now.surfaces) == ("Help desk", True, {"chat"})


async def test_a_grant_revoked_during_a_save_stays_revoked(
    open_page, ana, world, desk, after_the_merge
):
    one, two, three = [await world.db.write(teams.ensure, "group", name) for name in "abc"]
    await world.grant("desk", teams=[one, two])
    page = await open_page(ana, "/admin/connectors/desk/access")
    await page.check(f"[name=teams][value='{three}']")
    after_the_merge(lambda: world.grant("desk", teams=[one]))
    assert await save(page, "who") == 409
    await screenshot(page, "access-conflict")
    assert (await world.db.read(grants.read, "desk")).teams == {one}
    assert await save(page, "who") == 200
    assert (await world.db.read(grants.read, "desk")).teams == {one, three}


async def test_an_edit_that_no_longer_applies_is_not_reported_as_saved(open_page, ana, world, desk):
    one, two = [await world.db.write(teams.ensure, "group", name) for name in "ab"]
    await world.grant("desk", teams=[one])
    page = await open_page(ana, "/admin/connectors/desk/access")
    await world.grant("desk")
    await page.check(f"[name=teams][value='{two}']")
    assert await save(page, "who") == 409
    assert not (await world.db.read(grants.read, "desk")).teams


async def choose_model(world, address):
    choice = model_choice.checked("compatible", "small", address)
    await world.db.write(model_choice.save, choice)


async def test_the_model_keeps_its_newer_address(open_page, ana, world, base_url):
    await choose_model(world, f"{base_url}/old")
    page = await open_page(ana, "/admin/model")
    await choose_model(world, f"{base_url}/new")
    assert await save(page, "name", "large") == 200
    now = await world.db.read(model_choice.section.read)
    assert (now.name, now.address) == ("large", f"{base_url}/new")


async def test_a_key_is_not_saved_for_an_address_that_its_user_never_saw(
    open_page, ana, world, base_url
):
    await choose_model(world, f"{base_url}/old")
    page = await open_page(ana, "/admin/model")
    await choose_model(world, f"{base_url}/new")
    assert await save(page, "key", "meant-for-the-old") == 409
    assert "meant-for-the-old" not in await page.content()
    now = await world.db.read(model_choice.section.read)
    assert (now.key, now.address) == ("", f"{base_url}/new")


@pytest.fixture
def sign_in(world, base_url, monkeypatch):
    """Saves a provider with these allowed domains. `meanwhile` runs during its discovery."""
    found = provider.Endpoints(
        issuer=base_url, authorization_endpoint=base_url, token_endpoint=base_url, jwks_uri=base_url
    )

    async def admit(*domains):
        client = {"name": "Okta", "client_id": "id", "client_secret": "secret"}
        await world.db.write(provider.save, found, domains=domains, groups_claim="", **client)

    async def discover(egress, issuer):
        if admit.meanwhile:
            await admit.meanwhile()
        return found

    admit.meanwhile = None
    monkeypatch.setattr(oidc, "discover", discover)
    return admit


async def test_a_removed_sign_in_domain_stays_removed(open_page, ana, world, sign_in):
    await sign_in("example.com", "sold.example")
    page = await open_page(ana, "/admin/system/signin")
    await sign_in("example.com")
    assert await save(page, "name", "Company") == 200
    now = await world.db.read(provider.saved.read)
    assert (now.name, now.domains) == ("Company", ("example.com",))


async def test_a_change_made_while_the_provider_is_checked_is_kept(open_page, ana, world, sign_in):
    await sign_in("example.com", "sold.example")
    page = await open_page(ana, "/admin/system/signin")
    sign_in.meanwhile = lambda: sign_in("example.com")
    assert await save(page, "name", "Company") == 409
    assert (await world.db.read(provider.saved.read)).domains == ("example.com",)


async def test_a_webhook_stays_off(open_page, ana, world, base_url):
    await world.allow(base_url)
    hook = await world.db.write(webhooks.add, base_url, ["event.received"], "Pager")
    page = await open_page(ana, f"/admin/webhooks/{hook.id}")
    await world.db.write(webhooks.update, hook.id, enabled=False, topics=["approval.waiting"])
    assert await save(page, "name", "On call") == 200
    now = await world.db.read(webhooks.get, hook.id)
    assert (now.name, now.enabled, list(now.topics)) == ("On call", False, ["approval.waiting"])


async def test_an_app_does_not_regain_a_connector(open_page, ana, world, desk):
    app = await world.db.write(apps.add, "Shop", ["https://shop.example/back"], ["desk"])
    page = await open_page(ana, f"/admin/apps/{app.id}")
    await world.db.write(apps.update, app.id, connectors=[], return_urls=[])
    assert await save(page, "name", "Store") == 200
    now = await world.db.read(apps.get, app.id)
    assert (now.name, list(now.connectors), list(now.return_urls)) == ("Store", [], [])


async def test_a_task_keeps_its_newer_prompt_and_schedule(open_page, ana, world):
    def draft(prompt, cron):
        return managing.Draft(name="Briefing", prompt=prompt, schedule=Schedule(cron, "UTC"))

    task = (await world.db.write(managing.add, ana, draft("Old", "0 9 * * *"))).task
    page = await open_page(ana, f"/tasks/{task.id}/edit")
    await world.db.write(managing.edit, ana, task.id, draft("New\nlines", "30 7 * * 3"))
    assert await save(page, "name", "Digest") == 200
    now = await world.db.read(tasks.own, ana.id, task.id)
    assert (now.name, now.prompt, now.schedule.cron) == ("Digest", "New\nlines", "30 7 * * 3")


async def test_ones_own_name_keeps_an_admins_correction(open_page, ana, world):
    page = await open_page(ana, "/settings/account")
    await world.db.write(accounts.update, ana.id, name="Ana Silva")
    assert await save(page, "name") == 200
    assert (await world.db.read(accounts.get, ana.id)).name == "Ana Silva"


async def test_a_connector_is_not_moved_back_to_its_old_server(
    open_page, ana, world, desk, start_desk
):
    page = await open_page(ana, "/admin/connectors/desk/settings")
    moved = await start_desk()
    await world.allow(desk.url, moved.url)
    await world.edit("desk", url=moved.url)
    assert await save(page, "url") == 200
    assert (await world.db.read(connectors.get, "desk")).url == moved.url


async def test_trying_a_tool_again_sends_what_the_form_shows(open_page, ana, desk):
    page = await open_page(ana, "/admin/connectors/desk/tools/try?name=echo")
    await page.get_by_text("More arguments, as JSON").click()
    await save(page, "more", '{"note": "twice"}')
    assert await save(page, "more") == 200
    await expect(page.locator("[name=more]")).to_have_value('{"note": "twice"}')
