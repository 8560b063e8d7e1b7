"""People whom release 0.1.0 matched by email get their subject, and lose nothing by it."""

from contextlib import closing

import pytest
from sqlalchemy import text

from tests.fixtures.database import SECRET_KEY
from tests.identity.test_sign_in_provider import ARRIVAL, BEN, SECRET, configured, endpoints
from trunkline.clock import DAY, Clock
from trunkline.errors import Forbidden
from trunkline.identity import accounts, confirmations, oidc, provider, sessions, teams
from trunkline.identity.directory import change_email
from trunkline.store import Database, migrations
from trunkline.vault import Vault


@pytest.fixture
def upgraded(unmigrated_url):
    with closing(Database(unmigrated_url, Vault([SECRET_KEY]), Clock())) as db:
        with db.transaction(write=True) as tx:
            migrations.migrate(tx, "0001")
            for row in (
                "people (id, email, name, role, active, created_at) "
                "VALUES ('ben', 'ben@example.com', 'Ben', 'member', true, 1)",
                "sign_ins (person_id, used_provider, had_groups_claim, last_at) "
                "VALUES ('ben', true, true, 1)",
                "teams (id, kind, name, key) VALUES ('sales', 'group', 'Sales', 'group//sales')",
                "memberships (team_id, person_id, viewer) VALUES ('sales', 'ben', false)",
            ):
                tx.execute(text(f"INSERT INTO {row}"))
            provider.saved.write(tx, configured())
            migrations.prepare(tx)
        yield db


async def switch_to(db, issuer):
    form = {"name": "", "client_id": "trunkline", "domains": [], "groups_claim": ""}
    await db.write(provider.save, endpoints(issuer), client_secret=SECRET, **form)


async def sign_in(db, **claims):
    saved = await db.read(provider.saved.read)
    return await db.write(oidc.admit, saved, BEN | claims, ARRIVAL)


async def test_their_next_sign_in_is_matched_by_email_and_no_later_one(upgraded):
    await switch_to(upgraded, "https://mistyped.example")
    await switch_to(upgraded, "https://id.example")
    entry = await sign_in(upgraded)
    assert (entry.session.partition(".")[0], entry.recovered) == ("ben", False)
    with pytest.raises(Forbidden, match="another account"):
        await sign_in(upgraded, sub="someone else")


async def test_that_match_needs_no_step_by_an_admin(upgraded):
    assert not (await sign_in(upgraded)).recovered


async def test_that_match_does_not_pass_to_another_provider(upgraded):
    await switch_to(upgraded, "https://other.example")
    assert (await sign_in(upgraded)).recovered


async def test_that_match_does_not_pass_to_another_address(upgraded):
    await upgraded.write(change_email, "ben", "spare@example.com")
    assert (await sign_in(upgraded, email="spare@example.com")).recovered


async def test_an_unverified_address_does_not_get_that_match(upgraded):
    form = {"name": "", "client_id": "trunkline", "domains": ["example.com"], "groups_claim": ""}
    await upgraded.write(provider.save, endpoints(), client_secret="", trust_email=True, **form)
    assert (await sign_in(upgraded, email_verified=False)).recovered


async def test_the_upgrade_starts_the_14_days_and_ends_no_password(upgraded):
    ben = await upgraded.read(accounts.get, "ben")
    confirmed_at = (await upgraded.read(sessions.history, "ben")).confirmed_at
    assert confirmed_at > upgraded.clock.now() - DAY
    assert not await upgraded.read(confirmations.is_required, ben)
    await sign_in(upgraded, groups=["Ops"])
    assert await upgraded.read(confirmations.is_required, ben)


async def test_groups_that_the_claim_had_filled_still_follow_it(upgraded):
    await upgraded.write(teams.rename, "sales", "Revenue")
    await sign_in(upgraded, groups=["Sales"])
    assert (await upgraded.read(accounts.get, "ben")).groups == {"sales"}
    await sign_in(upgraded, groups=[])
    assert (await upgraded.read(accounts.get, "ben")).groups == set()
