"""Apply a setup file: set what it gives and keep what it leaves out, all or nothing.

Everything that needs the network is checked first. One transaction then saves the result.
"""

import asyncio
import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from trunkline import settings
from trunkline.audit_stream import streams
from trunkline.connections import setup
from trunkline.connectors import Connector, connectors, grants, review, rules, tools
from trunkline.connectors.tool_rules import ToolChange
from trunkline.core import Core
from trunkline.errors import NotFound, Problem, suggestion
from trunkline.gateway import client_governance
from trunkline.identity import service_accounts, teams
from trunkline.policy.rules import Rule
from trunkline.provisioning import checking, setup_file
from trunkline.provisioning.checking import Progress
from trunkline.provisioning.documents import Document, Place
from trunkline.provisioning.sections import SECTIONS, refuse_interception
from trunkline.provisioning.setup_file import Access, Change, ConnectorEntry, Lists, Roster
from trunkline.provisioning.validation import Mistakes
from trunkline.store import Tx

READ_AGAIN_SECONDS = 5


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
    mistakes = Mistakes(document)
    sections, lists = setup_file.read(document, variables, mistakes)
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

    def save(tx: Tx) -> list[Change]:
        before = settings.read(tx)
        changes = _save(tx, sections, lists, plans, mistakes)
        if not on_server:  # again, since the settings may have changed during the checks
            refuse_interception(tx, before, settings.read(tx))
        return changes

    return await checking.write(core.db, save, dry_run=dry_run)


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


def _save(
    tx: Tx,
    sections: dict[str, dict[str, Any]],
    lists: Lists,
    plans: Sequence[setup.Plan | Problem],
    mistakes: Mistakes,
) -> list[Change]:
    tx.lock("setup file")
    changes = []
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
    roster = Roster(tx)
    declared: dict[teams.Kind, list[str]] = {"group": lists.groups, "workspace": lists.workspaces}
    for kind, names in declared.items():
        for index, name in enumerate(names):
            with mistakes.at(f"{kind}s", index):
                roster.team_id(kind, name)
    roster.apply(lists.people, mistakes)
    for index, account in enumerate(lists.service_accounts):
        with mistakes.at("service_accounts", index):
            roster.apply_service_account(account)
    changes += roster.changes
    for index, (entry, plan) in enumerate(zip(lists.connectors, plans, strict=True)):
        place = ("connectors", index)
        granted = None
        if entry.access is not None:
            granted = _grants(tx, roster, entry.access, (*place, "access"), mistakes)
        with mistakes.at(*place):
            if isinstance(plan, Problem):
                raise plan
            changes += _save_connector(tx, entry, plan, granted, place, mistakes)
    mistakes.raise_any()
    return changes


def _save_stream(tx: Tx, entry: setup_file.StreamEntry) -> list[Change]:
    before = streams.find(tx, entry.id.strip().lower())
    is_signed = entry.secret or (before and before.collector.secret)
    if entry.format is streams.Format.WEBHOOK and not is_signed:  # one made here would go unseen
        raise Problem("Give a secret: whsec_ and then 32 random bytes in base64.", field="secret")
    stream, changed = streams.save(tx, entry.id, entry)
    change = Change("change" if before else "add", "audit stream", stream.id, stream.origin)
    return [change] if changed else []


def _grants(
    tx: Tx, roster: Roster, access: Access, place: Place, mistakes: Mistakes
) -> grants.Grants:
    person_ids, team_ids = set(), set()
    for index, email in enumerate(access.people):
        with mistakes.at(*place, "people", index):
            person_ids.add(roster.person_id(email))
    for index, account_id in enumerate(access.service_accounts):
        with mistakes.at(*place, "service_accounts", index):
            person_ids.add(service_accounts.get(tx, account_id).id)
    named: dict[teams.Kind, list[str]] = {"group": access.groups, "workspace": access.workspaces}
    for kind, names in named.items():
        for index, name in enumerate(names):
            with mistakes.at(*place, f"{kind}s", index):
                try:
                    team_ids.add(teams.id_of(tx, kind, name))
                except NotFound as missing:
                    advice = f"A new one goes in the file's own list of {kind}s."
                    raise NotFound(f"{missing.message} {advice}") from None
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
    """Return whether the server's tools changed, and not only the id of their listing.

    The id also changes when a listing drops a definition that an accepted one has replaced.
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
