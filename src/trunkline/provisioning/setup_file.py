"""Read a setup file into typed entries, and apply its people, groups and workspaces."""

from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, inspect

from trunkline.audit_stream.streams import Collector
from trunkline.connectors import Draft
from trunkline.connectors.rules import RuleEntry
from trunkline.connectors.tool_rules import ToolChange
from trunkline.errors import NotFound, Problem, suggestion
from trunkline.identity import Person, Role, accounts, audit, service_accounts, teams
from trunkline.identity.names import clean_email, clean_name, complete_email
from trunkline.provisioning.documents import Document
from trunkline.provisioning.sections import SECTIONS
from trunkline.provisioning.validation import Fitter, Mistakes
from trunkline.store import Tx

MOST_COMPARED = 500


class PersonEntry(Struct, frozen=True, kw_only=True):
    email: str
    name: str | None = None
    role: Role | None = None
    active: bool | None = None
    groups: list[str] | None = None
    workspaces: list[str] | dict[str, Literal["editor", "viewer"]] | None = None


class Access(Struct, frozen=True, kw_only=True, omit_defaults=True):
    everyone: bool = False
    people: list[str] = []
    service_accounts: list[str] = []
    groups: list[str] = []
    workspaces: list[str] = []


class ConnectorEntry(Draft, frozen=True, kw_only=True):
    check: bool = True
    access: Access | None = None
    rules: list[RuleEntry] | None = None
    tools: dict[str, ToolChange | bool] = msgspec.field(default_factory=dict)


class ServiceAccountEntry(Struct, frozen=True, kw_only=True):
    id: str
    owner: str
    groups: list[str] | None = None


