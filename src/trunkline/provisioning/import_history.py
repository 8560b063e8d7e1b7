"""Record what each import did, so that it can be shown again and undone."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import select

from trunkline.connections import connections, setup
from trunkline.connections.roster import connection_counts
from trunkline.errors import NotFound
from trunkline.identity import accounts, audit, teams
from trunkline.provisioning import access_review
from trunkline.provisioning.access_review import Gain
from trunkline.provisioning.roster import Roster
from trunkline.provisioning.stdio_bridge import Bridge
from trunkline.provisioning.tables import imported_connectors, imports
from trunkline.store import Database, Tx, all_tables

ERASED_AT_ONCE, GROUPS_AT_ONCE = 100, 10


class ImportState(StrEnum):
    ON = auto()
    OFF = auto()
    SKIPPED = auto()


class Outcome(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    state: ImportState
    url: str = ""  # without anything that may be a secret
    auth: str = ""
    tools: int | None = None
    access: str = ""
    note: str = ""
    gains: list[Gain] = []
    bridge: Bridge | None = None  # for a stdio entry


class Imported(NamedTuple):
    id: str | None  # None for a preview, or if nothing was imported
    source: str
    outcomes: list[Outcome]
    new_people: list[str]
    new_groups: list[str]


class PastImport(NamedTuple):
    """An earlier import that can still be undone."""

    id: str
    source: str
    created_at: float
    connectors: list[str]  # the ids of its connectors that still exist
    connections: int  # how many connections an undo would end


def record(tx: Tx, import_id: str, imported: Imported, roster: Roster) -> None:
    """Record an import before anything of it is saved, so that any part of it can be undone."""
    copied = [each.id for each in imported.outcomes if each.state is not ImportState.SKIPPED]
    added = {
        "people": [person.id for person in roster.new_people],
        "groups": [group.id for group in roster.new_teams],
    }
    # Do not store gains: they name people, who may be erased, so they are recomputed when shown. Do
    # not store bridges either, since their arguments may hold an unrecognised key.
    outcomes = [
        msgspec.structs.replace(each, gains=[], access="", bridge=None)
        for each in imported.outcomes
    ]
    row = {"id": import_id, "source": imported.source, "created_at": tx.now}
    tx.insert(imports, [row | {"added": added, "outcomes": msgspec.to_builtins(outcomes)}])
    audit.record(tx, "imported", imported.source, ", ".join(copied))


def add_connector(tx: Tx, import_id: str, connector_id: str) -> None:
    tx.insert(imported_connectors, [{"connector_id": connector_id, "import_id": import_id}])


def listed(tx: Tx) -> list[PastImport]:
    """Return the imports that have something left to undo, the latest first."""
    query = select(*imports.c["id", "source", "created_at"], imported_connectors.c.connector_id)
    query = query.select_from(imports.join(imported_connectors))
    counts, found = connection_counts(tx), dict[str, PastImport]()
    for *about, connector_id in tx.all(query.order_by(imports.c.created_at.desc())):
        past = found.get(about[0]) or PastImport._make((*about, [], 0))
        past.connectors.append(connector_id)
        held = past.connections + counts[connector_id].connections
        found[past.id] = past._replace(connections=held)
    return list(found.values())


def get(tx: Tx, import_id: str) -> PastImport:
    for past in listed(tx):
        if past.id == import_id:
            return past
    raise NotFound("That import has been undone, or its connectors have been deleted.")


def outcomes(tx: Tx, past: PastImport) -> list[Outcome]:
    """Return an import's recorded outcomes, with the gains that are still to be reviewed."""
    stored = tx.scalar(select(imports.c.outcomes).filter_by(id=past.id))
    return [
        msgspec.structs.replace(outcome, gains=access_review.gains(tx, outcome.id))
        if outcome.state is not ImportState.SKIPPED
        else outcome
        for outcome in msgspec.convert(stored, list[Outcome])
        if outcome.state is ImportState.SKIPPED or outcome.id in past.connectors
    ]


async def undo(db: Database, import_id: str) -> PastImport:
    """Undo an import that still has connectors, and return it as it was."""
    past = await db.read(get, import_id)
    await take_back(db, import_id)
    return past


async def take_back(db: Database, import_id: str) -> None:
    """Delete an import's connectors, and the people and groups it added that are not in use."""
    theirs = select(imported_connectors.c.connector_id).filter_by(import_id=import_id)

    def delete_connectors(tx: Tx, ids: Sequence[str]) -> None:
        still_theirs = theirs.where(imported_connectors.c.connector_id.in_(ids))
        for connector_id in tx.scalars(still_theirs.with_for_update()):
            setup.delete(tx, connector_id)

    if (row := await db.read(Tx.first, select(imports).filter_by(id=import_id))) is None:
        return  # another admin has undone it
    connector_ids = await db.read(Tx.scalars, theirs)
    for connector_id in connector_ids:
        await connections.end_in_batches(db, connector_id)
    await db.write_in_batches(delete_connectors, connector_ids, 1)
    await db.write_in_batches(_erase_unused_people, row.added["people"], ERASED_AT_ONCE)
    await db.write_in_batches(_delete_unused_groups, row.added["groups"], GROUPS_AT_ONCE)
    await db.write(_forget, import_id)


def _erase_unused_people(tx: Tx, ids: Sequence[str]) -> None:
    unused = accounts.by_ids(tx, _unused(tx, "people", ids)).values()
    people = accounts.summaries().c
    owners = set(tx.scalars(select(people.owner_id).where(people.owner_id.in_(ids))))
    untouched = {p.id for p in unused if p.email and p.active and not (p.is_admin or p.name)}
    accounts.erase(tx, *(untouched - owners))


def _delete_unused_groups(tx: Tx, ids: Sequence[str]) -> None:
    for group in teams.by_ids(tx, _unused(tx, "teams", ids)):
        teams.delete(tx, group.id)


def _forget(tx: Tx, import_id: str) -> None:
    deleted = imports.delete().filter_by(id=import_id).returning(imports.c.source)
    for source in tx.scalars(deleted):
        audit.record(tx, "undid the import of", source)


def _unused(tx: Tx, table_name: str, ids: Sequence[str]) -> set[str]:
    """Return those ids that no other row refers to, such as a token, a membership or a grant."""
    keys = (key for table in all_tables() for key in table.foreign_keys)
    columns = (key.parent for key in keys if key.column.table.name == table_name)
    used = (tx.scalars(select(column).where(column.in_(ids)).distinct()) for column in columns)
    return set(ids).difference(*used)
