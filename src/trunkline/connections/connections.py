"""Store and query connections, each of which is one account at one connector.

This includes the rules for who may connect and under which label, and the scopes of a connection.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from msgspec import Struct, convert
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, func, select

from trunkline import settings
from trunkline.connections.oauth import Client, Grant, clients, profile_of, revocation
from trunkline.connections.oauth.errors import REFRESH_FAILS, SIGN_IN_FAILS
from trunkline.connections.tables import connections, slots
from trunkline.connectors import AuthKind, Connector, Credential, connectors, listings
from trunkline.egress.urls import keys_in
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import accounts, audit
from trunkline.identity.names import clean_name
from trunkline.store import Database, Tx, as_struct, in_chunks, jobs, matching
from trunkline.vault import Vault

C = TypeVar("C", bound=Credential)

DEFAULT_LABEL = "default"

# Jobs. The payload of each has connector_id, connection_id and person_id.
ENDED = "connection.ended"
BROKEN = "connection.needs_reconnecting"
# A job that deletes the connections which an edit to their connector made unusable.
OUTDATED = "connection.outdated"

# Hooks that higher packages register, to run just before connections are deleted. Each gets their
# ids, and whether new connections replace them.
WHEN_ENDING: list[Callable[[Tx, Sequence[str], bool], None]] = []

MOST_ACCOUNTS = 20
ENDED_AT_ONCE = 50

LONGEST_DEMANDS = 2000  # characters: they all go into the address of the consent page

_OLDEST_FIRST = select(connections).order_by("created_at", "id")


class NeedsReconnecting(Problem):
    """The request did not run, and cannot until the person connects the account again."""

    def __init__(self, message: str = "This account needs you to sign in again.") -> None:
        super().__init__(message)


class AccountState(StrEnum):
    WORKING = auto()
    NEEDS_RECONNECTING = auto()


class Connection(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    slot_id: str
    connector_id: str
    person_id: str | None
    label: str
    account: str | None
    state: AccountState
    secret: bytes
    listing: str | None
    tools_read_at: float
    created_at: float
    last_used_at: float | None
    scopes: tuple[str, ...] = ()
    demanded: tuple[str, ...] = ()
    renewing_until: float | None = None  # when the lease on token refresh ends; a stored name
    is_default: bool = False  # among its person's accounts at this connector

    def open(self, vault: Vault, shape: type[C]) -> C:
        return vault.open(connections.c.secret, self.id, self.secret, shape)

    @property
    def name(self) -> str:
        """The account's name as approval requests show it."""
        if self.account and self.label not in (DEFAULT_LABEL, self.account):
            return f"{self.label} ({self.account})"
        return self.account or self.label

    @property
    def scope(self) -> str:
        """The cache scope that a change to this connection invalidates."""
        return accounts.scope(self.person_id) if self.person_id else connectors.SCOPE


class _AnyCredential(Credential, frozen=True):
    """Decodes both a pasted token and an OAuth `Grant`."""

    client: Client | None = None


class Outdated(Struct, frozen=True):
    """Connections awaiting deletion, with their connector and client as before the edit."""

    ids: list[str]
    connector: Connector
    client: Client | None


class Slot(NamedTuple):
    """Where a new connection will go: its connector, its holder and its label."""

    connector: Connector
    holder_id: str | None  # None for the sign-in that everyone shares
    label: str = DEFAULT_LABEL
    demanded: tuple[str, ...] = ()  # the scopes that the server has asked this account for
    replaces: Connection | None = None


def where(
    tx: Tx,
    *conditions: ColumnElement[bool],
    limit: int | None = None,
    offset: int | None = None,
    locked: bool = False,
    **equal: Any,
) -> list[Connection]:
    query = _OLDEST_FIRST.with_for_update() if locked else _OLDEST_FIRST
    if limit is not None or offset is not None:
        query = query.limit(limit).offset(offset)
    return [as_struct(row, Connection) for row in matching(tx, query, *conditions, **equal).all()]


