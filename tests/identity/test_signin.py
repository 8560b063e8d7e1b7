"""Passwords, sessions and one-time links, on both databases."""

import asyncio

import pytest
from sqlalchemy import select

from tests.identity.test_sign_in_provider import ARRIVAL
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import Role, accounts, directory, invitations, passwords, sessions, tables
from trunkline.identity.names import Addressee
from trunkline.identity.recovery import Entry
from trunkline.store import all_tables

URL = "https://trunkline.example"
PASSWORD = "four unrelated wörds"


def secret_of(link):
    return link.rpartition("/")[2]


@pytest.fixture
async def ben(db):
    person, link = await db.write(invitations.invite, URL, "ben@example.com")
    await db.write(
        invitations.accept, secret_of(link), "Ben", await passwords.hash_new(PASSWORD), ARRIVAL
    )
    return person


@pytest.fixture
def signed_in(cache, clock):
    async def person_id(session):
        await cache.refresh()
        person = await sessions.person_of(cache, session, clock.now())
        return person and person.id

    return person_id


async def attempt(db, password=PASSWORD, email="ben@example.com", address="192.0.2.1"):
    try:
        return await passwords.sign_in(db, email, password, address)
    except Problem as problem:
        return problem


async def test_letter_case_spaces_and_accent_encoding_do_not_matter(db, ben, signed_in):
    session = await attempt(db, PASSWORD.replace("ö", "o\u0308"), " Ben@Example.COM ")
    assert await signed_in(session) == ben.id


async def test_an_unknown_email_is_answered_like_a_wrong_password(db, ben):
    wrong = [await attempt(db, "wrong") for _ in range(6)]
    unknown = [await attempt(db, "wrong", "nobody@example.com") for _ in range(6)]
    assert [p.message for p in wrong] == [p.message for p in unknown]
    assert wrong[0].message == passwords.WRONG


async def test_guesses_made_at_once_are_slowed_and_the_owner_still_gets_in(db, ben, clock):
    answers = await asyncio.gather(*(attempt(db, "wrong") for _ in range(30)))
    assert sum(answer.message == passwords.WRONG for answer in answers) == 5
    assert isinstance(await attempt(db), passwords.TooManyGuesses)
    assert isinstance(await attempt(db, address="192.0.2.2"), str)
    clock.advance(passwords.PER_PAIR.seconds_each)
    assert isinstance(await attempt(db), str)


@pytest.mark.parametrize(
    ("email", "address", "allowed"),
    [
        ("ben@example.com", "192.0.2.{}", 20),
        ("person{}@example.com", "192.0.2.1", 50),
        ("ben@example.com", "2001:db8::{}", 5),
    ],
)
def test_guesses_are_counted_per_account_and_per_address(db, email, address, allowed):
    with db.transaction(write=True) as tx:
        for n in range(allowed):
            passwords.charge_guess(tx, email.format(n), address.format(n))
        with pytest.raises(passwords.TooManyGuesses):
            passwords.charge_guess(tx, email.format(99), address.format(99))


async def test_right_passwords_are_never_slowed(db, ben):
    for _ in range(passwords.PER_PAIR.at_once + 2):
        assert isinstance(await attempt(db), str)


async def test_changing_the_password_ends_sessions_and_links(db, ben, signed_in):
    old = await attempt(db)
    assert await signed_in(old)
    link = (await db.write(invitations.invite, URL, ben.email)).link
    with pytest.raises(Problem, check=lambda problem: problem.field == "current"):
        await passwords.change(db, ben, "wrong", "some other words", "")
    new = await passwords.change(db, ben, PASSWORD, "some other words", "")
    assert (await signed_in(old), await signed_in(new)) == (None, ben.id)
    assert (await attempt(db)).message == passwords.WRONG
    with pytest.raises(NotFound):
        await db.read(invitations.invitee, secret_of(link))


async def test_deactivation_ends_sessions_and_links_for_good(db, ben, signed_in):
    session, link = await attempt(db), (await db.write(invitations.invite, URL, ben.email)).link
    assert await signed_in(session)
    await db.write(accounts.update, ben.id, active=False)
    assert await signed_in(session) is None
    assert isinstance(await attempt(db), Forbidden)
    await db.write(accounts.update, ben.id, active=True)
    assert await signed_in(session) is None
    with pytest.raises(NotFound):
        await db.read(invitations.invitee, secret_of(link))


async def test_sessions_and_links_expire_and_are_cleared_away(db, ben, signed_in, clock):
    session, link = await attempt(db), (await db.write(invitations.invite, URL, ben.email)).link
    assert await signed_in(session)
    clock.advance(invitations.RESET_LIFETIME)
    with pytest.raises(NotFound):
        await db.read(invitations.invitee, secret_of(link))
    clock.advance(sessions.LIFETIME)
    assert await signed_in(session) is None
    await db.write(sessions.delete_expired)
    assert await db.read(lambda tx: tx.all(select(tables.browser_sessions))) == []


