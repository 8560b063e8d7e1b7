"""Add, find, change and remove people."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence, Set
from enum import StrEnum, auto
from functools import cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Struct
from sqlalchemy import ColumnElement, Select, Subquery, func, select, union
from sqlalchemy.exc import IntegrityError

from trunkline.errors import NotFound, Problem
from trunkline.identity import audit
from trunkline.identity.names import EMAIL, clean_email, clean_name
from trunkline.identity.tables import (
    api_keys,
    browser_sessions,
    chat_codes,
    chat_links,
    consents,
    identities,
    memberships,
    people,
    provider_tokens,
    scim_users,
    sign_in_links,
    sign_ins,
    teams,
    tokens,
)
from trunkline.store import Cache, Tx, in_chunks, jobs, matching, new_id
from trunkline.store.schema import IDS_AT_ONCE
from trunkline.wording import counted

DELETING = "person.deleting"
# Hooks that higher packages register, to run in the transaction that ends someone's access. Each
# gets people's ids, and the `Caller.context` whose tokens ended, or None for all of theirs.
WHEN_ACCESS_ENDS: list[Callable[[Tx, Collection[str], str | None], None]] = []


class Role(StrEnum):
    ADMIN = auto()
    MEMBER = auto()


class PrincipalKind(StrEnum):
    """What sort of principal a `Person` is. Ask `Person`'s properties what each may do."""

    COMPANY = auto()  # someone at the company, who signs in to Trunkline
    APP = auto()  # a user of a host product, for whom the app's key acts
    SERVICE = auto()  # an unattended agent, whose owner decides for it


ADMINS = (people.c.role == Role.ADMIN) & people.c.active
_MEMBERSHIPS = select(memberships, teams.c.kind).join(teams)
_NO_TEAMS: frozenset[str] = frozenset()  # one shared instance, to save memory


