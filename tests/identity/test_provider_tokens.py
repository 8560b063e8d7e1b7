"""The provider's tokens are kept sealed, and refreshed once however many ask."""

import asyncio

import pytest
from sqlalchemy import select

from tests.support.company_provider import CompanyProvider
from trunkline.errors import Unavailable
from trunkline.identity import accounts, provider_tokens, tables
from trunkline.identity.provider_tokens import SignInNeeded


@pytest.fixture
async def company(db):
    async with CompanyProvider(db).serving() as company:
        yield company


def fresh(company, person, **options):
    return provider_tokens.fresh(company.db, company.egress, person.id, **options)


@pytest.mark.parametrize("said", [3600, 3600.0, "3600", "3600.0"])
def test_a_lifetime_is_read_however_it_is_written(said):
    assert provider_tokens.lifetime_of(said) == 3600


@pytest.mark.parametrize("said", [None, "", "soon", "nan", "inf", -1, True, [1]])
def test_an_unusable_lifetime_counts_as_none(said):
    assert provider_tokens.lifetime_of(said) == 0


async def test_tokens_are_sealed_and_reused_while_they_last(company, db):
    ben = await company.sign_in("ben")
    tokens = await fresh(company, ben)
    stored = await db.read(lambda tx: tx.scalar(select(tables.provider_tokens.c.secret)))
    assert tokens.refresh_token.encode() not in stored
    assert company.refreshes == 0


async def test_concurrent_callers_share_one_refresh_and_the_rotated_token_is_kept(company, clock):
    ben = await company.sign_in("ben")
    for refreshes in (1, 2):
        clock.advance(3600)
        (tokens,) = set(await asyncio.gather(*(fresh(company, ben) for _ in range(5))))
        assert (company.refreshes, tokens.id_expires_at > clock.now()) == (refreshes, True)


async def test_an_outage_keeps_the_tokens_and_a_refusal_ends_them(company):
    ben = await company.sign_in("ben")
    for company.failure in [(503, {}), (401, {"error": "invalid_client"})]:
        with pytest.raises(Unavailable):
            await fresh(company, ben, force=True)
    company.failure = None
    assert await fresh(company, ben, force=True)
    company.remove("ben")
    for force in (True, False):
        with pytest.raises(SignInNeeded):
            await fresh(company, ben, force=force)


async def test_tokens_end_with_the_other_credentials(company, db):
    ben = await company.sign_in("ben")
    await db.write(accounts.revoke_credentials, ben.id)
    with pytest.raises(SignInNeeded):
        await fresh(company, ben)


async def test_tokens_never_go_to_another_provider(company, db):
    ben = await company.sign_in("ben")
    async with CompanyProvider(db).serving() as other:
        with pytest.raises(SignInNeeded):
            await fresh(other, ben, force=True)
    assert other.refreshes == 0