def test_a_password_is_hashed_with_owasps_least_settings(replaced_password_hasher):
    assert replaced_password_hasher.hash(PASSWORD).startswith("$argon2id$v=19$m=19456,t=2,p=1$")


async def test_the_database_holds_no_password_session_or_link(db, ben):
    session, link = await attempt(db), (await db.write(invitations.invite, URL, ben.email)).link
    await attempt(db, email="typed-a-password@here")
    with db.transaction(write=False) as tx:
        stored = str([tx.all(select(t)) for t in all_tables()])
    assert "$argon2id$" in stored
    for secret in (PASSWORD, session.partition(".")[2], secret_of(link), "typed-a-password"):
        assert secret not in stored


async def test_of_two_uses_of_a_link_at_once_one_wins(db):
    link = (await db.write(invitations.invite, URL, "cleo@example.com")).link
    uses = [db.write(invitations.accept, secret_of(link), "", "hash", ARRIVAL) for _ in range(2)]
    results = await asyncio.gather(*uses, return_exceptions=True)
    assert {type(result) for result in results} == {Entry, NotFound}


async def test_a_pasted_list_resets_nobodys_password_and_promotes_nobody(db, ben):
    listed = [Addressee(ben.email, ""), Addressee("cleo@example.com", "Cleo")]
    invited = await db.write(invitations.invite_all, URL, listed, Role.ADMIN)
    assert [(i.person.name, i.person.role) for i in invited.invitations] == [("Cleo", Role.ADMIN)]
    assert [(person.id, person.role) for person in invited.already_here] == [(ben.id, Role.MEMBER)]


async def test_pasting_a_list_again_leaves_the_links_that_were_sent_working(db):
    listed = [Addressee("cleo@example.com", "Cleo")]
    sent, later = [
        (await db.write(invitations.invite_all, URL, listed, Role.MEMBER)).invitations[0].link
        for _ in range(2)
    ]
    await db.write(invitations.accept, secret_of(sent), "", "hash", ARRIVAL)
    with pytest.raises(NotFound):
        await db.write(invitations.accept, secret_of(later), "", "hash", ARRIVAL)


async def test_every_first_admin_link_dies_once_an_admin_can_sign_in(db):
    ana = await db.write(accounts.add, "ana@example.com", role=Role.ADMIN)
    first, second = [secret_of(await db.write(invitations.first_admin_link, URL)) for _ in range(2)]
    assert await db.read(invitations.check_setup_link, first) == ana
    await db.write(invitations.accept_setup_link, first, "Ana@example.com", "Ana", "hash", ARRIVAL)
    assert await db.write(invitations.first_admin_link, URL) is None
    with pytest.raises(NotFound):
        await db.write(
            invitations.accept_setup_link, second, "eve@example.com", "", "hash", ARRIVAL
        )


async def test_no_first_admin_link_is_made_while_an_admin_holds_an_invitation(db, clock):
    await db.write(invitations.invite, URL, "ana@example.com", role=Role.ADMIN)
    assert await db.write(invitations.first_admin_link, URL) is None
    clock.advance(invitations.INVITATION_LIFETIME + 1)
    assert await db.write(invitations.first_admin_link, URL)


async def test_an_invitation_is_no_first_admin_link_nor_the_reverse(db):
    invitation = (await db.write(invitations.invite, URL, "ben@example.com")).link
    with pytest.raises(NotFound):
        await db.write(
            invitations.accept_setup_link,
            secret_of(invitation),
            "ben@example.com",
            "",
            "hash",
            ARRIVAL,
        )
    with pytest.raises(NotFound):
        await db.read(
            invitations.invitee, secret_of(await db.write(invitations.first_admin_link, URL))
        )


def test_people_are_searched_by_every_word_in_any_case(db):
    with db.transaction(write=True) as tx:
        accounts.add(tx, "e.martin@example.com", name="Élodie Martin")
        accounts.add(tx, "p_martin@example.com", name="Paul Martin")
        accounts.delete(tx, accounts.add(tx, "gone@example.com", name="Gone Martin").id)

        def names(text, limit=10, offset=0):
            found, total = directory.search(tx, text, limit, offset)
            return [person.name for person in found], total

        assert names("MARTIN élodie") == (["Élodie Martin"], 1)
        assert names("_") == (["Paul Martin"], 1)
        assert names("", limit=1, offset=1) == (["Paul Martin"], 2)
