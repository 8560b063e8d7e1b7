"""Revoke an ended connection's tokens at the provider, in a job that carries all it needs."""

import logging
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Row, or_, select

from trunkline.clock import DAY
from trunkline.connections.oauth import Grant, clients, profile_of, provider_for
from trunkline.connections.oauth.errors import ProviderError
from trunkline.connections.tables import connections
from trunkline.connectors import Connector
from trunkline.egress import Egress
from trunkline.settings import Latest
from trunkline.store import Database, Tx, jobs
from trunkline.store.jobs import Retry, backoff

log = logging.getLogger(__name__)

REVOKE = "oauth.revoke"
ATTEMPTS = 20  # about three days
YEAR = 365 * DAY


class Ended(Struct, frozen=True):
    connector: Connector  # a snapshot, since the connector may be deleted before the job runs
    person_id: str | None
    label: str
    account: str | None
    grant: Grant


def queue(tx: Tx, ended: Ended, *, key: str | None = None, due_at: float | None = None) -> None:
    grant = clients.with_latest_secret(tx, ended.connector, ended.grant)
    if grant.client.server and grant.client.server.revocation_endpoint:
        connector = replace(ended.connector, subjects=frozenset(), capabilities={})
        secret = replace(ended, connector=connector, grant=grant)
        payload = {"connector_id": connector.id}
        jobs.enqueue(tx, REVOKE, payload, secret=secret, key=key, due_at=due_at, owner=connector.id)


def release(tx: Tx, connection_id: str) -> None:
    """Schedule for now the revocations that were waiting for this connection to end."""
    jobs.hasten_below(tx, f"{REVOKE}/{connection_id}")


async def run(db: Database, settings: Latest, egress: Egress, job: jobs.Job) -> None:
    ended = msgspec.convert(job.secret, Ended)
    if await db.write(_would_end_another, ended, job.id):
        return
    await settings()
    provider = await provider_for(egress, db.clock, profile_of(ended.connector))
    try:
        await provider.revoke(ended.grant)
    except ProviderError as error:
        log.warning("A token of %s is not revoked yet: %s", ended.connector.id, error.message)
        raise Retry(max(backoff(job.attempt), error.retry_after or 0)) from None  # RFC 7009, 2.2.1


def _would_end_another(tx: Tx, ended: Ended, job_id: str) -> bool:
    """Tell whether to skip this revocation, because it could break a working connection.

    A provider may keep one grant for all of an account's sign-ins with one client. So if a
    reconnection replaced these tokens, the revocation is queued again, to run when the new
    connection ends. If the catalog sets `revokes_per_user`, it is skipped while any connection may
    share the grant: revoking the last of them revokes all.
    """
    same_holder = [connections.c.person_id == ended.person_id]
    if ended.account:
        same_holder.append(connections.c.account == ended.account)
    working = select(connections).where(or_(*same_holder)).filter_by(state="working")
    others = [row for row in tx.all(working) if _may_share_a_grant(tx, ended, row)]
    slot = (ended.connector.id, ended.person_id, ended.label.casefold())
    for other in others:
        is_successor = (other.connector_id, other.person_id, other.label.casefold()) == slot
        if is_successor and tx.first(working.filter_by(id=other.id).with_for_update()):
            queue(tx, ended, key=f"{REVOKE}/{other.id}/{job_id}", due_at=tx.now + YEAR)
            return True
    return bool(others) and profile_of(ended.connector).facts.revokes_per_user


def _may_share_a_grant(tx: Tx, ended: Ended, other: Row[Any]) -> bool:
    if ended.account and other.account not in (None, ended.account):
        return False
    held = tx.vault.open(connections.c.secret, other.id, other.secret, dict[str, Any])
    return "client" in held and msgspec.convert(held, Grant).client.is_same(ended.grant.client)
