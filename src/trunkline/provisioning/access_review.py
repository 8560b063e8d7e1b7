"""Have an admin review who gains tools when an imported connector is granted.

Other products grant single tools, while Trunkline grants whole connectors, so an import can widen a
person's access. Such tools stay off until an admin has seen who gains them and agreed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, reduce
from operator import and_, or_
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from sqlalchemy import select

from trunkline.connectors import grants, tool_rules
from trunkline.connectors.tool_rules import ALL_TOOLS, NO_TOOLS, ToolNames
from trunkline.identity import Role, accounts, audit, teams
from trunkline.policy import ToolClass
from trunkline.provisioning.tables import access_reviews
from trunkline.store import Tx

if TYPE_CHECKING:  # a runtime import would load the YAML parser in `trunkline connectors`
    from trunkline.provisioning.roster import Roster

EVERYONE = "everyone"
ADMINS = "admins"

# The tools that the old setup gave, by the id of a person or group, `EVERYONE` or `ADMINS`.
Had = Mapping[str, ToolNames]


class Gain(NamedTuple):
    who: str  # a person's address, or a group that has no members yet
    tools: list[str]  # empty while the server's tools have not been read
    summary: str  # the tools in words, set even if `tools` is empty


class Review(NamedTuple):
    gains: list[Gain]
    had: Had
    free: ToolNames  # the tools that every grantee already had, which need no review


def pending(tx: Tx) -> set[str]:
    """Return the ids of the connectors whose review is open."""
    return set(tx.scalars(select(access_reviews.c.connector_id)))


def gains(tx: Tx, connector_id: str) -> list[Gain]:
    """Return who would gain which tools, under the current grants and memberships."""
    had = tx.scalar(select(access_reviews.c.had).filter_by(connector_id=connector_id))
    if had is None:
        return []
    had = msgspec.convert(had, dict[str, ToolNames])
    holders = dict(_holders(tx, grants.read(tx, connector_id), had))
    if grants.is_granted_by_an_app(tx, connector_id):
        holders["People whom an app has granted it"] = NO_TOOLS
    return _gains(tool_rules.classes_by_name(tx, connector_id), holders)


def plan(
    tx: Tx, granted: grants.Grants, had: Had, classes: Mapping[str, str], roster: "Roster"
) -> Review | None:
    """Return the review that a new connector needs, if anyone would gain tools. This only reads.

    `classes` maps each tool's name to its class. `roster` holds the people and teams that the
    import will add.
    """
    if all(tools == ALL_TOOLS for tools in had.values()):
        return None
    holders = dict(_holders(tx, granted, had, roster.new_people, roster.new_teams))
    if found := _gains(classes, holders):
        return Review(found, had, reduce(and_, set(holders.values())))
    return None


def begin(tx: Tx, connector_id: str, had: Had, free: ToolNames = NO_TOOLS) -> None:
    """Open a review, and keep every tool off except those in `free`."""
    tx.upsert(access_reviews, connector_id=connector_id, had=msgspec.to_builtins(had))
    tool_rules.place_hold(tx, connector_id, free)


def digest(found: Iterable[Gain]) -> str:
    """Hash a list of gains, so that a submitted form can identify the list that the admin saw."""
    return hashlib.sha256(msgspec.json.encode(sorted(found))).hexdigest()[:32]


def save_access(
    tx: Tx, connector_id: str, change: Callable[[grants.Grants], grants.Grants], seen: str | None
) -> bool:
    """Change the grants, and end any review unless there are now gains that were not shown.

    `seen` is the `digest` of the gains that were shown. Return whether a review is still open.
    """
    tx.lock("grants")
    shown = gains(tx, connector_id)
    if seen not in (None, digest(shown)):
        shown = []
    grants.edit(tx, connector_id, change)
    agreed = {(gain.who, gain.summary) for gain in shown}
    if any((gain.who, gain.summary) not in agreed for gain in gains(tx, connector_id)):
        return True
    confirm(tx, connector_id)
    return False


def confirm(tx: Tx, connector_id: str) -> bool:
    """End any review, and turn on the held read-only tools, unless an admin turned them off."""
    if not tx.execute(access_reviews.delete().filter_by(connector_id=connector_id)).rowcount:
        return False
    tool_rules.lift_hold(tx, connector_id)
    audit.record(tx, "reviewed the access to", connector_id)
    return True


def _holders(
    tx: Tx,
    granted: grants.Grants,
    had: Had,
    new_people: Iterable[accounts.NewPerson] = (),
    new_teams: Iterable[teams.NewTeam] = (),
) -> Iterator[tuple[str, ToolNames]]:
    """Yield everyone whom the grants cover, with the tools that they had before."""
    relevant = granted.teams | (had.keys() & teams.all_ids(tx))
    person_ids, teams_of = set(granted.people), defaultdict(list)
    for team_id, person_id in teams.memberships_in(tx, relevant):
        teams_of[person_id].append(team_id)
        if team_id in granted.teams:
            person_ids.add(person_id)

    @cache
    def joined(*sets: ToolNames) -> ToolNames:
        return reduce(or_, sets, NO_TOOLS)

    def through(*subjects: str) -> ToolNames:
        return joined(*(had[subject] for subject in subjects if subject in had))

    rows = accounts.active_roles(tx, None if granted.everyone else person_ids)
    rows += [(p.id, p.email, p.role) for p in new_people if granted.everyone or p.id in person_ids]
    for person_id, email, role in sorted(rows, key=lambda row: row[1]):
        as_admin = (ADMINS,) if role == Role.ADMIN else ()
        yield email, through(EVERYONE, *as_admin, person_id, *teams_of.get(person_id, ()))
    empty = [(t.kind, t.name, t.id) for t in teams.by_ids(tx, granted.teams) if not t.size]
    empty += [(t.kind, t.name, t.id) for t in new_teams if t.id in granted.teams]
    for kind, name, team_id in sorted(empty):
        yield f"The {kind} {name} (no members yet)", through(EVERYONE, team_id)
    if not any(role == Role.ADMIN for *_, role in rows):
        yield "Admins (there are none yet)", through(EVERYONE, ADMINS)


def _gains(classes: Mapping[str, str], holders: Mapping[str, ToolNames]) -> list[Gain]:
    usable = sorted(name for name, kind in classes.items() if kind != ToolClass.DESTRUCTIVE)

    @cache
    def beyond(before: ToolNames) -> tuple[list[str], str]:
        if classes:
            gained = [name for name in usable if name not in before]
            return gained, ", ".join(gained)
        named = ", ".join(sorted(before.names))
        if before.all_but:
            return [], named
        return [], f"every tool except {named}" if named else "every tool"

    return [Gain(who, *gained) for who, before in holders.items() if (gained := beyond(before))[1]]
