"""Import another product's MCP servers: read the file, try each server, and save them.

Who gets what is planned with no lock held. It is saved in batches, and undone if one fails.
The import page works in two steps, so a file and its preview are kept, sealed, between them.
"""

import asyncio
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select

from trunkline.backends.openapi_source import Operations
from trunkline.clock import HOUR
from trunkline.connections import setup
from trunkline.connections.setup import Plan
from trunkline.connectors import (
    Auth,
    AuthKind,
    Connector,
    Draft,
    catalog,
    connectors,
    grants,
    review,
    tool_rules,
)
from trunkline.connectors.naming import LONGEST_ID, fit_connector_id
from trunkline.connectors.tool_rules import ALL_TOOLS, NO_TOOLS, ToolNames
from trunkline.core import Core
from trunkline.egress import clean_url, origin
from trunkline.egress.urls import is_key
from trunkline.errors import NotFound, Problem
from trunkline.fairness import bulk_work
from trunkline.identity import accounts, teams
from trunkline.provisioning import (
    access_review,
    checking,
    documents,
    import_formats,
    import_history,
    import_sheet,
    stdio_bridge,
)
from trunkline.provisioning.access_review import ADMINS, EVERYONE, Had, Review
from trunkline.provisioning.checking import Progress
from trunkline.provisioning.import_formats import Blank, Filler, Server
from trunkline.provisioning.import_history import Imported, ImportState, Outcome
from trunkline.provisioning.import_sheet import Subject
from trunkline.provisioning.redaction import shown_url
from trunkline.provisioning.roster import Roster
from trunkline.provisioning.tables import import_uploads as uploads
from trunkline.store import Database, Tx, new_id

NO_AUTH = Auth(kind=AuthKind.NONE)
SIGN_IN = Auth(kind=AuthKind.OAUTH)
MOST_NAMED = 3
ADDED_AT_ONCE = 1000
KEY_IN_ADDRESS = (
    "Its address seems to hold a key, and admins can see an address. If the server also takes "
    "the key in a header, move it there."
)
UPLOAD_LIFETIME = HOUR


class Source(Struct, frozen=True):
    name: str
    content: bytes
    sheet_name: str = ""
    sheet: bytes | None = None  # the CSV of who had which tool
    answers: dict[str, str] = {}  # for its placeholders


class Planned(NamedTuple):
    server: Server
    id: str
    plan: Plan | None = None  # None if the server is skipped
    cause: str = ""  # why the connector starts off, or is skipped


class _Tried(NamedTuple):
    """The connector and tools that saving a plan would produce, as found by a dry run."""

    connector: Connector
    listed: list[str]  # its tools' names
    classes: dict[str, str]


class _Copy(NamedTuple):
    """A connector that is ready to be saved, with who gets it."""

    plan: Plan
    cause: str
    granted: grants.Grants
    review: Review | None


async def find_blanks(core: Core, source: Source) -> list[Blank]:
    """Return the placeholders of the servers that are new, whether answered or not."""
    found, _ = await asyncio.to_thread(_read, source)
    existing = await core.db.read(connectors.by_id)
    new = (server for server, connector_id in found if connector_id not in existing)
    return list({blank.name: blank for server in new for blank in server.blanks}.values())


async def run(
    core: Core, source: Source, *, dry_run: bool = False, progress: Progress = lambda _: None
) -> Imported:
    """Import the servers, or with `dry_run` only report what would happen."""
    with bulk_work():
        return await _run(core, source, dry_run, progress)


async def _run(core: Core, source: Source, dry_run: bool, progress: Progress) -> Imported:
    found, rows = await asyncio.to_thread(_read, source)
    existing = await core.db.read(connectors.by_id)
    planned = await checking.check_each(lambda pair: _plan(core, *pair, existing), found, progress)
    tried = {
        each.id: await checking.write(core.db, partial(_try_saving, each.plan), dry_run=True)
        for each in planned
        if each.plan
    }
    imported, roster, copies = await core.db.read(_plan_access, source.name, planned, tried, rows)
    if dry_run or not copies:
        return imported
    return imported._replace(id=await _save(core.db, imported, roster, copies))


