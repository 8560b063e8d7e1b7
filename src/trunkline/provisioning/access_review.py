"""Review access: who gains tools because an imported connector is granted whole."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import and_, or_
from typing import NamedTuple

import msgspec
from sqlalchemy import select

from trunkline.connectors import holds, registry, tables
from trunkline.connectors.holds import ALL_TOOLS, NO_TOOLS, ToolNames
from trunkline.people import Person, accounts, audit, teams
from trunkline.people.tables import teams as team_table
from trunkline.policy import Access, ToolClass
from trunkline.provisioning.tables import access_reviews
from trunkline.store import Tx

EVERYONE = "everyone"
ADMINS = "admins"

# The tools that the old setup gave, by the id of a person or group, `EVERYONE` or `ADMINS`.
Had = Mapping[str, ToolNames]


class Gain(NamedTuple):
    who: str  # a person's address, or a group that has no members yet
    tools: list[str]  # empty while the server's tools have not been read
    summary: str  # the same in words, which also covers that case


def pending(tx: Tx) -> set[str]:
    return set(tx.scalars(select(access_reviews.c.connector_id)))


def gains(tx: Tx, connector_id: str) -> list[Gain]:
    """By the grants and memberships of now."""
    had = tx.scalar(select(access_reviews.c.had).filter_by(connector_id=connector_id))
    if had is None:
        return []
    had = msgspec.convert(had, dict[str, ToolNames])
    return _gains(tx, connector_id, dict(_holders(tx, connector_id, had, accounts.where(tx))))


def begin(tx: Tx, connector_id: str, had: Had, everyone: Sequence[Person]) -> list[Gain]:
    """If anyone would gain tools, marks the connector and holds those tools off."""
    holders = dict(_holders(tx, connector_id, had, everyone))
    if found := _gains(tx, connector_id, holders):
        tx.upsert(access_reviews, connector_id=connector_id, had=msgspec.to_builtins(had))
        holds.place(tx, connector_id, reduce(and_, set(holders.values())))
    return found


def confirm(tx: Tx, connector_id: str) -> bool:
    """Ends the review, if there is one. The held tools that read come on."""
    if not tx.execute(access_reviews.delete().filter_by(connector_id=connector_id)).rowcount:
        return False
    holds.lift(tx, connector_id)
    audit.record(tx, "reviewed the access to", connector_id)
    return True


def _holders(
    tx: Tx, connector_id: str, had: Had, everyone: Sequence[Person]
) -> Iterator[tuple[str, ToolNames]]:
    """Whoever has the connector now, with the tools that they had before."""
    connector = registry.get(tx, connector_id)

    @cache
    def through(subjects: frozenset[str]) -> ToolNames:
        return reduce(or_, (had[subject] for subject in subjects), NO_TOOLS)

    for person in everyone:
        if person.email and connector.access(person) is not Access.NONE:
            theirs = {person.id, EVERYONE, *person.groups, *([ADMINS] if person.is_admin else [])}
            yield person.label, through(frozenset(s for s in theirs if s in had))
    granted = select(tables.grants.c.team_id).filter_by(connector_id=connector_id)
    for team in teams.where(tx, team_table.c.id.in_(granted)):
        if not team.size:
            before = through(frozenset({team.id, EVERYONE} & had.keys()))
            yield f"The {team.kind} {team.name} (no members yet)", before
    if not any(person.is_admin and person.active for person in everyone):
        yield "Admins (there are none yet)", had.get(ADMINS, ALL_TOOLS)


def _gains(tx: Tx, connector_id: str, holders: Mapping[str, ToolNames]) -> list[Gain]:
    rows = tx.all(select(*tables.tools.c["name", "kind"]).filter_by(connector_id=connector_id))
    usable = sorted(row.name for row in rows if row.kind != ToolClass.DESTRUCTIVE)

    @cache
    def beyond(before: ToolNames) -> tuple[list[str], str]:
        if rows:
            gained = [name for name in usable if name not in before]
            return gained, ", ".join(gained)
        named = ", ".join(sorted(before.names))
        if before.all_but:
            return [], named
        return [], f"every tool except {named}" if named else "every tool"

    found = (Gain(who, *beyond(before)) for who, before in holders.items())
    return [gain for gain in found if gain.summary]
