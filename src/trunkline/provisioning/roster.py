"""Plan the people, groups and workspaces that a setup file or an import needs, and write them.

On SQLite every call waits while a transaction writes. So the plan is made from a snapshot, with no
lock held, and is then written in a few statements however many people it has.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import islice
from typing import Any

from sqlalchemy.exc import IntegrityError

from trunkline.errors import NotFound, Problem, suggestion
from trunkline.identity import Person, Role, accounts, audit, teams
from trunkline.identity.names import clean_email, clean_name, complete_email
from trunkline.provisioning.setup_file import Change, PersonEntry
from trunkline.provisioning.validation import Mistakes
from trunkline.store import Deferred, Tx, new_id

MOST_COMPARED = 500

Joined = dict[str, bool]  # maps a person's team ids to whether they are only a viewer there


class Roster:
    """A snapshot of the company's people and teams, and the changes that are planned to it."""

    def __init__(self, tx: Tx) -> None:
        self.changes: list[Change] = []
        self.new_people: list[accounts.NewPerson] = []
        self.new_teams: list[teams.NewTeam] = []
        self._read_at = audit.latest_id(tx)
        self._known = {person.label: person for person in accounts.with_email(tx)}
        self._ids = {email: person.id for email, person in self._known.items()}
        self._teams = {
            teams.key_of(team.kind, team.name): teams.NewTeam(team.id, team.kind, team.name)
            for team in (*teams.listed(tx, "group"), *teams.listed(tx, "workspace"))
        }
        self._teams_of_new: dict[str, Joined] = {}
        self._teams_of_known: dict[str, Joined] = {}
        self._names: dict[str, str] = {}
        # Maps (field, new value) to the people who get that value, as {person id: label}.
        self._updates: dict[tuple[str, object], dict[str, str]] = defaultdict(dict)
        self._admins: list[tuple[int, Person, dict[str, Any]]] = []
        self._log: list[tuple[str, str, str]] = []
        self._prepared = Deferred(tx)

    def is_current(self, tx: Tx) -> bool:
        """Whether the snapshot is current, judged by the audit log, which records every change."""
        return audit.latest_id(tx) == self._read_at

    def person_id(self, email: str) -> str:
        email = clean_email(email)
        if email not in self._ids:
            alike = islice((e for e in self._ids if e[:2] == email[:2]), MOST_COMPARED)
            hint = suggestion(email, alike, "Add them under people.")
            raise NotFound(f"Nobody here has the address {email}. {hint}")
        return self._ids[email]

    def team_id(self, kind: teams.Kind, name: str) -> str:
        """Return the id of a group or workspace, planning to add it if it is new."""
        if (key := teams.key_of(kind, name)) not in self._teams:
            self._teams[key] = new = teams.NewTeam(new_id(), kind, clean_name(name))
            self.new_teams.append(new)
            self.changes.append(Change("add", kind, new.name))
        return self._teams[key].id

    def known_team_id(self, kind: teams.Kind, name: str) -> str:
        """Return the id of an existing or planned group or workspace, or raise `NotFound`."""
        if team := self._teams.get(teams.key_of(kind, name)):
            return team.id
        names = [team.name for team in self._teams.values() if team.kind == kind]
        said = (f"There is no {kind} called {name}.", suggestion(name, names))
        advice = f"A new one goes in the file's own list of {kind}s."
        raise NotFound(" ".join(filter(None, (*said, advice))))

    def plan(self, entries: Sequence[PersonEntry], mistakes: Mistakes) -> None:
        """Plan to bring people in line with a setup file's entries."""
        seen: set[str] = set()
        for index, entry in enumerate(entries):
            with mistakes.at("people", index):
                if (email := clean_email(entry.email)) in seen:
                    raise Problem(f"{email} is listed twice. Keep one entry.", field="email")
                seen.add(email)
                if person := self._known.get(email):
                    self._change(index, person, entry)
                else:
                    self._add(email, entry)

    def plan_missing(self, emails: Iterable[str]) -> None:
        """Plan to add a member for each of these addresses that is unknown."""
        for email in emails:
            if email not in self._ids:
                self._add(email, PersonEntry(email=email))

    def prepare(self) -> None:
        """Build the statements that add, move and rename people, for `write` to run."""
        later = self._prepared
        teams.add_all(later, self.new_teams)
        accounts.add_all(later, self.new_people)
        teams.add_memberships(later, self._teams_of_new)
        teams.replace_teams(later, self._teams_of_known)
        accounts.rename_all(later, self._names)
        audit.record_all(later, self._log)

    def write(self, tx: Tx, mistakes: Mistakes) -> None:
        try:
            self._prepared.run_in(tx)
        except IntegrityError:  # on PostgreSQL, where other transactions write meanwhile
            raise Problem("People or groups changed meanwhile. Apply the file again.") from None
        for (field, value), labels in self._updates.items():
            accounts.set_all(tx, labels, field, value)
        # Admins come last, so that one file can hand the role from one person to another.
        for index, admin, values in sorted(self._admins, key=lambda each: each[1].active):
            with mistakes.at("people", index):
                accounts.update(tx, admin.id, **values)

    def _add(self, email: str, entry: PersonEntry) -> None:
        role, active = entry.role or Role.MEMBER, entry.active is not False
        joined = _teams_in_words(entry, "groups", "workspaces")
        new = accounts.new_person(
            complete_email(email), entry.name or "", role, active=active, detail="; ".join(joined)
        )
        self.new_people.append(new)
        self._ids[email] = new.id
        self._teams_of_new[new.id] = (self._groups(entry) or {}) | (self._workspaces(entry) or {})
        self.changes.append(Change("add", "person", email, "; ".join([role, *joined])))

    def _change(self, index: int, person: Person, entry: PersonEntry) -> None:
        name = entry.name and clean_name(entry.name, required=False)
        given: dict[str, Any] = {"name": name, "role": entry.role, "active": entry.active}
        differing = {k: v for k, v in given.items() if v not in (None, getattr(person, k))}
        words = [f"{field}: {value}" for field, value in differing.items()]
        if "name" in differing:
            self._names[person.id] = differing.pop("name")
            self._log.append(("set the name of", person.label, self._names[person.id]))
        if differing and person.is_admin:
            self._admins.append((index, person, differing))
        else:
            for update in differing.items():
                self._updates[update][person.id] = person.label
        if words := words + self._change_teams(person, entry):
            self.changes.append(Change("change", "person", person.label, "; ".join(words)))

    def _change_teams(self, person: Person, entry: PersonEntry) -> list[str]:
        """Plan the person's groups and workspaces, and describe those that differ."""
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
        if words := _teams_in_words(entry, *moved):
            after = held | moved
            self._teams_of_known[person.id] = after["groups"] | after["workspaces"]
            self._log.append(("set the teams of", person.label, "; ".join(words)))
        return words

    def _groups(self, entry: PersonEntry, provided: Set[str] = frozenset()) -> Joined | None:
        """Return the entry's groups, except those that the identity provider assigns the person."""
        if entry.groups is None:
            return None
        wanted = {self.team_id("group", name) for name in entry.groups}
        return dict.fromkeys(wanted - provided, False)

    def _workspaces(self, entry: PersonEntry) -> Joined | None:
        if entry.workspaces is None:
            return None
        roles = entry.workspaces if isinstance(entry.workspaces, dict) else {}
        return {self.team_id("workspace", n): roles.get(n) == "viewer" for n in entry.workspaces}


def _teams_in_words(entry: PersonEntry, *fields: str) -> list[str]:
    words = []
    for field in fields:
        if (given := getattr(entry, field)) is not None:
            names = [f"{k} ({v})" for k, v in given.items()] if isinstance(given, dict) else given
            words.append(f"{field}: {', '.join(names) or 'none'}")
    return words
