"""Add, find and change service accounts, which stand for unattended agents.

A service account is a `Person` with an owner and no address, so tokens, grants, rules and the log
treat it like anyone else. It never signs in, and its owner decides its approval requests.
"""

import re
from collections.abc import Collection

from trunkline.errors import NotFound, Problem, at_field, suggestion
from trunkline.identity import accounts, audit, teams
from trunkline.identity.accounts import Person, Role
from trunkline.identity.tables import people
from trunkline.store import Tx, new_id

_ID = re.compile(r"[a-z][a-z0-9_-]{0,39}")
_ALL = people.c.owner_id.is_not(None) & people.c.external_id.is_not(None)


def listed(tx: Tx) -> list[Person]:
    return sorted(accounts.where(tx, _ALL), key=lambda account: account.label)


def find(tx: Tx, account_id: str) -> Person | None:
    """Find a service account by the id that an admin gave it, which is also its `label`."""
    return next(iter(accounts.where(tx, accounts.is_service_account(account_id))), None)


def get(tx: Tx, account_id: str) -> Person:
    if account := find(tx, account_id):
        return account
    hint = suggestion(account_id.lower(), (account.label for account in listed(tx)))
    raise NotFound(f"There is no service account called {account_id[:40]}. {hint}".strip())


def add(tx: Tx, account_id: str, owner: str, group_ids: Collection[str] = ()) -> Person:
    """Add a service account. `owner` is a person's email address."""
    if not _ID.fullmatch(account_id := account_id.strip().lower()):
        raise Problem(
            "An id starts with a letter, and has up to 40 letters, digits, hyphens and "
            "underscores, as in triage-bot.",
            field="id",
        )
    tx.lock("service accounts")
    if find(tx, account_id):
        raise Problem(f"There is already a service account called {account_id}.", field="id")
    responsible = _owner(tx, owner)
    row = {"id": new_id(), "external_id": account_id, "name": account_id, "role": Role.MEMBER}
    tx.insert_new(people, owner_id=responsible.id, active=True, created_at=tx.now, **row)
    audit.record(tx, "added the service account", account_id, f"owned by {responsible.label}")
    change(tx, account_id, group_ids=group_ids)
    return get(tx, account_id)


def change(
    tx: Tx, account_id: str, *, owner: str | None = None, group_ids: Collection[str] | None = None
) -> list[str]:
    """Set the owner and groups that are given, and return the names of the fields that changed."""
    account, changed = get(tx, account_id), []
    if owner is not None and (responsible := _owner(tx, owner)).id != account.owner_id:
        tx.execute(people.update().filter_by(id=account.id).values(owner_id=responsible.id))
        tx.touch(accounts.scope(account.id))
        audit.record(tx, "changed the owner of", account.label, f"to {responsible.label}")
        changed.append("owner")
    if group_ids is not None:
        if any(teams.get(tx, group_id).kind != "group" for group_id in group_ids):
            raise NotFound("There is no such group.")
        if teams.set_for_person(tx, account.id, "group", dict.fromkeys(group_ids, False)):
            changed.append("groups")
    return changed


def delete(tx: Tx, account_id: str) -> None:
    accounts.delete(tx, get(tx, account_id).id)


def owners(tx: Tx, of: Collection[Person]) -> dict[str, Person]:
    """Map each service account's `label` to its owner."""
    found = accounts.by_ids(tx, {account.owner_id for account in of})
    return {account.label: found[account.decider_id] for account in of}


def _owner(tx: Tx, email: str) -> Person:
    with at_field("owner"):
        person = accounts.find(tx, email)
    if person is None:
        raise Problem(f"Nobody here has the address {email.strip()[:100]}.", field="owner")
    return person