def get(tx: Tx, connection_id: str) -> Connection:
    for connection in where(tx, id=connection_id):
        return connection
    raise NotFound("There is no such connection.")


def of_person(tx: Tx, person_id: str | None) -> dict[str, list[Connection]]:
    """Return a person's connections by connector id, oldest first. None means the shared ones."""
    found: dict[str, list[Connection]] = {}
    for connection in where(tx, person_id=person_id):
        found.setdefault(connection.connector_id, []).append(connection)
    return found


def prevent_deletion(tx: Tx, connection_id: str) -> bool:
    """Keep a connection from being deleted until `tx` ends. Returns False if it is already gone."""
    row = select(connections.c.id).filter_by(id=connection_id)
    return tx.first(row.with_for_update(read=True, key_share=True)) is not None


def slot_for(
    tx: Tx, person_id: str, connector_id: str, label: str = "", connection_id: str | None = None
) -> Slot:
    """Choose the slot for a new connection. By default, it replaces a person's only account."""
    connector = connectable(tx, person_id, connector_id)
    holder_id = person_id if connector.auth.per_person else None
    held = of_person(tx, holder_id).get(connector.id, [])
    if label:
        label = clean_label(label)
    else:
        named = [connection for connection in held if connection.id == connection_id]
        if connection_id and not named and len(held) > 1:
            raise Problem(
                "That account has since been connected again, or disconnected. Settings › "
                "Connections shows how your accounts stand."
            )
        meant = named or held
        label = meant[0].label if len(meant) == 1 else DEFAULT_LABEL
    replaced = replaced_by(held, label)
    return Slot(connector, holder_id, label, replaced.demanded if replaced else (), replaced)


def connectable(tx: Tx, person_id: str, connector_id: str) -> Connector:
    """Return the connector if this person may connect an account to it now, or raise why not."""
    connector, person = connectors.find(tx, connector_id), accounts.get(tx, person_id)
    if connector is None or not connector.granted_to(person):
        raise NotFound("There is no such connector, or you do not have access to it.")
    if not (connector.enabled and settings.read(tx).connectors_enabled):
        raise Problem(f"{connector.name} is off. An admin can turn it on.")
    if not connector.auth.uses_connections:
        raise Problem(f"{connector.name} needs no sign-in. It is ready to use.")
    if not (connector.auth.per_person or connector.managed_by(person)):
        raise Forbidden(f"An admin signs in to {connector.name} for everyone.")
    return connector


def replaced_by(held: Sequence[Connection], label: str) -> Connection | None:
    """Return the account that a new one with this label replaces. Raise at the account limit."""
    same = labelled(held, label)
    if same is None and len(held) >= MOST_ACCOUNTS:
        raise Problem(f"You can connect up to {MOST_ACCOUNTS} accounts. Disconnect one first.")
    return same


def connect_path(
    connector_id: str, person_id: str | None, connection_id: str | None = None, label: str = ""
) -> str:
    """Return the path of the Connect page. It is no secret: only its person can use it."""
    query = {"for": person_id, "connection": connection_id, "label": label}
    return f"/connect/{connector_id}?{urlencode({k: v for k, v in query.items() if v})}"


def personal_credential_urls(tx: Tx) -> set[str]:
    """Return every URL or origin that receives a personal, rather than shared, credential."""
    urls = {
        connector.origin
        for connector in connectors.by_id(tx).values()
        if connector.owner_id and (connector.secret or keys_in(connector.url))
    }
    for connection in where(tx, connections.c.person_id.is_not(None)):
        credential = connection.open(tx.vault, _AnyCredential)
        urls.add(credential.origin)
        if server := credential.client and credential.client.server:
            urls.update(filter(None, (server.token_endpoint, server.revocation_endpoint)))
    return urls


def clean_label(text: str) -> str:
    """Return a typed label as it is stored. Refuses one with no visible character."""
    label = clean_name(text, field="label", required=False)
    if not _comparable(label):
        raise Problem("Enter a label that tells this account from your others.", field="label")
    return label


