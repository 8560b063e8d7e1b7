"""Apply a setup file: set what it gives and keep what it leaves out, all or nothing.

Everything that needs the network is checked first, and people are planned from a snapshot. One
short transaction then saves the result.
"""

import asyncio
import contextlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import astuple, replace

from trunkline import settings
from trunkline.audit_stream import streams
from trunkline.connections import setup
from trunkline.connectors import Connector, connectors, grants, review, rules, tools
from trunkline.connectors.tool_rules import ToolChange
from trunkline.core import Core
from trunkline.errors import Problem, suggestion
from trunkline.fairness import bulk_work
from trunkline.gateway import client_governance
from trunkline.identity import service_accounts, teams
from trunkline.policy.rules import Rule
from trunkline.provisioning import checking, setup_file
from trunkline.provisioning.checking import Progress
from trunkline.provisioning.documents import Document, Place
from trunkline.provisioning.roster import Roster
from trunkline.provisioning.sections import SECTIONS, refuse_interception
from trunkline.provisioning.setup_file import Access, Change, ConnectorEntry, Lists
from trunkline.provisioning.validation import HasMistakes, Mistakes
from trunkline.store import Tx

READ_AGAIN_SECONDS = 5
SNAPSHOTS = 3  # tries at planning from a snapshot, before planning under the write lock


class _People(NamedTuple):
    """All that a file says of people and teams, with their names resolved to ids."""

    roster: Roster
    groups_of_accounts: list[list[str] | None]  # for each service account
    grants: list[grants.Grants | None]  # for each connector, still without service accounts
    mistakes: Mistakes


class _Outdated(Exception):
    """Something has changed since the people were planned."""


async def apply(
    core: Core,
    document: Document,
    variables: Mapping[str, str],
    *,
    dry_run: bool = False,
    on_server: bool = False,
    progress: Progress = lambda _: None,
) -> list[Change]:
    """Apply a setup file, and return the changes. `variables` fill each `${NAME}`.

    A bad file raises one `Problem`, with a note for each mistake. Only a command that runs
    `on_server` may set a proxy that can read people's credentials.
    """
    try:
        with bulk_work():
            return await _apply(core, document, variables, dry_run, on_server, progress)
    except HasMistakes as found:
        raise await asyncio.to_thread(found.mistakes.as_problem) from None


async def _apply(
    core: Core,
    document: Document,
    variables: Mapping[str, str],
    dry_run: bool,
    on_server: bool,
    progress: Progress,
) -> list[Change]:
    mistakes = Mistakes(document)
    sections, lists = await asyncio.to_thread(setup_file.read, document, variables, mistakes)
    system = current = await core.settings()
    for name, value in sections.get("settings", {}).items():
        with mistakes.at("settings", name):
            system = settings.preview(system, {name: value})
    if not on_server:  # before any request, since even a dry run goes through the file's proxy
        with mistakes.at("settings"):
            await core.db.read(refuse_interception, current, system)
    mistakes.raise_any()  # connectors are checked under the file's settings, so stop here
    for name, values in sections.items():
        if look_up := SECTIONS[name].look_up:
            with mistakes.at(name):
                values.update(await look_up(core, system, values))
    mistakes.raise_any()
    plans = await _check(core, lists.connectors, system, progress, on_server)
    progress("Saving")

    def save(planned: _People | None, tx: Tx) -> list[Change]:
        tx.lock("setup file")
        if planned and not planned.roster.is_current(tx):
            raise _Outdated
        before = settings.read(tx)
        changes = _save(tx, sections, lists, plans, planned or _plan_people(tx, document, lists))
        if not on_server:  # again, since the settings may have changed during the checks
            refuse_interception(tx, before, settings.read(tx))
        return changes

    for _ in range(SNAPSHOTS):
        planned = await core.db.read(_plan_people, document, lists)
        with contextlib.suppress(_Outdated):
            return await checking.write(core.db, partial(save, planned), dry_run=dry_run)
    return await checking.write(core.db, partial(save, None), dry_run=dry_run)


