"""Check daily that the sign-in provider still knows each person who signs in through it.

With a refresh token the check is a token refresh, and a refusal pauses the person at once. A person
with no refresh token is warned, and then paused unless they sign in. While the provider is down
nobody is paused, since nobody could sign in to lift the pause.
"""

import asyncio
import contextlib
import logging
from collections import deque

from sqlalchemy import select

from trunkline.clock import HOUR, MINUTE
from trunkline.egress import Egress
from trunkline.errors import Problem, Unavailable
from trunkline.identity import audit, confirmations, provider_groups, provider_tokens
from trunkline.identity.confirmations import PAUSE_AFTER, WARN_AFTER
from trunkline.identity.provider import Provider, saved
from trunkline.identity.provider_requests import get_json, id_token_claims, with_user_info
from trunkline.identity.tables import people, sign_ins
from trunkline.protocol import Json
from trunkline.store import Database, Tx

log = logging.getLogger(__name__)

CHECK = "leavers.check"
CHECK_EVERY = 15 * MINUTE
DUE_AFTER = 20 * HOUR  # leaves room for retries within the day
AT_ONCE = 4


async def check(db: Database, egress: Egress) -> None:
    """Confirm, warn or pause everyone who is due."""
    provider, due = await db.read(saved.read), await db.read(_due)
    if provider is None or not due:
        return
    try:
        keys = await get_json(egress, "keys", provider.endpoints.jwks_uri)
    except Problem as problem:
        log.warning("Nobody could be confirmed at the sign-in provider. %s", problem.message)
        return

    async def work() -> None:
        audit.actor.set("Sign-in provider")
        while due:
            person_id = due.popleft()
            try:
                tokens = await provider_tokens.fresh(db, egress, person_id, force=True)
            except (provider_tokens.SignInNeeded, provider_tokens.RefreshRejected):
                await db.write(_warn_or_pause, person_id)
            except Unavailable as problem:
                log.warning("Someone could not be confirmed. %s", problem.message)
            else:
                with contextlib.suppress(Problem):
                    await _update_groups(db, egress, provider, keys, person_id, tokens)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


async def _update_groups(
    db: Database,
    egress: Egress,
    provider: Provider,
    keys: Json,
    person_id: str,
    tokens: provider_tokens.ProviderTokens,
) -> None:
    """Apply the groups claim of a refreshed ID token, since a person may never sign in again."""
    if provider.groups_claim:
        claims = id_token_claims(provider, {"id_token": tokens.id_token}, keys, db.clock.now())
        if provider.groups_claim not in claims:
            claims = await with_user_info(egress, provider, claims, tokens.access_token)
        await db.write(provider_groups.apply_claim, person_id, provider.groups_claim, claims)


def _due(tx: Tx) -> deque[str]:
    stale = sign_ins.c.confirmed_at < tx.now - DUE_AFTER
    query = select(people.c.id).join(sign_ins).where(stale, people.c.active, ~people.c.paused)
    return deque(tx.scalars(query.order_by(sign_ins.c.confirmed_at)))


def _warn_or_pause(tx: Tx, person_id: str) -> None:
    theirs = select(sign_ins.c.confirmed_at).filter_by(person_id=person_id)
    confirmed_at = tx.scalar(theirs.with_for_update())
    if confirmed_at is None or tx.now < confirmed_at + WARN_AFTER:
        return
    if tx.now >= (pauses_at := confirmed_at + PAUSE_AFTER):
        confirmations.pause(tx, person_id, "They have not signed in there for 14 days.")
    else:
        confirmations.warn(tx, person_id, pauses_at)