def labelled(held: Iterable[Connection], label: str) -> Connection | None:
    """Find the account whose label reads the same, preferring one that is spelled the same."""
    wanted = _comparable(label)
    alike = [connection for connection in held if _comparable(connection.label) == wanted]
    return min(alike, key=lambda connection: connection.label != label, default=None)


def same_label(one: str, other: str) -> bool:
    return _comparable(one) == _comparable(other)


def default_among(held: Sequence[Connection]) -> Connection | None:
    """Return the account for a call that names none: the only one, or the chosen one."""
    return held[0] if len(held) == 1 else next((each for each in held if each.is_default), None)


def duplicate_of(held: Iterable[Connection], connection: Connection) -> Connection | None:
    """Return an earlier connection to the same account at the provider, where that is known."""
    name = (connection.account or "").casefold()
    first = next((each for each in held if name and (each.account or "").casefold() == name), None)
    return first if first and first.id != connection.id else None


def choose_default(tx: Tx, person_id: str, connection_id: str) -> Connection:
    """Make an account the default.

    Any other account labelled `default` is relabelled, or assistants would mistake it for the
    default.
    """
    chosen = _own(tx, person_id, connection_id)
    connectors.lock(tx, chosen.connector_id)
    held = of_person(tx, person_id).get(chosen.connector_id, [])
    for each in held:
        label = each.label
        if each.id != chosen.id and same_label(label, DEFAULT_LABEL):
            names = (each.account, "First", *(f"First {n}" for n in range(2, MOST_ACCOUNTS + 2)))
            label = next(name for name in names if name and not labelled(held, name))
        update(tx, each, is_default=each.id == chosen.id, label=label)
    return chosen


def rename(tx: Tx, person_id: str, connection_id: str, label: str) -> None:
    connection = _own(tx, person_id, connection_id)
    label = clean_label(label)
    connectors.lock(tx, connection.connector_id)
    same = labelled(of_person(tx, person_id).get(connection.connector_id, []), label)
    if same and same.id != connection_id:
        raise Problem(f"Another of your accounts is labelled {label}.", field="label")
    update(tx, connection, label=label)


def seal(tx: Tx, connection_id: str, credential: Credential) -> bytes:
    return tx.vault.seal(connections.c.secret, connection_id, credential)


def update(tx: Tx, /, connection: Connection, **values: Any) -> None:
    tx.execute(connections.update().filter_by(id=connection.id).values(values))
    tx.touch(connection.scope)


def mark_broken(tx: Tx, connection: Connection) -> None:
    """Set a connection to Needs reconnecting, unless its credential has been replaced since."""
    same = connections.update().filter_by(id=connection.id, secret=connection.secret)
    working = same.filter_by(state=AccountState.WORKING)
    if tx.execute(working.values(state=AccountState.NEEDS_RECONNECTING)).rowcount:
        tx.touch(connection.scope)
        jobs.enqueue(tx, BROKEN, _job_payload(connection))
        if connection.person_id is None:
            why = "The sign-in that everyone shares has ended. Connect it again."
            connectors.flag(tx, connection.connector_id, SIGN_IN_FAILS + why)


def clear_attention(tx: Tx, connector_id: str) -> None:
    """Clear a connector's warning about failing sign-ins, once the provider has issued tokens."""
    connector = connectors.find(tx, connector_id)
    if connector and (connector.attention or "").startswith((SIGN_IN_FAILS, REFRESH_FAILS)):
        connectors.flag(tx, connector_id, None)


def mark_used(tx: Tx, connection_ids: Collection[str]) -> None:
    used = connections.update().where(connections.c.id.in_(connection_ids))
    tx.execute(used.values(last_used_at=tx.now))


def scopes_to_request(connector: Connector) -> tuple[str, ...] | None:
    """Return the scopes to request for a new connection. None leaves them to the server."""
    return profile_of(connector).scopes


def needs_more_scopes(connector: Connector, connection: Connection) -> bool:
    """Tell whether connecting again would request scopes that this connection did not."""
    if connector.auth.kind is not AuthKind.OAUTH:
        return False
    return not {*(scopes_to_request(connector) or ()), *connection.demanded} <= set(
        connection.scopes
    )


