"""A person's address changes, and they stay the same person."""

import pytest

from tests.fixtures.web import text_of
from tests.identity.test_sign_in_provider import ARRIVAL, BEN, configured
from tests.support.rest import ok, refused
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, audit, invitations, oidc, passwords, provider
from trunkline.identity.directory import change_email

NEW, PASSWORD = "ben.ito@example.com", "a long enough password"


async def test_they_keep_their_session_password_and_access(world, http_as, desk):
    admin, ben = await http_as(await world.person("ana", admin=True)), await world.person("ben")
    await world.grant("desk", ben)
    await world.db.write(passwords.replace, ben.id, await passwords.hash_new(PASSWORD))
    browser = await http_as(ben)
    assert ben.email in text_of(await browser.get("/settings/account"))

    await admin.post(f"/admin/people/{ben.id}/email", data={"email": " Ben.Ito@Example.com "})

    assert NEW in text_of(await browser.get("/settings/account"))
    assert (await browser.get("/settings/connections/desk")).status_code == 200
    assert (await passwords.sign_in(world.db, NEW, PASSWORD, "127.0.0.1")).startswith(ben.id)
    with pytest.raises(Problem, check=lambda problem: problem.field == "password"):
        await passwords.sign_in(world.db, ben.email, PASSWORD, "127.0.0.1")
    logged = (await world.db.read(audit.recent))[0]
    assert logged[2:] == ("ana@example.com", "changed the address of", ben.email, f"to {NEW}")


async def test_only_a_real_change_ends_the_links_that_were_sent(db):
    ben, link = await db.write(invitations.invite, "", "ben@example.com")
    secret = link.rpartition("/")[2]
    await db.write(accounts.add, "cy@example.com")
    assert not await db.write(change_email, ben.id, "BEN@example.com")
    for text, message in {"Cy@example.com": "already has", "ben": "not an email"}.items():
        with pytest.raises(Problem, match=message):
            await db.write(change_email, ben.id, text)
    assert await db.read(invitations.invitee, secret) == ben

    assert await db.write(change_email, ben.id, NEW)
    with pytest.raises(NotFound):
        await db.read(invitations.invitee, secret)


async def test_the_provider_finds_them_at_the_new_address_if_it_may(db):
    await db.write(provider.saved.write, configured())
    await db.write(oidc.admit, configured(), BEN, ARRIVAL)
    ben = await db.read(accounts.by_email, "ben@example.com")
    with pytest.raises(Problem, match=r"other\.example .*allowed domain") as refusal:
        await db.write(change_email, ben.id, "ben@other.example")
    assert refusal.value.field == "email"

    await db.write(change_email, ben.id, NEW)
    session, _ = await db.write(oidc.admit, configured(), BEN | {"email": NEW}, ARRIVAL)
    assert session.startswith(ben.id)


async def test_rest_changes_all_or_nothing_and_never_the_keys_own_address(
    world, api, personal_key, app_key
):
    ana, ben = await world.person("ana", admin=True), await world.person("ben")
    admin, his = api(await personal_key(ana)), f"/admin/people/{ben.id}"
    await refused(422, admin.patch(his, json={"email": NEW, "name": "n" * 201}))
    assert await world.db.read(accounts.get, ben.id) == ben
    changed = await ok(admin.patch(his, json={"email": NEW, "name": "Ben Ito"}))
    assert (changed["email"], changed["name"]) == (NEW, "Ben Ito")

    await refused(403, admin.patch(f"/admin/people/{ana.id}", json={"email": "a@example.com"}))
    await ok(admin.patch(f"/admin/people/{ana.id}", json={"email": ana.email}))
    assert await world.db.read(accounts.get, ana.id) == ana
    await app_key("Notes")
    theirs = await world.db.write(accounts.add_to_app, "notes", "u1")
    await refused(404, admin.patch(f"/admin/people/{theirs.id}", json={"email": "u@example.com"}))
