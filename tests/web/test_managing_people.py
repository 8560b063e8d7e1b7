"""Teams, the later life of an account, and its sessions, through their pages."""

import pytest

from tests.fixtures.web import text_of
from trunkline.identity import accounts, invitations, teams, tokens


@pytest.fixture
async def admin(http_as, world):
    return await http_as(await world.person("ana", admin=True))


@pytest.fixture
async def ben(world):
    return await world.person("ben")


async def signed_in(client):
    return (await client.get("/settings/account")).status_code == 200


@pytest.mark.parametrize("kind", ["group", "workspace"])
async def test_a_team_is_renamed_and_its_grants_end_when_it_is_deleted(
    admin, ben, world, desk, http_as, kind
):
    await world.db.write(teams.ensure, kind, "Sales")
    team_id = await world.db.write(teams.ensure, kind, "Suport")
    await world.grant("desk", teams=[team_id])
    here, member = f"/admin/people/teams/{team_id}", await http_as(ben)
    await admin.post(f"{here}/add", data={"people": ben.email})

    taken = await admin.post(f"{here}/rename", data={"name": " SALES "})
    assert f"already a {kind} called SALES" in text_of(taken)
    await admin.post(f"{here}/rename", data={"name": "Support"})
    assert "Support 1 person" in text_of(await admin.get(f"/admin/people/{kind}s"))
    assert (await member.get("/settings/connections/desk")).status_code == 200

    listed = await admin.post(f"{here}/delete", follow_redirects=True)
    assert "Support is deleted" in text_of(listed)
    assert [team.name for team in await world.db.read(teams.listed, kind)] == ["Sales"]
    assert (await member.get("/settings/connections/desk")).status_code == 404


async def test_a_new_team_cannot_take_the_name_of_another(admin, world):
    await world.db.write(teams.ensure, "group", "Sales")
    again = await admin.post("/admin/people/teams", data={"kind": "group", "name": "sales"})
    assert again.status_code == 422
    assert "already a group called Sales" in text_of(again)


async def test_reactivating_brings_back_no_old_session(admin, ben, http_as):
    old, here = await http_as(ben), f"/admin/people/{ben.id}"
    await admin.post(f"{here}/active", data={"active": "0"})
    assert "Reactivate them first" in text_of(await admin.post(f"{here}/link"))
    await admin.post(f"{here}/active", data={"active": "1"})
    assert not await signed_in(old)
    assert await signed_in(await http_as(ben))


async def test_a_deleted_person_is_gone_and_their_address_starts_afresh(admin, ben, http_as, world):
    old, here = await http_as(ben), f"/admin/people/{ben.id}"
    await admin.post(f"{here}/delete")
    assert not await signed_in(old)
    assert (await admin.get(here)).status_code == 404
    assert (await admin.post(f"{here}/active", data={"active": "1"})).status_code == 404
    assert here not in (await admin.get("/admin/people")).text

    await admin.post("/admin/people/invite", data={"people": ben.email, "role": "member"})
    await world.core.worker.drain()
    assert (await world.db.read(accounts.by_email, ben.email)).id != ben.id


async def test_signing_out_elsewhere_spares_this_browser_and_other_people(admin, ben, http_as):
    here, elsewhere = await http_as(ben), await http_as(ben)
    await here.post("/settings/account/sign-out-elsewhere")
    assert [await signed_in(client) for client in (here, elsewhere, admin)] == [True, False, True]
    assert "this browser only" in text_of(await here.get("/settings/account"))


async def test_a_used_invitation_leads_to_signing_in(ben, http_as, world, base_url):
    link = (await world.db.write(invitations.new_link, base_url, ben)).link
    await (await http_as(None)).post(link, data={"password": "four unrelated words"})
    again = await (await http_as(None)).get(link)
    assert again.status_code == 404
    assert "already chosen a password" in text_of(again)
    assert 'href="/signin"' in again.text


async def test_the_links_paste_into_a_spreadsheet_as_text(admin, base_url):
    form = {"people": "=1+1@example.com, cleo@example.com", "role": "member"}
    invited = await admin.post("/admin/people/invite", data=form)
    assert f"&#39;=1+1@example.com\t{base_url}/invitation/" in invited.text
    assert f"\ncleo@example.com\t{base_url}/invitation/" in invited.text


async def test_a_key_that_has_run_out_says_so(admin, world, clock):
    await world.db.write(tokens.create_personal_key, (await world.person("ana")).id, "Script", 3600)
    assert "Expired" not in text_of(await admin.get("/settings/api-keys"))
    clock.advance(3600)
    assert "Script Expired" in text_of(await admin.get("/settings/api-keys"))


async def test_a_search_on_a_teams_page_finds_people_to_add(admin, ben, world, desk):
    team_id = await world.db.write(teams.ensure, "workspace", "Launch")
    here = f"/admin/people/workspaces/{team_id}"
    assert "None is granted to it" in text_of(await admin.get(here))
    assert "Add as viewer" in text_of(await admin.get(f"{here}?q=BEN"))

    await admin.post(f"/admin/people/{ben.id}/join", data={"team": team_id, "viewer": "1"})
    await world.grant("desk", teams=[team_id])
    page = await admin.get(f"{here}?q=BEN")
    assert "Add as viewer" not in text_of(page)
    assert "/admin/connectors/desk/access" in page.text


async def test_a_pasted_list_names_all_its_strangers_at_once(admin, ben, world):
    team_id = await world.db.write(teams.ensure, "group", "Sales")
    pasted = {"people": f"x@example.com\n{ben.email}\ny@example.com"}
    refused = await admin.post(f"/admin/people/teams/{team_id}/add", data=pasted)
    assert "x@example.com, y@example.com. Check the spelling" in text_of(refused)
    assert await world.db.read(teams.members, team_id) == {}