def widen_scopes(asked: tuple[str, ...], demand: str) -> tuple[str, ...] | None:
    """Return `asked` plus the demanded scopes, or None if asking again could not help."""
    wider = tuple(dict.fromkeys((*asked, *demand.split())))
    added = " ".join(wider[len(set(asked)) :])
    return wider if added and added.isprintable() and len(added) <= LONGEST_DEMANDS else None


def record_scope_demand(tx: Tx, connection: Connection, wider: tuple[str, ...]) -> None:
    """Remember scopes for the next sign-in. The connection keeps working with those it has."""
    for now in where(tx, id=connection.id, locked=True):
        demanded = widen_scopes(now.demanded, " ".join(wider))
        if demanded and len(" ".join(demanded)) <= 2 * LONGEST_DEMANDS:
            update(tx, now, demanded=demanded)


def disconnect(tx: Tx, person_id: str, connection_id: str) -> None:
    if not end(tx, id=connection_id, person_id=person_id):
        raise NotFound("There is no such connection.")


def revoke(tx: Tx, connector_id: str, connection_id: str) -> bool:
    """End one connection for an admin, and return whether there was such a one."""
    if count := end(tx, id=connection_id, connector_id=connector_id):
        audit.record(tx, "revoked connections to", connector_id, str(count))
    return count > 0


async def revoke_all(db: Database, connector_id: str) -> int:
    """End all of a connector's connections for an admin, and return how many."""
    ended = await end_in_batches(db, connector_id)

    def finish(tx: Tx) -> int:
        if count := ended + end(tx, connector_id=connector_id):  # any that were made meanwhile
            audit.record(tx, "revoked connections to", connector_id, str(count))
        return count

    return await db.write(finish)


async def end_in_batches(db: Database, connector_id: str) -> int:
    """End a connector's present connections in short transactions, and return how many."""
    theirs = select(connections.c.id).filter_by(connector_id=connector_id)
    ids = await db.read(Tx.scalars, theirs)
    counts = await db.write_in_batches(
        lambda tx, batch: len(_delete(tx, connections.c.id.in_(batch))), ids, ENDED_AT_ONCE
    )
    if ids:
        await db.write(_retire_under_lock, connector_id)
    return sum(counts)


def outdate_all(tx: Tx, before: Connector) -> None:
    """End the connections of a connector whose authentication settings are changing.

    Deleting many at once would hold the write lock too long. So a large set is only flagged as
    needing reconnection, which keeps the edit atomic. A job then deletes them and revokes their
    tokens.
    """
    theirs = connections.c.connector_id == before.id
    if tx.scalar(select(func.count()).where(theirs)) <= ENDED_AT_ONCE:
        end(tx, theirs)
        return
    unusable = connections.update().where(theirs).values(state=AccountState.NEEDS_RECONNECTING)
    rows = tx.all(unusable.returning(*connections.c["id", "person_id"]))
    tx.touch(*(accounts.scope(person_id) for _, person_id in rows if person_id))
    bare = replace(before, subjects=frozenset(), capabilities={})
    left = Outdated([row_id for row_id, _ in rows], bare, clients.of(tx, before))
    for ids in in_chunks(left.ids):
        for hook in WHEN_ENDING:
            hook(tx, ids, False)
    jobs.enqueue(tx, OUTDATED, {"connector_id": before.id}, secret=left)


async def end_outdated(db: Database, job: jobs.Job) -> None:
    """Delete the connections that `outdate_all` queued.

    An account that was reconnected meanwhile has a new connection id, and so is kept.
    """
    left = convert(job.secret, Outdated)
    await db.write_in_batches(
        lambda tx, ids: _delete(tx, connections.c.id.in_(ids), was=left), left.ids, ENDED_AT_ONCE
    )
    with suppress(NotFound):
        await db.write(_retire_under_lock, left.connector.id)


def _retire_under_lock(tx: Tx, connector_id: str) -> None:
    connectors.lock(tx, connector_id)
    retire_listings(tx, connector_id)


