"""Sign-ins that are under way. Each row can be taken once, by whoever it is waiting for."""

from typing import TypeVar

from msgspec import Struct
from sqlalchemy import select

from trunkline.connections.oauth.records import Client, Grant
from trunkline.connections.oauth.tables import sign_ins
from trunkline.errors import Problem
from trunkline.store import Tx
from trunkline.vault import digest

T = TypeVar("T")

CONSENT_SECONDS = 30 * 60
CONFIRM_SECONDS = 10 * 60
MOST_PER_PERSON = 20


class Start(Struct, frozen=True, kw_only=True):
    """Who connects what. `context` is the door's own, and comes back with the outcome."""

    connector_id: str
    person_id: str
    label: str = ""
    connection_id: str | None = None  # the account to connect again
    context: dict[str, str] = {}
    demanded: tuple[str, ...] = ()  # scopes that the server asked for during this sign-in
    round: int = 1


class Asked(Struct, frozen=True, kw_only=True):
    """The person is at the provider."""

    start: Start
    settings: str  # the connector's `sign_in_settings` at the start
    client: Client
    request: str


class Granted(Struct, frozen=True, kw_only=True):
    """The provider has issued tokens, which nothing uses until they are activated."""

    start: Start
    settings: str
    grant: Grant
    account: str | None


class NotWaiting(Problem):
    def __init__(self) -> None:
        super().__init__(
            "This sign-in is finished, has expired, or was started in another browser or by "
            "someone else. Nothing was connected just now. Start again from where you began."
        )


def put(tx: Tx, secret: str, stage: Asked | Granted, browser_id: str | None = None) -> None:
    row_id, start = digest(secret), stage.start
    own = select(sign_ins.c.id).filter_by(person_id=start.person_id)
    oldest = own.order_by(sign_ins.c.expires_at.desc()).offset(MOST_PER_PERSON - 1)
    tx.execute(sign_ins.delete().where(sign_ins.c.id.in_(oldest)))
    row = {
        "id": row_id,
        "connector_id": start.connector_id,
        "person_id": start.person_id,
        "browser_id": browser_id,
        "secret": tx.vault.seal(sign_ins.c.secret, row_id, stage),
        "expires_at": tx.now + (CONSENT_SECONDS if browser_id else CONFIRM_SECONDS),
    }
    tx.insert(sign_ins, [row])


def take(tx: Tx, secret: str, stage: type[T], browser_id: str | None, person_id: str | None) -> T:
    taken = sign_ins.delete().filter_by(id=digest(secret), browser_id=browser_id)
    if person_id is not None:
        taken = taken.filter_by(person_id=person_id)
    row = tx.first(taken.where(sign_ins.c.expires_at > tx.now).returning(sign_ins))
    if row is None:
        raise NotWaiting
    return tx.vault.open(sign_ins.c.secret, row.id, row.secret, stage)


def delete_expired(tx: Tx) -> None:
    tx.execute(sign_ins.delete().where(sign_ins.c.expires_at <= tx.now))