async def _check(
    core: Core,
    entries: Sequence[ConnectorEntry],
    system: settings.Settings,
    progress: Progress,
    on_server: bool,
) -> list[setup.Plan | Problem]:
    """Try each entry's server, and return a plan to save or the problem with it."""
    known, seen = await core.db.read(connectors.by_id), set()

    async def check(entry: ConnectorEntry) -> setup.Plan | Problem:
        try:
            if (connector_id := entry.connector_id()) in seen:
                raise Problem(f"Another entry has the id {connector_id}. Give each its own.")
            seen.add(connector_id)
            if entry.enabled and not entry.check:
                raise Problem("A connector that is not checked stays off.", field="check")
            before = known.get(connector_id)
            plan = await core.setup.check(
                entry, before, under=system, unchecked=not entry.check, on_server=on_server
            )
            return await _with_tools(core, entry, plan, system)
        except Problem as problem:
            return problem

    return await checking.check_each(check, entries, progress)


async def _with_tools(
    core: Core, entry: ConnectorEntry, plan: setup.Plan, system: settings.Settings
) -> setup.Plan:
    """List an unchanged connector's tools again, if its server answers quickly.

    A server that is down must not hold up the rest of the file, which may be revoking access.
    """
    before, after = plan.before, plan.after
    unread = after.enabled and not (plan.discovered or after.auth.uses_connections)
    if before and unread and (entry.url or entry.catalog):
        with contextlib.suppress(Problem, TimeoutError):
            async with asyncio.timeout(READ_AGAIN_SECONDS):
                fresh = await core.setup.check(entry, replace(before, checked=False), under=system)
            return fresh._replace(before=before)
    return plan


def _plan_people(tx: Tx, document: Document, lists: Lists) -> _People:
    roster, mistakes = Roster(tx), Mistakes(document)
    declared: dict[teams.Kind, list[str]] = {"group": lists.groups, "workspace": lists.workspaces}
    for kind, names in declared.items():
        for index, name in enumerate(names):
            with mistakes.at(f"{kind}s", index):
                roster.team_id(kind, name)
    roster.plan(lists.people, mistakes)
    groups: list[list[str] | None] = [None] * len(lists.service_accounts)
    for index, account in enumerate(lists.service_accounts):
        with mistakes.at("service_accounts", index):
            groups[index] = account.groups and [roster.team_id("group", n) for n in account.groups]
    granted = [
        _grants(roster, entry.access, ("connectors", index, "access"), mistakes)
        if entry.access
        else None
        for index, entry in enumerate(lists.connectors)
    ]
    roster.prepare()
    return _People(roster, groups, granted, mistakes)


def _save(
    tx: Tx,
    sections: dict[str, dict[str, Any]],
    lists: Lists,
    plans: Sequence[setup.Plan | Problem],
    people: _People,
) -> list[Change]:
    changes, mistakes = [], people.mistakes
    for name, values in sections.items():
        with mistakes.at(name):
            if changed := ", ".join(SECTIONS[name].apply(tx, values)):
                changes.append(Change("change", "settings", name, changed))
    for index, stream in enumerate(lists.audit_streams):
        with mistakes.at("audit_streams", index):
            changes += _save_stream(tx, stream)
    for index, client in enumerate(lists.mcp_clients):
        with mistakes.at("mcp_clients", index):
            is_new = all(known.id != client.id for known in client_governance.listed(tx))
            if client_governance.save(tx, *astuple(client)):
                changes.append(Change("add" if is_new else "change", "MCP client", client.id))
    people.roster.write(tx, mistakes)
    changes += people.roster.changes
    for index, account in enumerate(lists.service_accounts):
        with mistakes.at("service_accounts", index):
            changes += _save_service_account(tx, account, people.groups_of_accounts[index])
    for index, (entry, plan) in enumerate(zip(lists.connectors, plans, strict=True)):
        place, granted = ("connectors", index), people.grants[index]
        if granted and entry.access:
            ids = _service_account_ids(tx, entry.access, (*place, "access"), mistakes)
            granted = replace(granted, people=granted.people | ids)
        with mistakes.at(*place):
            if isinstance(plan, Problem):
                raise plan
            changes += _save_connector(tx, entry, plan, granted, place, mistakes)
    mistakes.raise_any()
    return changes


def _save_stream(tx: Tx, entry: setup_file.StreamEntry) -> list[Change]:
    before = streams.find(tx, entry.id.strip().lower())
    is_signed = entry.secret or (before and before.collector.secret)
    # A generated secret would never be shown, so the file must give it.
    if entry.format is streams.Format.WEBHOOK and not is_signed:
        raise Problem("Give a secret: whsec_ and then 32 random bytes in base64.", field="secret")
    stream, changed = streams.save(tx, entry.id, entry)
    change = Change("change" if before else "add", "audit stream", stream.id, stream.origin)
    return [change] if changed else []