def _read(source: Source) -> tuple[list[tuple[import_formats.Server, str]], import_sheet.Sheet]:
    document = documents.parse(source.name, source.content)
    inputs = import_formats.inputs_in(document)
    found = [
        import_formats.read_server(key, entry, Filler(source.answers, inputs))
        for key, entry in import_formats.servers_in(document)
    ]
    keys = [server.key for server in found]
    rows = {} if source.sheet is None else import_sheet.read(source.sheet_name, source.sheet, keys)
    return list(zip(found, ids_for(keys), strict=True)), rows


def ids_for(keys: Sequence[str]) -> list[str]:
    """Return a connector id for each key. A valid key is kept, and clashes get a number."""
    ids: dict[str, int] = {}
    fitted = [fit_connector_id(key) for key in keys]
    for index in sorted(range(len(keys)), key=lambda index: fitted[index] != keys[index]):
        numbered = (f"{fitted[index][: LONGEST_ID - 5]}-{number}" for number in count(2))
        free = (each for each in numbered if each not in ids and each not in fitted)
        ids[next(free) if fitted[index] in ids else fitted[index]] = index
    return sorted(ids, key=ids.__getitem__)


async def _plan(core: Core, server: Server, connector_id: str, existing: Container[str]) -> Planned:
    """Try a server, and decide whether its connector starts on, starts off or is skipped."""
    if connector_id in existing:
        cause = "A connector with this id is already here, and was left as it is."
        return Planned(server, connector_id, cause=cause)
    causes, draft = list(server.obstacles), _draft(server, connector_id)
    if not server.enabled:
        causes.append("It is switched off in the file.")
    if not causes:
        try:
            return Planned(server, connector_id, await _checked(core, server, draft))
        except Problem as problem:
            causes.append(problem.message)
    # Save it switched off, dropping one part after another until the rest is valid.
    plain = replace(draft, name=None, description=None)
    no_auth, no_url = replace(plain, auth=NO_AUTH), replace(plain, url=None)
    for attempt in (
        draft,
        plain,
        no_auth,
        no_url,
        Draft(id=connector_id, operations=draft.operations),
    ):
        try:
            off = await core.setup.check(attempt, None, unchecked=True, incomplete=True)
            return Planned(server, connector_id, off, " ".join(dict.fromkeys(causes)))
        except Problem as problem:
            causes.append(problem.message)
    return Planned(server, connector_id, cause=causes[-1])


async def _checked(core: Core, server: Server, draft: Draft) -> Plan:
    try:
        plan = await core.setup.check(draft, None)
        if server.auth or not await core.setup.calls_need_sign_in(plan.after):
            return plan
    except Problem as problem:
        if server.auth or server.openapi or problem.field != "auth":
            return await _with_sign_in_beside_headers(core, draft, problem)
    # The file names no credential and the server wants one, so the old client used OAuth.
    return await core.setup.check(replace(draft, auth=SIGN_IN), None)


async def _with_sign_in_beside_headers(core: Core, draft: Draft, refusal: Problem) -> Plan:
    """Retry with OAuth plus the file's headers, if the headers alone failed to authenticate.

    Headers that hold no key may only name a tenant. In any other case, `refusal` is raised.
    """
    headers = draft.auth.headers if draft.auth and draft.auth.kind is AuthKind.SHARED else None
    if headers and refusal.field == "auth" and not any(is_key(*each) for each in headers.items()):
        with suppress(Problem):
            beside = replace(draft, auth=replace(SIGN_IN, headers=headers))
            return await core.setup.check(beside, None)
    raise refusal


def _draft(server: Server, connector_id: str) -> Draft:
    entry = catalog_entry(server.url) if server.openapi is None else None
    return Draft(
        id=connector_id,
        catalog=entry.id if entry else None,
        name=server.name or (None if entry else server.key.strip() or None),
        description=server.description or None,
        url=server.url or None,
        openapi=server.openapi or None,
        operations=None if server.openapi is None else Operations(),
        auth=server.auth or (SIGN_IN if entry and entry.auth == "oauth" else NO_AUTH),
        timeout=server.timeout,
    )


def catalog_entry(url: str) -> catalog.Entry | None:
    """Find the catalog's entry for a URL, so that its corrections and locks apply."""
    try:
        host, address = origin(clean_url(url)), clean_url(url).partition("?")[0].rstrip("/")
    except Problem:
        return None
    there = [e for e in catalog.entries() if e.is_hosted_at(host) and _signs_in_at(e, address)]
    exact = (entry for entry in there if entry.url.rstrip("/") == address)
    return next(exact, there[0] if len(there) == 1 else None)