class ClientEntry(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    redirect_uris: list[str]
    secret: str | None = None


class StreamEntry(Collector, frozen=True, kw_only=True):
    id: str


class Lists(Struct, frozen=True, kw_only=True):
    groups: list[str] = []
    workspaces: list[str] = []
    people: list[PersonEntry] = []
    service_accounts: list[ServiceAccountEntry] = []
    connectors: list[ConnectorEntry] = []
    mcp_clients: list[ClientEntry] = []
    audit_streams: list[StreamEntry] = []


class Change(NamedTuple):
    """One line of the plan that `apply` prints."""

    action: Literal["add", "change", "warn"]
    kind: str
    name: str
    detail: str = ""


def read(
    document: Document, variables: Mapping[str, str], mistakes: Mistakes
) -> tuple[dict[str, dict[str, Any]], Lists]:
    """Validate a setup file, and return its settings sections by name, and its lists."""
    if document.data is None:
        raise Problem(f"{document.name} is empty. Give it settings, people or connectors.")
    if isinstance(document.data, dict) and {"mcpServers", "mcp_servers"} & document.data.keys():
        raise Problem(f"{document.name} is another product's file. Use `trunkline import` for it.")
    fields = [(name, section.shape | None, None) for name, section in SECTIONS.items()]
    shape = msgspec.defstruct("SetupFile", fields, bases=(Lists,), kw_only=True)
    fitted = Fitter(mistakes, variables).fit(document.data, inspect.type_info(shape))
    mistakes.raise_any()
    sections = {name: fitted.pop(name) for name in SECTIONS if fitted.get(name)}
    return sections, msgspec.convert(fitted, Lists)


class Roster:
    """Brings people, groups and workspaces in line with a file, and records each change."""

    def __init__(self, tx: Tx) -> None:
        self.changes: list[Change] = []
        self._tx = tx
        self._known = {p.label: p for p in accounts.with_email(tx)}
        self._ids = {email: person.id for email, person in self._known.items()}
        self._teams: dict[tuple[str, str], str] = {}
        self._new_people: list[accounts.NewPerson] = []
        self._renamed: dict[str, str] = {}
        self._new_teams_of: dict[str, dict[str, bool]] = {}

    def person_id(self, email: str) -> str:
        email = clean_email(email)
        if email not in self._ids:
            alike = islice((e for e in self._ids if e[:2] == email[:2]), MOST_COMPARED)
            hint = suggestion(email, alike, "Add them under people.")
            raise NotFound(f"Nobody here has the address {email}. {hint}")
        return self._ids[email]

    def team_id(self, kind: teams.Kind, name: str) -> str:
        """Return the id of a group or workspace, creating it if it is new."""
        if (kind, name) not in self._teams:
            if not teams.find_id(self._tx, kind, name):
                self.changes.append(Change("add", kind, clean_name(name)))
            self._teams[kind, name] = teams.ensure(self._tx, kind, name)
        return self._teams[kind, name]

    def apply(self, entries: Sequence[PersonEntry], mistakes: Mistakes) -> None:
        seen: set[str] = set()
        admins = []
        for index, entry in enumerate(entries):
            with mistakes.at("people", index):
                if (email := clean_email(entry.email)) in seen:
                    raise Problem(f"{email} is listed twice. Keep one entry.", field="email")
                seen.add(email)
                if (person := self._known.get(email)) is None:
                    self._add(email, entry)
                elif person.is_admin:
                    admins.append((index, person, entry))
                else:
                    self._change(person, entry)
        self._write_people()
        # Admins come last, so that one file can hand the role from one person to another.
        admins.sort(key=lambda admin: admin[1].active)
        for index, person, entry in admins:
            with mistakes.at("people", index):
                self._change(person, entry)
        teams.replace_teams(self._tx, self._new_teams_of)
        accounts.rename_all(self._tx, self._renamed)

    def apply_service_account(self, entry: ServiceAccountEntry) -> None:
        tx, names = self._tx, entry.groups
        group_ids = None if names is None else [self.team_id("group", name) for name in names]
        if service_accounts.find(tx, entry.id) is None:
            added = service_accounts.add(tx, entry.id, entry.owner, group_ids or ())
            self.changes.append(Change("add", "service account", added.label, entry.owner))
        elif what := service_accounts.change(tx, entry.id, owner=entry.owner, group_ids=group_ids):
            self.changes.append(Change("change", "service account", entry.id, ", ".join(what)))

    def add_missing(self, emails: Sequence[str]) -> None:
        for email in emails:
            if email not in self._ids:
                self._add(email, PersonEntry(email=email))
        self._write_people()

    def _add(self, email: str, entry: PersonEntry) -> None:
        role, active = entry.role or Role.MEMBER, entry.active is not False
        joined = _teams_in_words(entry, "groups", "workspaces")
        new = accounts.new_person(
            complete_email(email), entry.name or "", role, active=active, detail="; ".join(joined)
        )
        self._new_people.append(new)
        self._ids[email] = new.id
        self._new_teams_of[new.id] = (self._groups(entry) or {}) | (self._workspaces(entry) or {})
        self.changes.append(Change("add", "person", email, "; ".join([role, *joined])))

    def _change(self, person: Person, entry: PersonEntry) -> None:
        name = entry.name and clean_name(entry.name, required=False)
        given: dict[str, Any] = {"name": name, "role": entry.role, "active": entry.active}
        differing = {k: v for k, v in given.items() if v not in (None, getattr(person, k))}
        if differing.keys() == {"name"}:
            self._renamed[person.id] = differing["name"]
            audit.record(self._tx, "set the name of", person.label, differing["name"])
        elif differing:
            accounts.update(self._tx, person.id, **differing)
        held = {
            "groups": dict.fromkeys(person.groups - person.provided_groups, False),
            "workspaces": dict.fromkeys(person.editor_of, False)
            | dict.fromkeys(person.viewer_of, True),
        }
        wanted = {
            "groups": self._groups(entry, person.provided_groups),
            "workspaces": self._workspaces(entry),
        }
        moved = {k: v for k, v in wanted.items() if v is not None and v != held[k]}
        words = _teams_in_words(entry, *moved)
        if moved:
            after = held | moved
            self._new_teams_of[person.id] = after["groups"] | after["workspaces"]
            audit.record(self._tx, "set the teams of", person.label, "; ".join(words))
        if words := [*(f"{k}: {v}" for k, v in differing.items()), *words]:
            self.changes.append(Change("change", "person", person.label, "; ".join(words)))

    def _groups(
        self, entry: PersonEntry, provided: Set[str] = frozenset()
    ) -> dict[str, bool] | None:
        """Return the entry's groups, except those that the provider has put the person in."""
        if entry.groups is None:
            return None
        return dict.fromkeys(
            {self.team_id("group", name) for name in entry.groups} - provided, False
        )

    def _workspaces(self, entry: PersonEntry) -> dict[str, bool] | None:
        if entry.workspaces is None:
            return None
        roles = entry.workspaces if isinstance(entry.workspaces, dict) else {}
        return {self.team_id("workspace", n): roles.get(n) == "viewer" for n in entry.workspaces}

    def _write_people(self) -> None:
        accounts.add_all(self._tx, self._new_people)
        self._new_people = []


def _teams_in_words(entry: PersonEntry, *fields: str) -> list[str]:
    words = []
    for field in fields:
        if (given := getattr(entry, field)) is not None:
            names = [f"{k} ({v})" for k, v in given.items()] if isinstance(given, dict) else given
            words.append(f"{field}: {', '.join(names) or 'none'}")
    return words