def _save_service_account(
    tx: Tx, entry: setup_file.ServiceAccountEntry, group_ids: list[str] | None
) -> list[Change]:
    if service_accounts.find(tx, entry.id) is None:
        added = service_accounts.add(tx, entry.id, entry.owner, group_ids or ())
        return [Change("add", "service account", added.label, entry.owner)]
    changed = service_accounts.change(tx, entry.id, owner=entry.owner, group_ids=group_ids)
    return [Change("change", "service account", entry.id, ", ".join(changed))] if changed else []


def _service_account_ids(tx: Tx, access: Access, place: Place, mistakes: Mistakes) -> set[str]:
    found = set()
    for index, account_id in enumerate(access.service_accounts):
        with mistakes.at(*place, "service_accounts", index):
            found.add(service_accounts.get(tx, account_id).id)
    return found


def _grants(roster: Roster, access: Access, place: Place, mistakes: Mistakes) -> grants.Grants:
    person_ids, team_ids = set(), set()
    for index, email in enumerate(access.people):
        with mistakes.at(*place, "people", index):
            person_ids.add(roster.person_id(email))
    named: dict[teams.Kind, list[str]] = {"group": access.groups, "workspace": access.workspaces}
    for kind, names in named.items():
        for index, name in enumerate(names):
            with mistakes.at(*place, f"{kind}s", index):
                team_ids.add(roster.known_team_id(kind, name))
    return grants.Grants(
        everyone=access.everyone, people=frozenset(person_ids), teams=frozenset(team_ids)
    )


def _save_connector(
    tx: Tx,
    entry: ConnectorEntry,
    plan: setup.Plan,
    granted: grants.Grants | None,
    place: Place,
    mistakes: Mistakes,
) -> list[Change]:
    connector = setup.commit(tx, plan)
    changed = list(plan.changes) if plan.before else [connector.origin or "no address yet"]
    if plan.before and plan.before.origin != connector.origin and connector.auth.uses_connections:
        changed.append("everyone must connect again")
    if not connector.proven and plan.discovered and changed:
        changed.append("key not yet proven, as the server lists its tools for anyone")
    if plan.before and plan.discovered and _lists_other_tools(tx, plan.before, connector):
        changed.append("the server's tools have changed")
    if granted is not None and grants.replace(tx, connector.id, granted):
        changed.append("access")
    for name, wanted in entry.tools.items():
        with mistakes.at(*place, "tools", name):
            change = ToolChange(enabled=wanted) if isinstance(wanted, bool) else wanted
            if review.change_or_preset(tx, connector.id, name, change):
                changed.append(f"tool {name}")
    if entry.rules is not None and rules.replace_all(
        tx, connector.id, _rules(tx, entry, place, mistakes)
    ):
        changed.append("rules")
    change_of = Change("change" if plan.before else "add", "connector", connector.id)
    made = [change_of._replace(detail=", ".join(changed))] if changed else []
    if entry.rules:
        flagged = rules.warnings(tx, connector.id, connectors.get(tx, connector.id).rules)
        made += [
            Change("warn", "connector", connector.id, f"Rule {name}: {flag}")
            for name, flags in flagged.items()
            for flag in flags
        ]
    return made + _unknown_tools(tx, connector.id, entry.tools)


def _rules(tx: Tx, entry: ConnectorEntry, place: Place, mistakes: Mistakes) -> list[Rule]:
    found = []
    for index, written in enumerate(entry.rules or ()):
        with mistakes.at(*place, "rules", index):
            found.append(rules.checked(tx, written))
    return found


def _lists_other_tools(tx: Tx, before: Connector, after: Connector) -> bool:
    """Return whether the server's tools really changed between two listings.

    The listing's id also changes when it merely drops a definition that a newly accepted definition
    has replaced.
    """
    if before.listing == after.listing:
        return False
    then, now = (set(tools.hashes_of(tx, c.id, c.listing)) for c in (before, after))
    shown_then, shown_now = (tools.shown(tx, c.id, c.listing).by_name for c in (before, after))
    return not now <= then or shown_then.keys() != shown_now.keys()


def _unknown_tools(tx: Tx, connector_id: str, names: Collection[str]) -> list[Change]:
    """Warn of tool names that no account has listed. Another account may yet list them."""
    known = set(review.tool_names(tx, connector_id)) if names else set()
    details = (
        f"No account has listed a tool called {name}. {suggestion(name, known, 'Check its name.')}"
        for name in names
        if known and name not in known
    )
    return [Change("warn", "connector", connector_id, detail) for detail in details]
