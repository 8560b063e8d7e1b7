"""Apply a SCIM client's changes to people and groups, and store the attributes that it sent.

Every person with an email address is a SCIM user, so that a provider finds existing people. A group
is a SCIM group once the provider has pushed it, and lists only the members that SCIM added.
"""

from collections.abc import Collection, Sequence, Set
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, Table, func, select

from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, audit, directory, provider_groups, teams
from trunkline.identity.names import CONTROLS, LONGEST_NAME, clean_email, clean_name
from trunkline.identity.tables import memberships, people, scim_groups, scim_users
from trunkline.protocol import Json
from trunkline.store import Tx, new_id

SCIM = "scim"
# For a user with no email, which SCIM allows. RFC 2606 reserves `.invalid`.
NO_ADDRESS = "no-address.invalid"
LONGEST_KEY = 500

Kind = Literal["User", "Group"]
# An indexed attribute, and the value that it must have.
Lookup = tuple[Literal["id", "name", "external_id", "email"], str]


class Taken(Problem):
    """Another person or group has this name or address."""


class Stale(Problem):
    """The resource has changed since it was read."""


class Record(NamedTuple):
    id: str
    attributes: Json  # as in SCIM, without `id`, `meta` and `members`
    created_at: float
    updated_at: float


def count(tx: Tx, kind: Kind, lookup: Lookup | None = None) -> int:
    return int(tx.scalar(select(func.count()).select_from(_query(kind, lookup).subquery())))


def find(
    tx: Tx, kind: Kind, lookup: Lookup | None, limit: int | None = None, offset: int = 0
) -> list[Record]:
    """List users or groups, oldest first, so that new ones do not shift the pages."""
    query = _query(kind, lookup).order_by("created_at", "id").limit(limit).offset(offset)
    return [_user(row) if kind == "User" else Record(*row) for row in tx.all(query)]


def get(tx: Tx, kind: Kind, record_id: str) -> Record:
    for record in find(tx, kind, ("id", record_id)):
        return record
    raise NotFound(f"There is no such {kind.lower()}.")


def members(tx: Tx, team_id: str, among: Collection[str] | None = None) -> list[str]:
    """Return the ids of the members that SCIM added, limited to `among` if it is given."""
    query = select(memberships.c.person_id).filter_by(team_id=team_id, source=SCIM)
    if among is not None:
        query = query.where(memberships.c.person_id.in_(among))
    return list(tx.scalars(query.order_by(memberships.c.person_id)))


def create_user(tx: Tx, attributes: Json) -> Record:
    """Add a member, or take over the person who already has the address."""
    tx.lock(SCIM)
    addresses = _addresses(attributes)
    person = next(filter(None, (accounts.find(tx, email) for email in addresses)), None)
    if person and tx.first(select(scim_users).filter_by(person_id=person.id)):
        raise Taken(f"{person.label} is already provisioned.")
    if person:
        audit.record(tx, "began to provision", person.label)
    else:
        email = addresses[0] if addresses else f"{new_id()}@{NO_ADDRESS}"
        person = accounts.add(tx, email, name=_name(attributes))
    return update_user(tx, person.id, {"active": True} | attributes)


def update_user(tx: Tx, person_id: str, attributes: Json, seen: Record | None = None) -> Record:
    """Update a user, applying only changed attributes so that edits made in Trunkline survive.

    SCIM reactivates only a person whom SCIM deactivated, so that a routine sync cannot undo an
    admin's deactivation.
    """
    tx.lock(SCIM)
    before, person = get(tx, "User", person_id), accounts.get(tx, person_id)
    if seen and seen != before:
        raise Stale("The user has just been changed. Try again.")
    deactivated = bool(tx.scalar(select(scim_users.c.deactivated).filter_by(person_id=person_id)))
    active = attributes.get("active")
    if active is False and person.active:
        accounts.update(tx, person_id, active=False)
        deactivated = True
    elif active and deactivated:
        accounts.update(tx, person_id, active=True)
        deactivated = False
    address = _addresses(attributes)[:1]
    # Entra mangles the `userName` of a user it deactivates. Ignore the address then, so that the
    # person keeps their email and a conflict cannot roll back the deactivation.
    if active is not False and address not in ([], _addresses(before.attributes)[:1]):
        if (holder := accounts.find(tx, address[0])) and holder.id != person_id:
            raise Taken(f"Someone else has the address {address[0]}.")
        directory.change_email(tx, person_id, address[0], from_provider=True)
    if (name := _name(attributes)) and name != _name(before.attributes):
        accounts.update(tx, person_id, name=name)
    _store(tx, scim_users, person_id, attributes["userName"], attributes, deactivated=deactivated)
    return get(tx, "User", person_id)


def delete_user(tx: Tx, person_id: str) -> None:
    accounts.delete(tx, get(tx, "User", person_id).id)


def create_group(tx: Tx, attributes: Json, member_ids: Set[str]) -> Record:
    """Add a group, or take over the one that already has the name, with its grants."""
    tx.lock(SCIM)
    name = clean_name(attributes["displayName"])
    claimed = provider_groups.claimed_as(tx, attributes.get("externalId") or name)
    team_id = claimed or provider_groups.claimed_as(tx, name) or teams.ensure(tx, "group", name)
    if count(tx, "Group", ("id", team_id)):  # another of the provider's groups has this name here
        team_id = teams.ensure(tx, "group", provider_groups.free_name(tx, name))
    _store(tx, scim_groups, team_id, name, attributes)
    _change_members(tx, team_id, member_ids, set())
    return get(tx, "Group", team_id)


