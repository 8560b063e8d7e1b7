"""Tells the provider that a grant has ended. The job holds all that this takes."""

import logging
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import or_, select

from trunkline import settings
from trunkline.connections.oauth import clients
from trunkline.connections.oauth.failures import GrantRefused, ProviderError
from trunkline.connections.oauth.profile import Profile, profile_of
from trunkline.connections.oauth.provider import provider_for
from trunkline.connections.oauth.records import Grant
from trunkline.connections.tables import connections
from trunkline.connectors import Connector
from trunkline.egress import Egress
from trunkline.store import Database, Tx, jobs
from trunkline.store.tables import jobs as jobs_table
from trunkline.store.worker import Retry

log = logging.getLogger(__name__)

REVOKE = "oauth.revoke"
ATTEMPTS = 20  # about three days
YEAR = 365 * 86_400


class Ended(Struct, frozen=True, kw_only=True):
    connector_id: str
    person_id: str | None
    label: str
    account: str | None
    profile: Profile
    grant: Grant


def ended(
    tx: Tx,
    connector: Connector,
    grant: Grant,
    person_id: str | None,
    label: str,
    account: str | None,
) -> Ended:
    return Ended(
        connector_id=connector.id,
        person_id=person_id,
        label=label,
        account=account,
        profile=profile_of(connector),
        grant=clients.with_latest_secret(tx, connector, grant),
    )


def queue(tx: Tx, ended: Ended, *, key: str | None = None, due_at: float | None = None) -> None:
    server = ended.grant.client.server
    if server and server.revocation_endpoint:
        payload = {"connector_id": ended.connector_id}
        jobs.enqueue(tx, REVOKE, payload, secret=ended, key=key, due_at=due_at)


def release(tx: Tx, connection_id: str) -> None:
    """Lets go the revocations that were waiting for this connection to end."""
    hasten(tx, *(f"{REVOKE}/{connection_id}/{digit * 20}" for digit in "0f"))


def hasten(tx: Tx, first_key: str, last_key: str) -> None:
    held_back = jobs_table.update().where(jobs_table.c.key.between(first_key, last_key))
    tx.queued_jobs |= bool(tx.execute(held_back.values(due_at=tx.now)).rowcount)


async def run(db: Database, egress: Egress, job: jobs.Job) -> None:
    ended = msgspec.convert(job.secret, Ended)
    if await db.write(_would_end_another, ended, job.id):
        return
    egress.configure((await db.read(settings.read)).network)
    provider = await provider_for(egress, db.clock, ended.profile)
    try:
        await provider.revoke(ended.grant)
    except GrantRefused:
        pass  # it was dead already
    except ProviderError as error:
        log.warning("A token of %s is not revoked yet: %s", ended.connector_id, error.message)
        raise Retry from None


def _would_end_another(tx: Tx, ended: Ended, job_id: str) -> bool:
    """A provider may keep one grant for all of an account's sign-ins with one client.

    Where it is known to, the last of those connections revokes them all. Elsewhere, the tokens that
    a reconnection replaced are revoked when the new connection ends.
    """
    same_holder = [connections.c.person_id == ended.person_id]
    if ended.account:
        same_holder.append(connections.c.account == ended.account)
    working = select(connections).where(or_(*same_holder)).filter_by(state="working")
    for other in tx.all(working.order_by("id").with_for_update()):
        grant = tx.vault.open(connections.c.secret, other.id, other.secret, dict[str, Any])
        if "client" not in grant or (ended.account and other.account not in (None, ended.account)):
            continue
        if not msgspec.convert(grant, Grant).client.is_same(ended.grant.client):
            continue
        if ended.profile.facts.revokes_per_user:
            return True
        took_its_place = other.label.casefold() == ended.label.casefold()
        took_its_place &= (other.connector_id, other.person_id) == (
            ended.connector_id,
            ended.person_id,
        )
        if took_its_place:
            queue(tx, ended, key=f"{REVOKE}/{other.id}/{job_id}", due_at=tx.now + YEAR)
            return True
    return False