def _signs_in_at(entry: catalog.Entry, address: str) -> bool:
    """Return whether the entry's OAuth resource covers this address.

    A provider may keep an older server on the same host, which refuses the new one's tokens.
    """
    resource = entry.oauth and entry.oauth.resource
    return not resource or address.startswith(resource.rstrip("/"))


def _try_saving(plan: Plan, tx: Tx) -> _Tried:
    connector = setup.commit(tx, plan)
    listed = review.tool_names(tx, connector.id)
    return _Tried(connector, listed, tool_rules.classes_by_name(tx, connector.id))


def _plan_access(
    tx: Tx,
    name: str,
    planned: Sequence[Planned],
    tried: Mapping[str, _Tried],
    rows: import_sheet.Sheet,
) -> tuple[Imported, Roster, list[_Copy]]:
    """Work out who is added, who gets each connector, and what they gain. This only reads."""
    roster = Roster(tx)
    named = (subject for each in planned if each.plan for subject in rows.get(each.server.key, {}))
    roster.plan_missing(subject.name for subject in named if subject.kind == "person")
    outcomes, copies, ports = [], [], count(stdio_bridge.FIRST_PORT)
    for server, connector_id, plan, cause in planned:
        outcome = Outcome(id=connector_id, name=server.key, state=ImportState.SKIPPED, note=cause)
        if plan:
            connector, listed, classes = tried[connector_id]
            stated = _stated(server, rows.get(server.key, {}))
            granted, had = _grants(roster, server, stated, listed)
            to_review = access_review.plan(tx, granted, had, classes, roster)
            copies.append(_Copy(plan, cause, granted, to_review))
            outcome = Outcome(
                id=connector_id,
                name=connector.name,
                state=ImportState.ON if connector.enabled else ImportState.OFF,
                url=shown_url(connector.url),
                auth=connector.auth.kind,
                tools=len(listed) if plan.discovered else None,
                access=_in_words(list(stated)),
                note=_note(server, connector, cause),
                gains=to_review.gains if to_review else [],
            )
        program = server.program
        bridge = stdio_bridge.bridge(program, connector_id, next(ports)) if program else None
        outcomes.append(replace(outcome, bridge=bridge))
    new_people, new_groups = (
        [p.email for p in roster.new_people],
        [t.name for t in roster.new_teams],
    )
    return Imported(None, name, outcomes, new_people, new_groups), roster, copies


async def _save(db: Database, imported: Imported, roster: Roster, copies: Sequence[_Copy]) -> str:
    """Save an import, and return its id.

    Grants are saved last, so that a killed import gives nobody a tool that awaits review.
    """
    import_id = new_id()

    def add_connectors(tx: Tx, batch: Sequence[_Copy]) -> None:
        for plan, cause, _, to_review in batch:
            connector_id = setup.commit(tx, plan).id
            import_history.add_connector(tx, import_id, connector_id)
            if cause:
                connectors.flag(tx, connector_id, cause)
            if to_review:
                access_review.begin(tx, connector_id, to_review.had, to_review.free)

    def grant(tx: Tx, batch: Sequence[_Copy]) -> None:
        for copy in batch:
            grants.replace(tx, copy.plan.after.id, copy.granted)

    await db.write(import_history.record, import_id, imported, roster)
    try:
        await db.write_in_batches(add_connectors, copies, 1)
        await db.write_in_batches(teams.add_all, roster.new_teams, ADDED_AT_ONCE)
        await db.write_in_batches(accounts.add_all, roster.new_people, ADDED_AT_ONCE)
        await db.write_in_batches(grant, copies, 1)
    except BaseException:
        await import_history.take_back(db, import_id)
        raise
    return import_id


def _note(server: Server, connector: Connector, cause: str) -> str:
    if not cause and connector.auth.per_person:
        cause = "Each person connects their own account."
    elif not (cause or connector.proven):
        cause = "The key is not yet proven: the server lists its tools for anyone."
    if shown_url(connector.url) != connector.url:
        cause = f"{cause} {KEY_IN_ADDRESS}".strip()
    if connector.id != server.key:
        cause = f"{_renamed(server.key, connector.id)} {cause}".strip()
    return cause


def _renamed(key: str, connector_id: str) -> str:
    if connector_id == key.lower():
        why = "ids are in lower case"
    elif connector_id == fit_connector_id(key):
        why = "it must fit in a tool's name"
    else:
        why = "another entry has its id"
    return f"The key “{key[:80]}” became the id {connector_id}, since {why}."


