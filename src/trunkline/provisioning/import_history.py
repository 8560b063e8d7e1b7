"""Record what each import did, so that it can be shown again and undone."""

from enum import StrEnum, auto
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import select

from trunkline.connections import setup
from trunkline.connections.roster import connection_counts
from trunkline.errors import NotFound
from trunkline.identity import accounts, audit, teams
from trunkline.provisioning import access_review
from trunkline.provisioning.access_review import Gain
from trunkline.provisioning.setup_file import Roster
from trunkline.provisioning.stdio_bridge import Bridge
from trunkline.provisioning.tables import imported_connectors, imports
from trunkline.store import Tx, metadata, new_id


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
    id: str | None  # None for a preview, and where nothing was copied
    source: str
    outcomes: list[Outcome]
    new_people: list[str]
    new_groups: list[str]


class Past(NamedTuple):
    """An earlier import that can still be undone."""

    id: str
    source: str
    created_at: float
    connectors: list[str]  # those that are still here
    connections: int  # that an undo would end


def record(tx: Tx, imported: Imported, roster: Roster) -> Imported:
    copied = [each.id for each in imported.outcomes if each.state is not ImportState.SKIPPED]
    if not copied:
        return imported
    import_id = new_id()
    added = {
        "people": [roster.person_id(email) for email in imported.new_people],
        "groups": [roster.team_id("group", name) for name in imported.new_groups],
    }
    # Gains name people, whose data can be erased, so they are worked out again when shown.
    # A bridge's arguments may hold a key that was not recognised, so they are not kept.
    outcomes = [
        msgspec.structs.replace(each, gains=[], access="", bridge=None)
        for each in imported.outcomes
    ]
    row = {"id": import_id, "source": imported.source, "created_at": tx.now}
    tx.insert(imports, [row | {"added": added, "outcomes": msgspec.to_builtins(outcomes)}])
    tx.insert(
        imported_connectors, [{"connector_id": id_, "import_id": import_id} for id_ in copied]
    )
    audit.record(tx, "imported", imported.source, ", ".join(copied))
    return imported._replace(id=import_id)


def listed(tx: Tx) -> list[Past]:
    """Return the imports that have something left to undo, the latest first."""
    query = select(*imports.c["id", "source", "created_at"], imported_connectors.c.connector_id)
    query = query.select_from(imports.join(imported_connectors))
    counts, found = connection_counts(tx), dict[str, Past]()
    for *about, connector_id in tx.all(query.order_by(imports.c.created_at.desc())):
        past = found.get(about[0]) or Past._make((*about, [], 0))
        past.connectors.append(connector_id)
        held = past.connections + counts[connector_id].connections
        found[past.id] = past._replace(connections=held)
    return list(found.values())


def get(tx: Tx, import_id: str) -> Past:
    for past in listed(tx):
        if past.id == import_id:
            return past
    raise NotFound("That import has been undone, or its connectors have been deleted.")


def outcomes(tx: Tx, past: Past) -> list[Outcome]:
    """Return an import's recorded outcomes, with the gains that are still to be reviewed."""
    stored = tx.scalar(select(imports.c.outcomes).filter_by(id=past.id))
    return [
        msgspec.structs.replace(outcome, gains=access_review.gains(tx, outcome.id))
        if outcome.state is not ImportState.SKIPPED
        else outcome
        for outcome in msgspec.convert(stored, list[Outcome])
        if outcome.state is ImportState.SKIPPED or outcome.id in past.connectors
    ]


def undo(tx: Tx, import_id: str) -> Past:
    """Delete an import's connectors, and the people and groups it added that are not in use."""
    past = get(tx, import_id)
    added = tx.scalar(imports.delete().filter_by(id=import_id).returning(imports.c.added))
    if added is None:
        return get(tx, import_id)  # another admin undid it first, so this raises
    for connector_id in past.connectors:
        setup.delete(tx, connector_id)
    unused = set(added["people"]) - _used(tx, "people")
    for person in accounts.with_email(tx) if unused else ():
        if person.id in unused and person.active and not (person.is_admin or person.name):
            accounts.erase(tx, person.id)
    for team_id in teams.all_ids(tx).intersection(added["groups"]) - _used(tx, "teams"):
        teams.delete(tx, team_id)
    audit.record(tx, "undid the import of", past.source)
    return past


def _used(tx: Tx, table_name: str) -> set[str]:
    """Return the ids that any other row refers to, such as a token, a membership or a grant."""
    keys = (key for table in metadata.tables.values() for key in table.foreign_keys)
    columns = (key.parent for key in keys if key.column.table.name == table_name)
    return {value for column in columns for value in tx.scalars(select(column).distinct())}