def update_group(
    tx: Tx, team_id: str, attributes: Json, added: Set[str], removed: Set[str]
) -> Record:
    """Update a group. It takes the provider's name for it, unless an admin has renamed it."""
    tx.lock(SCIM)
    before, name = get(tx, "Group", team_id), clean_name(attributes["displayName"])
    _store(tx, scim_groups, team_id, name, attributes)
    follows = teams.get(tx, team_id).name == clean_name(before.attributes["displayName"])
    if follows and teams.find_id(tx, "group", name) in (None, team_id):
        teams.rename(tx, team_id, name)
    _change_members(tx, team_id, added, removed)
    return get(tx, "Group", team_id)


def delete_group(tx: Tx, team_id: str) -> None:
    """Remove the members that SCIM added, and the group too unless others remain in it."""
    tx.lock(SCIM)
    _change_members(tx, get(tx, "Group", team_id).id, set(), set(members(tx, team_id)))
    tx.execute(scim_groups.delete().filter_by(team_id=team_id))
    if not teams.get(tx, team_id).size:
        teams.delete(tx, team_id)


def _change_members(tx: Tx, team_id: str, added: Set[str], removed: Set[str]) -> None:
    """Add and remove members in bulk. Unknown ids, such as nested groups', are skipped."""
    joining, leaving = _emails(tx, added), _emails(tx, removed)
    theirs = tx.among(memberships.c.person_id, joining | leaving)
    # A membership that was added by hand is replaced with one that SCIM manages.
    tx.execute(memberships.delete().filter_by(team_id=team_id).where(theirs))
    row = {"team_id": team_id, "viewer": False, "source": SCIM}
    tx.insert(memberships, [row | {"person_id": person_id} for person_id in sorted(joining)])
    tx.touch(*map(accounts.scope, joining | leaving))
    for verb, emails in (("added", joining), ("removed", leaving)):
        if emails:
            detail = f"{verb} {len(emails)}: {', '.join(sorted(emails.values()))}"
            audit.record(tx, "changed the members of", teams.get(tx, team_id).name, detail)


def _emails(tx: Tx, person_ids: Set[str]) -> dict[str, str]:
    query = select(people.c.id, people.c.email).where(people.c.email.is_not(None))
    return dict(tx.all(query.where(tx.among(people.c.id, person_ids)))) if person_ids else {}


def _store(tx: Tx, table: Table, row_id: str, name: str, attributes: Json, **more: bool) -> None:
    (key,), external_id = table.primary_key, attributes.get("externalId")
    for text in (name, external_id or "-"):
        if not text.strip() or len(text) > LONGEST_KEY or CONTROLS.search(text):
            raise Problem(f"A name or externalId has 1 to {LONGEST_KEY} printable characters.")
    if tx.first(select(key).where(table.c.name_key == name.casefold(), key != row_id)):
        raise Taken(f"The name {name} is taken.")
    values: dict[str, Any] = {"name_key": name.casefold(), "external_id": external_id, **more}
    values |= {"attributes": attributes, "updated_at": tx.now}
    if not tx.execute(table.update().where(key == row_id).values(values)).rowcount:
        tx.insert(table, [{key.name: row_id, "created_at": tx.now, **values}])


def _query(kind: Kind, lookup: Lookup | None) -> Select[Any]:
    table = scim_users if kind == "User" else scim_groups
    query: Select[Any]
    if kind == "User":
        columns = people.c["id", "email", "name", "active", "created_at"]
        query = select(*columns, *table.c["attributes", "updated_at"]).outerjoin(table)
        query = query.where(people.c.email.is_not(None))
    else:
        query = select(table.c.team_id.label("id"), *table.c[Record._fields[1:]])
    return query if lookup is None else query.where(_matching(table, *lookup))


def _matching(table: Table, attribute: str, value: str) -> ColumnElement[bool]:
    key = people.c.id if table is scim_users else table.c.team_id
    if attribute == "id":
        return key == value
    if attribute == "email":
        return people.c.email == value.lower()
    if attribute == "external_id":
        return table.c.external_id == value
    if table is scim_groups:
        return table.c.name_key == value.casefold()
    # Two subqueries, since an OR across the join would use neither index.
    named = select(table.c.person_id).filter_by(name_key=value.casefold())
    others = people.alias()
    addressed = select(others.c.id).filter_by(email=value.lower())
    is_named = table.c.name_key.is_(None) | (table.c.name_key == value.casefold())
    return key.in_(named.union_all(addressed)) & is_named


def _user(row: Any) -> Record:
    attributes = row.attributes or {
        "userName": row.email,
        "displayName": row.name or None,
        "emails": [{"value": row.email, "type": "work", "primary": True}],
        "active": True,
    }
    state = {"active": row.active} if "active" in attributes else {}
    return Record(row.id, attributes | state, row.created_at, row.updated_at or row.created_at)


def _addresses(attributes: Json) -> list[str]:
    """Return the user's primary or work address, and then `userName` if that is an address."""
    emails: Sequence[Json] = attributes.get("emails") or ()
    best = sorted(emails, key=lambda email: (not email.get("primary"), email.get("type") != "work"))
    found = []
    for text in (*(email.get("value") for email in best[:1]), attributes["userName"]):
        with suppress(Problem):
            found.append(clean_email(text or ""))
    return found


def _name(attributes: Json) -> str:
    name = attributes.get("name") or {}
    parts = " ".join(filter(None, (name.get("givenName"), name.get("familyName"))))
    text = attributes.get("displayName") or parts or name.get("formatted") or ""
    return CONTROLS.sub(" ", text[:LONGEST_NAME])