def _stated(server: Server, rows: Mapping[Subject, ToolNames]) -> dict[Subject, ToolNames]:
    """Return who had which of a server's tools, by the CSV and by the file itself."""
    stated = {**rows, **{Subject("group", name): ALL_TOOLS for name in server.groups}}
    if server.everyone:
        stated[Subject("everyone")] = ALL_TOOLS
    return stated


def _grants(
    roster: Roster, server: Server, stated: Mapping[Subject, ToolNames], listed: Sequence[str]
) -> tuple[grants.Grants, Had]:
    """Return grants for whoever had any of a server's tools, and the tools that each had.

    `listed` holds the server's tool names, if they have been read.
    """
    spelling = _spellings(server.key, listed)
    most = _respelled(server.tools, spelling) & ~_ignored(server.ignored, listed)
    had, ids = {ADMINS: most}, {kind: set[str]() for kind in ("person", "group", "everyone")}
    for (kind, name), tools in stated.items():
        if kind == "everyone":
            subject_id = EVERYONE
        else:
            subject_id = roster.person_id(name) if kind == "person" else roster.team_id(kind, name)
        ids[kind].add(subject_id)
        had[subject_id] = had.get(subject_id, NO_TOOLS) | (_respelled(tools, spelling) & most)
    wanted = grants.Grants(
        everyone=bool(ids["everyone"]),
        people=frozenset(ids["person"]),
        teams=frozenset(ids["group"]),
    )
    return wanted, had


def _spellings(key: str, listed: Sequence[str]) -> dict[str, str]:
    """Map the names that other products show for each tool to the server's own name."""
    forms = ("mcp__{1}__{0}", "{0}_mcp_{1}", "{1}__{0}", "{1}-{0}", "{0}")
    loose = {form.format(name, key).lower(): name for form in forms for name in listed}
    return loose | {name: name for name in listed}


def _respelled(tools: ToolNames, spelling: Mapping[str, str]) -> ToolNames:
    names = (spelling.get(name) or spelling.get(name.lower(), name) for name in tools.names)
    return ToolNames(frozenset(names), tools.all_but)


def _ignored(patterns: Sequence[str], listed: Sequence[str]) -> ToolNames:
    if not listed:  # any tool may turn out to match a wildcard
        return ALL_TOOLS if any("*" in p for p in patterns) else ToolNames(frozenset(patterns))
    matching = (name for name in listed if any(fnmatch(name.lower(), p.lower()) for p in patterns))
    return ToolNames(frozenset(matching))


def _in_words(subjects: Sequence[Subject]) -> str:
    if Subject("everyone") in subjects:
        return "everyone"
    names = sorted({s.name.lower(): s.name for s in subjects}.values(), key=str.lower)
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more or "admins only"


class Upload(Struct, frozen=True):
    source: Source
    blanks: list[Blank]
    preview: Imported


async def preview_upload(core: Core, source: Source) -> Upload:
    """Run the import as a dry run. This contacts every server, so the result is kept."""
    blanks = await find_blanks(core, source)
    return Upload(source, blanks, await run(core, source, dry_run=True))


def keep_upload(tx: Tx, person_id: str, upload_id: str, upload: Upload) -> None:
    delete_expired_uploads(tx)
    sealed = tx.vault.seal(uploads.c.source, upload_id, upload)
    tx.upsert(uploads, id=upload_id, person_id=person_id, source=sealed, created_at=tx.now)


def get_upload(tx: Tx, person_id: str, upload_id: str) -> Upload:
    theirs = select(uploads.c.source).filter_by(id=upload_id, person_id=person_id)
    if sealed := tx.scalar(theirs.where(uploads.c.created_at > tx.now - UPLOAD_LIFETIME)):
        return tx.vault.open(uploads.c.source, upload_id, sealed, Upload)
    raise NotFound("This preview has been imported, or is over an hour old. Choose the file again.")


def delete_upload(tx: Tx, person_id: str, upload_id: str) -> None:
    tx.execute(uploads.delete().filter_by(id=upload_id, person_id=person_id))


def delete_expired_uploads(tx: Tx) -> None:
    tx.execute(uploads.delete().where(uploads.c.created_at <= tx.now - UPLOAD_LIFETIME))