class Person(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    kind: PrincipalKind
    email: str | None
    name: str
    role: Role
    active: bool
    app_id: str | None
    external_id: str | None
    groups: frozenset[str]
    editor_of: frozenset[str]
    viewer_of: frozenset[str]
    time_zone: str | None = None
    provided_groups: frozenset[str] = frozenset()  # the `groups` that the sign-in provider assigned
    paused: bool = False  # until they sign in through the provider again
    pauses_at: float | None = None
    owner_id: str | None = None  # set for a service account

    @property
    def has_access(self) -> bool:
        """Tell whether the person's tokens, keys, linked chat accounts and tasks work now."""
        return self.active and not self.paused

    @property
    def zone(self) -> ZoneInfo:
        """Return the person's time zone, which is UTC until theirs is known."""
        return ZoneInfo(self.time_zone or "UTC")

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    @property
    def decider_id(self) -> str:
        """Return the id of the person who decides this principal's approval requests."""
        return self.owner_id or self.id

    @property
    def can_sign_in(self) -> bool:
        """Tell whether this kind of principal uses Trunkline's pages, and so can follow a link."""
        return self.kind is PrincipalKind.COMPANY

    @property
    def can_answer_in_client(self) -> bool:
        """Tell whether an elicitation may be answered through this person's token.

        An app's people answer through the app's key, never through a token that its model holds.
        """
        return self.kind is PrincipalKind.COMPANY

    @property
    def is_audited(self) -> bool:
        """Tell whether changes to this person are logged. A host's syncs would flood the log."""
        return self.kind is not PrincipalKind.APP

    @property
    def workspaces(self) -> frozenset[str]:
        return self.editor_of | self.viewer_of

    @property
    def label(self) -> str:
        return self.email or self.name or self.external_id or self.id


class NewPerson(NamedTuple):
    id: str
    email: str
    name: str
    role: Role
    active: bool
    detail: str


_ACTIONS: dict[tuple[str, object], str] = {
    ("active", False): "deactivated",
    ("active", True): "reactivated",
    ("role", Role.ADMIN): "made an admin of",
    ("role", Role.MEMBER): "made a member of",
}


def scope(person_id: str) -> str:
    """Return the cache scope for everything that belongs to one person."""
    return "person:" + person_id


def cached(cache: Cache, person_id: str) -> Awaitable[Person]:
    return cache.get(scope(person_id), get, person_id)


def get(tx: Tx, person_id: str) -> Person:
    if person := _one(tx, id=person_id):
        return person
    raise NotFound("There is no such person.")


def find(tx: Tx, email: str) -> Person | None:
    return _one(tx, email=clean_email(email))


def _one(tx: Tx, **equal: str) -> Person | None:
    row = matching(tx, people, **equal).first()
    return _person(row, matching(tx, _MEMBERSHIPS, person_id=row.id).all()) if row else None


def by_email(tx: Tx, email: str) -> Person:
    """Find a person by address, or a service account by its id."""
    for account in where(tx, is_service_account(email)):
        return account
    if person := find(tx, email):
        return person
    raise NotFound(
        f"Nobody here has the address {clean_email(email)}. Invite them, or add them under "
        "`people` in a setup file.",
        field="email",
    )


def by_email_or_id(tx: Tx, text: str) -> Person:
    """Find a person by address or id. An app's people have no address, so links use the id."""
    for person in where(
        tx, (people.c.email == text.lower()) | (people.c.id == text) | is_service_account(text)
    ):
        return person
    advice = "Check its spelling." if EMAIL.fullmatch(text) else "Enter a whole address."
    raise Problem(f"Nobody here has the address {text[:100]}. {advice}")


def by_ids(tx: Tx, person_ids: Collection[str | None]) -> dict[str, Person]:
    return {person.id: person for person in where(tx, people.c.id.in_(person_ids))}


def owned_by(tx: Tx, person_id: str) -> list[str]:
    """Return the ids of the service accounts that a person owns."""
    return list(tx.scalars(select(people.c.id).filter_by(owner_id=person_id, active=True)))


def summaries() -> Subquery:
    """Return a subquery of all people, for another package to join its own rows to."""
    label = func.coalesce(people.c.email, func.nullif(people.c.name, ""), people.c.external_id)
    columns = people.c["id", "name", "role", "active", "app_id", "owner_id"]
    return select(*columns, label.label("display_name")).subquery()


def active_ids() -> Subquery:
    """Return a subquery of the `id` of each active person. Service accounts do not count."""
    return select(people.c.id).where(people.c.active, people.c.owner_id.is_(None)).subquery()


def count_active(tx: Tx) -> int:
    return int(tx.scalar(select(func.count()).select_from(active_ids())))


def are_several(tx: Tx) -> bool:
    """Tell whether more than one person is active. Service accounts do not count."""
    return len(tx.all(select(active_ids()).limit(2))) > 1


def among(tx: Tx, ids: Select[Any], limit: int, offset: int) -> list[Person]:
    """Return one page of the people whose ids a query selects."""
    return where(tx, people.c.id.in_(ids), limit=limit, offset=offset)


def ids_by_email(tx: Tx, emails: Collection[str]) -> dict[str, str]:
    return dict(tx.all(select(people.c.email, people.c.id).where(people.c.email.in_(emails))))


def with_email(tx: Tx) -> list[Person]:
    """Return everyone who has an address, which leaves out apps' people and deleted ones."""
    return where(tx, people.c.email.is_not(None))


def active_roles(tx: Tx, among: Set[str] | None) -> list[tuple[str, str, str]]:
    """Return the id, address and role of active people: all, or the admins and those `among`.

    These are plain rows, because building thousands of `Person` objects is too slow for a page.
    """
    query = select(*people.c["id", "email", "role"]).where(people.c.email.is_not(None))
    if among is not None and len(among) <= IDS_AT_ONCE:
        query = query.where(people.c.id.in_(among) | (people.c.role == Role.ADMIN))
    return [
        (person_id, email, role)
        for person_id, email, role in tx.all(query.filter_by(active=True).order_by("email"))
        if among is None or person_id in among or role == Role.ADMIN
    ]


def active_emails(tx: Tx, emails: Collection[str]) -> set[str]:
    """Return those of the addresses that belong to an active person."""
    return set(
        tx.scalars(select(people.c.email).where(people.c.email.in_(emails), people.c.active))
    )


def where(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
) -> list[Person]:
    """Return the people who match SQL conditions, with their teams, ordered by address."""
    query = select(people).where(*conditions).order_by(people.c.email, people.c.id)
    query = query.limit(limit).offset(offset or None)
    rows = tx.all(query)
    joined: dict[str, list[Any]] = {row.id: [] for row in rows}
    theirs = memberships.c.person_id.in_(query.with_only_columns(people.c.id))
    for membership in tx.all(_MEMBERSHIPS.where(theirs)):
        joined.get(membership.person_id, []).append(membership)
    return [_person(row, joined[row.id]) for row in rows]


def new_person(
    email: str, name: str = "", role: Role = Role.MEMBER, *, active: bool = True, detail: str = ""
) -> NewPerson:
    """Validate a person for `add_all`, and give them an id. `detail` goes in the audit log."""
    email, name = clean_email(email), clean_name(name, required=False)
    return NewPerson(new_id(), email, name, role, active, detail)


def add(tx: Tx, email: str, *, name: str = "", role: Role = Role.MEMBER) -> Person:
    new = new_person(email, name, role)
    add_all(tx, [new])
    return get(tx, new.id)


def add_all(tx: Tx, new: Sequence[NewPerson]) -> None:
    """Add people in a few statements, since on SQLite every other writer waits meanwhile."""
    rows = [
        {
            "id": p.id,
            "email": p.email,
            "name": p.name,
            "role": p.role,
            "active": p.active,
            "created_at": tx.now,
        }
        for p in sorted(new, key=attrgetter("id"))  # sorted ids are quicker to index
    ]
    try:
        tx.insert(people, rows)
    except IntegrityError:
        who = new[0].email if len(new) == 1 else "One of these people"
        raise Problem(f"{who} is already here.", field="email") from None
    audit.record_all(tx, (("added the " + p.role, p.email, p.detail) for p in new))


def find_in_app(tx: Tx, app_id: str, external_id: str) -> Person | None:
    found = where(tx, people.c.app_id == app_id, people.c.external_id == external_id)
    return next(iter(found), None)


def of_app(tx: Tx, app_id: str, limit: int, offset: int) -> list[Person]:
    return where(tx, _in_app(app_id), limit=limit, offset=offset)


def count_in_app(tx: Tx, app_id: str) -> int:
    return int(tx.scalar(select(func.count()).where(_in_app(app_id))))


def ids_by_external_id(
    tx: Tx, app_id: str, column: Literal["id", "external_id"], ids: Iterable[str]
) -> dict[str, str]:
    """Map `external_id` to `id` for the app's people whose `column` is in `ids`."""
    query = select(people.c.external_id, people.c.id).where(_in_app(app_id))
    chunks = (tx.all(query.where(people.c[column].in_(some))) for some in in_chunks(ids))
    return {row.external_id: row.id for rows in chunks for row in rows}


def add_to_app(tx: Tx, app_id: str, external_id: str, *, name: str = "") -> Person:
    """Return the app's person with this id from the host product, adding them if they are new."""
    row = {"name": clean_name(name, required=False), "role": Role.MEMBER, "active": True}
    tx.insert_new(
        people, id=new_id(), app_id=app_id, external_id=external_id, created_at=tx.now, **row
    )
    return where(tx, people.c.app_id == app_id, people.c.external_id == external_id)[0]


def update(
    tx: Tx,
    person_id: str,
    *,
    name: str | None = None,
    role: Role | None = None,
    active: bool | None = None,
) -> Person:
    """Change the fields that are given. Deactivating someone also revokes their credentials."""
    person = get(tx, person_id)
    given = {"name": name and clean_name(name, required=False), "role": role, "active": active}
    changes = {k: v for k, v in given.items() if v is not None and v != getattr(person, k)}
    if not changes:
        return person
    if role is Role.ADMIN and not person.can_sign_in:
        raise Problem("An app's people and service accounts cannot be admins.", field="role")
    if role is Role.MEMBER or active is False:
        _keep_an_admin(tx, person)
    labels = {person_id: person.label}
    if "name" in changes:
        tx.execute(people.update().filter_by(id=person_id).values(name=changes.pop("name")))
        tx.touch(scope(person_id))
        if person.is_audited:
            audit.record(tx, "set the name of", person.label, str(given["name"]))
    for field, value in changes.items():
        set_all(tx, labels, field, value, audited=person.is_audited)
    return get(tx, person_id)


def set_all(
    tx: Tx, labels: Mapping[str, str], field: str, value: object, *, audited: bool = True
) -> None:
    """Set the `role` or `active` of many people in a few statements. `labels` is keyed by id.

    This does not protect the last admin. To demote or deactivate an admin, use `update`.
    """
    tx.execute(people.update().where(tx.among(people.c.id, labels)).values({field: value}))
    tx.touch(*map(scope, labels))
    ended = {}
    if (field, value) == ("active", False):
        ended = _credentials_in_words(tx, labels)
        # Revoke the credentials, so that reactivation cannot revive a leaked one. Include their
        # service accounts' tokens, which a person who has left may have copied.
        owned = select(people.c.id).where(tx.among(people.c.owner_id, labels), people.c.active)
        revoke_credentials(tx, *labels, *tx.scalars(owned))
    if audited:
        action = _ACTIONS[field, value]
        audit.record_all(tx, ((action, who, ended.get(each, "")) for each, who in labels.items()))


def revoke_credentials(tx: Tx, *person_ids: str) -> None:
    """Revoke people's tokens, API keys, browser sessions, links and linked chat accounts."""
    # Delete consents first. That waits for any token refresh in progress, so the token that the
    # refresh issues is deleted too.
    secrets = (tokens, api_keys, browser_sessions, sign_in_links, chat_codes, chat_links)
    for table in (consents, *secrets, provider_tokens):
        tx.execute(table.delete().where(tx.among(table.c.person_id, person_ids)))
    for end in WHEN_ACCESS_ENDS:
        end(tx, person_ids, None)
    tx.touch(*map(scope, person_ids))


def admin_can_sign_in(tx: Tx, *, besides: str = "") -> bool:
    """Tell whether an active admin has a password or uses the sign-in provider.

    An invitation does not count, since it may have been lost.
    """
    way_in = sign_ins.c.password_hash.is_not(None) | sign_ins.c.used_provider.is_(True)
    admins = select(people.c.id).join(sign_ins).where(ADMINS, way_in, people.c.id != besides)
    return tx.first(admins) is not None


def delete(tx: Tx, person_id: str) -> None:
    """Deactivate the person now, and queue a job to revoke their connections and erase them."""
    person = update(tx, person_id, active=False)
    for account_id in owned_by(tx, person_id):
        delete(tx, account_id)
    # Freeing the address and the host's id lets the same person be added again straight away.
    nameless = {"email": None, "external_id": None, "name": ""}
    tx.execute(people.update().where(people.c.id == person_id).values(nameless))
    for table in (memberships, identities, scim_users):
        tx.execute(table.delete().filter_by(person_id=person_id))
    tx.touch(scope(person_id))
    jobs.enqueue(tx, DELETING, {"person_id": person_id})
    if person.is_audited:
        what = "service account" if person.owner_id else "person"
        # Log the id, because from now on the audit stream names this person only by id.
        audit.record(tx, f"deleted the {what}", person.label, f"id {person.id}")


def erase(tx: Tx, *person_ids: str) -> None:
    """Delete people's rows, and by cascade all that they own."""
    tx.execute(people.delete().where(people.c.id.in_(person_ids)))
    # The cascade also deleted their grants and personal connectors.
    tx.touch(*map(scope, person_ids), "connectors", "personal connectors")


@cache
def time_zone_names() -> dict[str, str]:
    """Return the IANA time zone names, keyed by their lower case."""
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime", "Factory"})}


def clean_time_zone(typed: str) -> str:
    """Return the IANA name of a zone typed in any letter case, with spaces or underscores."""
    if name := _find_time_zone(typed):
        return name
    raise Problem("Choose a time zone, such as Europe/Paris or UTC.", field="time_zone")


def set_time_zone(tx: Tx, person_id: str, typed: str) -> None:
    tx.execute(people.update().filter_by(id=person_id).values(time_zone=clean_time_zone(typed)))
    tx.touch(scope(person_id))


def learn_time_zone(tx: Tx, person_id: str, reported: str) -> None:
    """Store the zone that a browser reports, if the person has none yet.

    The stored zone does not follow the browser afterwards, so that a trip does not change what
    "today" means to their tasks. An unknown zone is ignored. So is UTC, which browsers report to
    hide the real zone.
    """
    unset = people.update().filter_by(id=person_id, time_zone=None)
    name = _find_time_zone(reported)
    if name not in (None, "UTC") and tx.execute(unset.values(time_zone=name)).rowcount:
        tx.touch(scope(person_id))


def rename_all(tx: Tx, names: Mapping[str, str]) -> None:
    """Set many names, keyed by person id, in one statement. The caller audits the change."""
    tx.set_each(people.c.name, names)
    tx.touch(*map(scope, names))


def _credentials_in_words(tx: Tx, person_ids: Collection[str]) -> dict[str, str]:
    """Say, for the admin log, which credentials of each person a deactivation is about to end."""

    def distinct(*columns: Any) -> Counter[str]:
        owners = ((column.table.c.person_id, column) for column in columns)
        pairs = (select(who, column).where(tx.among(who, person_ids)) for who, column in owners)
        return Counter(tx.scalars(union(*pairs)))

    clients, keys = distinct(tokens.c.client_id, consents.c.client_id), distinct(api_keys.c.id)
    held = {each: {"client": clients[each], "API key": keys[each]} for each in clients | keys}
    return {
        each: "revoked " + " and ".join(counted(n, noun) for noun, n in counts.items() if n)
        for each, counts in held.items()
    }


def is_service_account(typed_id: str) -> ColumnElement[bool]:
    """Match the service account that has this id."""
    account_id = typed_id.strip().lower() if typed_id.strip().isprintable() else ""
    return people.c.owner_id.is_not(None) & (people.c.external_id == account_id)


def _in_app(app_id: str) -> ColumnElement[bool]:
    """Match an app's people, except those who are being deleted."""
    return (people.c.app_id == app_id) & people.c.external_id.is_not(None)


def _keep_an_admin(tx: Tx, leaving: Person) -> None:
    """Refuse to demote or deactivate the last admin, or the last one who can sign in."""
    if not (leaving.is_admin and leaving.active):
        return
    tx.lock("admins")
    if tx.first(select(people.c.id).where(ADMINS, people.c.id != leaving.id)) is None:
        raise Problem(f"{leaving.label} is the last admin. Make someone else an admin first.")
    if admin_can_sign_in(tx) and not admin_can_sign_in(tx, besides=leaving.id):
        raise Problem(
            f"{leaving.label} is the last admin who can sign in. Wait until another admin has "
            "signed in."
        )


def _person(row: Any, joined: Sequence[Any]) -> Person:
    workspaces = [membership for membership in joined if membership.kind == "workspace"]
    human = PrincipalKind.APP if row.app_id else PrincipalKind.COMPANY
    return Person(
        id=row.id,
        kind=PrincipalKind.SERVICE if row.owner_id else human,
        owner_id=row.owner_id,
        email=row.email,
        name=row.name,
        role=Role(row.role),
        active=row.active,
        app_id=row.app_id,
        external_id=row.external_id,
        time_zone=row.time_zone,
        paused=row.paused,
        pauses_at=row.pauses_at,
        provided_groups=frozenset(m.team_id for m in joined if m.source) or _NO_TEAMS,
        groups=frozenset(m.team_id for m in joined if m.kind == "group") or _NO_TEAMS,
        editor_of=frozenset(m.team_id for m in workspaces if not m.viewer) or _NO_TEAMS,
        viewer_of=frozenset(m.team_id for m in workspaces if m.viewer) or _NO_TEAMS,
    )


def _find_time_zone(typed: str) -> str | None:
    return time_zone_names().get("_".join(typed.lower().split()))