def end(tx: Tx, *conditions: ColumnElement[bool], is_replaced: bool = False, **equal: Any) -> int:
    """Delete connections and queue the revocation of their tokens. Returns how many there were."""
    ended = _delete(tx, *conditions, is_replaced=is_replaced, **equal)
    for connector_id in {connection.connector_id for connection in ended}:
        retire_listings(tx, connector_id)
    return len(ended)


def _delete(
    tx: Tx,
    *conditions: ColumnElement[bool],
    is_replaced: bool = False,
    was: Outdated | None = None,
    **equal: Any,
) -> list[Connection]:
    affected = select(connections.c.connector_id).filter_by(**equal).where(*conditions)
    for connector_id in sorted(tx.scalars(affected.distinct())):
        connectors.lock(tx, connector_id)
    ending = tx.scalars(select(connections.c.id).filter_by(**equal).where(*conditions))
    for hook in WHEN_ENDING:
        for ids in in_chunks(ending):
            hook(tx, ids, is_replaced)
    rows = tx.all(connections.delete().filter_by(**equal).where(*conditions).returning(connections))
    by_id = {key: connectors.get(tx, key) for key in {row.connector_id for row in rows}}
    ended = [as_struct(row, Connection) for row in rows]
    for connection in ended:
        connector = was.connector if was else by_id[connection.connector_id]
        if grant := _grant_of(tx, connector, connection):
            if was and was.client and was.client.is_same(grant.client):
                grant = replace(grant, client=was.client)  # an admin may have corrected its secret
            revoke_at_provider(tx, connector, connection, grant)
            revocation.release(tx, connection.id)
        tx.touch(connection.scope)
    has_successor = select(connections).where(connections.c.slot_id == slots.c.id).exists()
    for slot_ids in in_chunks(connection.slot_id for connection in ended):
        tx.execute(slots.delete().where(slots.c.id.in_(slot_ids), ~has_successor))
    jobs.enqueue_all(tx, ENDED, [{"payload": _job_payload(connection)} for connection in ended])
    return ended


def _grant_of(tx: Tx, connector: Connector, connection: Connection) -> Grant | None:
    """Return a connection's OAuth grant, if it has one.

    A connection that needs reconnecting may predate a change to the connector's auth kind, so its
    stored credential is inspected instead.
    """
    if connection.state is AccountState.WORKING:
        is_oauth = connector.auth.kind is AuthKind.OAUTH
    else:
        is_oauth = connection.open(tx.vault, _AnyCredential).client is not None
    return connection.open(tx.vault, Grant) if is_oauth else None


def end_for_people(tx: Tx, person_ids: Select[Any]) -> None:
    end(tx, connections.c.person_id.in_(person_ids))


def end_for_person(tx: Tx, person_id: str) -> None:
    end(tx, connections.c.person_id == person_id)


def revoke_at_provider(tx: Tx, connector: Connector, gone: Connection, grant: Grant) -> None:
    ended = revocation.Ended(connector, gone.person_id, gone.label, gone.account, grant)
    revocation.queue(tx, ended)


def retire_listings(tx: Tx, connector_id: str) -> None:
    """Retire the tool lists that neither the connector nor any of its connections uses."""
    held = tx.scalars(select(connections.c.listing).filter_by(connector_id=connector_id).distinct())
    in_use = {*held, connectors.get(tx, connector_id).listing}
    listings.keep_only(tx, connector_id, [digest for digest in in_use if digest])


def _own(tx: Tx, person_id: str, connection_id: str) -> Connection:
    connection = get(tx, connection_id)
    if connection.person_id != person_id:
        raise NotFound("There is no such connection.")
    return connection


def _comparable(label: str) -> str:
    """Normalize a label for comparison, ignoring case, spacing and invisible characters."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return " ".join("".join(c for c in folded if unicodedata.category(c) != "Cf").split())


def _job_payload(connection: Connection) -> dict[str, Any]:
    return {
        "connector_id": connection.connector_id,
        "connection_id": connection.id,
        "person_id": connection.person_id,
    }
