"""Commands for connectors and people's connections to them, with `doctor` and `events`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from trunkline.backends.openapi_source import LARGEST_DOCUMENT, Operations, check_size
from trunkline.cli.common import (
    Account,
    ConnectorId,
    Email,
    ListsByDefault,
    Yes,
    confirm,
    secret,
    with_core,
)
from trunkline.cli.terminal import AsJson, progress, say, show, tell
from trunkline.connections import connections, openapi, roster, setup, tool_discovery
from trunkline.connections.connections import connect_path, slot_for
from trunkline.connectors import Auth, AuthKind, Draft, catalog, connectors, grants
from trunkline.connectors.review import tool_counts
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, audit
from trunkline.provisioning import access_review
from trunkline.provisioning.doctor import examine, subject_named
from trunkline.provisioning.redaction import shown_url
from trunkline.store import Tx
from trunkline.wording import counted

COLUMNS = ("id", "name", "state", "auth", "tools_on", "tools", "connections", "url")
app = typer.Typer()
connectors_app = typer.Typer(cls=ListsByDefault)
events_app = typer.Typer()
app.add_typer(connectors_app, name="connectors")
app.add_typer(events_app, name="events", no_args_is_help=True)


@connectors_app.command("list")
@with_core
async def list_(core: Core, as_json: AsJson = False) -> None:
    """List every connector. This is what `trunkline connectors` does."""
    empty = "No connectors yet. Try `trunkline catalog list`, then `trunkline connectors add ID`."
    rows = await core.db.read(_rows)
    show(rows, as_json, columns=COLUMNS, empty=empty)
    notes = [f"{row['id']}: {row['attention']}" for row in rows if row["attention"]]
    if notes and not as_json:
        say("", *notes)


@connectors_app.command()
@with_core
async def add(
    core: Core,
    what: Annotated[str, typer.Argument(metavar="ENTRY_OR_URL", help="A catalog id, or a URL.")],
    id_: Annotated[str | None, typer.Option("--id", help="By default, from its name.")] = None,
    name: Annotated[str | None, typer.Option(help="What people see.")] = None,
    auth: Annotated[
        AuthKind | None,
        typer.Option(case_sensitive=False, help="A shared key is asked for, or read from input."),
    ] = None,
    header: Annotated[str | None, typer.Option(help="For a key that is not a bearer.")] = None,
    variables: Annotated[
        list[str] | None, typer.Option("--var", help="NAME=VALUE, for a variable of the entry.")
    ] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="Grant it to everyone.")] = False,
    document: Annotated[
        str | None,
        typer.Option("--openapi", metavar="URL_OR_FILE", help="For a REST API: its document."),
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Pick this tag's operations.")] = None,
    operation: Annotated[list[str] | None, typer.Option(help="Pick this operation.")] = None,
    query: Annotated[str | None, typer.Option(help="For a key that goes in the query.")] = None,
) -> None:
    """Add a connector, once its server has answered. A setup file can say more."""
    is_url = any(character in what for character in ":/.")
    entry = None if is_url else catalog.find(what.strip().lower())
    kind = auth or AuthKind(entry.auth if entry else "none")
    if entry and kind in (AuthKind.SHARED, AuthKind.TOKEN):
        header = header or entry.header
    key = (
        {"api_key" if header or query else "bearer": secret("Key")}
        if kind is AuthKind.SHARED
        else {}
    )
    credential = msgspec.convert({"kind": kind, "header": header, "query": query, **key}, Auth)
    url, entry_id = (what, None) if is_url else (None, what)
    values: dict[str, str | int] = dict(each.partition("=")[::2] for each in variables or ())
    draft = Draft(
        id=id_, name=name, url=url, catalog=entry_id, variables=values or None, auth=credential
    )
    if document:
        given, picked = (
            _document(document),
            Operations(tags=(*(tag or ()),), names=(*(operation or ()),)),
        )
        draft = msgspec.structs.replace(draft, **given, operations=picked)
    elif tag or operation:
        raise Problem("--tag and --operation pick from a document. Give it with --openapi.")
    with progress("Checking the server"):
        plan = await core.setup.check(draft, None)
        if auth is None and await core.setup.calls_need_sign_in(plan.after):
            signing_in = msgspec.structs.replace(draft, auth=Auth(kind=AuthKind.OAUTH))
            plan = await core.setup.check(signing_in, None)

    added = await core.db.write(setup.commit_with_access, plan, grants.Grants(everyone=everyone))
    say(f"Added {added.id}, read-only, for {'everyone' if everyone else 'admins only'}.")
    if not added.proven:
        say("The key is not yet proven: the server lists its tools for anyone.")
    if added.openapi:
        say(f"`trunkline connectors operations {added.id}` names any that cannot be used.")
    if added.auth.uses_connections:
        say(f"Next: trunkline connect EMAIL {added.id}")


@connectors_app.command()
@with_core
async def operations(
    core: Core,
    what: Annotated[
        str, typer.Argument(metavar="CONNECTOR_URL_OR_FILE", help="A connector, or a document.")
    ],
    as_json: AsJson = False,
) -> None:
    """List a REST API's operations, with the base URL and sign-in that its document proposes."""
    system = await core.settings()
    with progress("Reading the document"):
        if any(character in what for character in ":/."):
            found = await openapi.preview(core.egress, system, Draft(**_document(what)), None)
        else:
            saved = await core.db.read(connectors.named, what)
            found = await openapi.survey(core.db, core.egress, core.credentials, saved, "")
    columns = ("name", "method", "path", "tags", "picked", "problem")
    show(msgspec.to_builtins(found.operations), as_json, columns=columns, empty="It has none.")
    auth = ", ".join(f"{name}: {value}" for name, value in found.auth.items() if value)
    tell(f"The document proposes the base URL {found.urls[0] or '/'}, and auth of {auth}.")


def _document(given: str) -> dict[str, Any]:
    """Return the `Draft` keyword argument for an OpenAPI document, given by URL or file path."""
    if "://" in given:
        return {"openapi": given}
    try:
        with Path(given).expanduser().open("rb") as file:
            content = file.read(LARGEST_DOCUMENT + 1)
    except OSError as error:
        raise Problem(f"{given} could not be read: {error.strerror}.") from None
    check_size(content)
    return {"openapi_document": openapi.text_of(content)}


@connectors_app.command()
@with_core
async def on(core: Core, connector: ConnectorId) -> None:
    """Switch a connector on."""
    await _switch(core, connector, True)


@connectors_app.command()
@with_core
async def off(core: Core, connector: ConnectorId) -> None:
    """Switch a connector off. Its settings and connections are kept."""
    await _switch(core, connector, False)


@connectors_app.command()
@with_core
async def read(core: Core, connector: ConnectorId) -> None:
    """Read a connector's tools again, with every account that is connected."""
    found = await core.db.read(connectors.named, connector)
    held = await core.db.read(tool_discovery.readable, found.id)
    failures = []
    with progress(f"Reading the tools of {found.id}") as step:
        if not held:
            await core.linker.read_again(found.id, "")
        for number, connection_id in enumerate(held, 1):
            step(f"Reading with account {number} of {len(held)}")
            try:
                await core.linker.read_tools(found.id, connection_id)
            except Problem as problem:
                failures.append(problem.message)
    if failures:
        raise Problem(f"{len(failures)} of {counted(len(held), 'account')} failed. {failures[0]}")
    say(f"Read the tools of {found.id}. `trunkline tools list {found.id}` marks New and Changed.")


@connectors_app.command()
@with_core
async def review(
    core: Core,
    connector: ConnectorId,
    agree: Annotated[bool, typer.Option("--confirm", help="Agree, ending the review.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show who gains tools through an imported connector that is marked Review access."""
    found = await core.db.read(connectors.named, connector)
    if found.id not in await core.db.read(access_review.pending):
        raise Problem(f"{found.id} is not marked Review access.")
    gains = await core.db.read(access_review.gains, found.id)
    rows = [{"who": who, "tools": tools, "gains": summary} for who, tools, summary in gains]
    show(rows, as_json, columns=("who", "gains"), empty="Nobody gains tools any more.")
    if agree:
        seen = access_review.digest(gains)
        if await core.db.write(access_review.save_access, found.id, lambda same: same, seen):
            raise Problem("The gains have just changed, so the review is open. Run this again.")
        tell("Reviewed. The held tools that only read are now on, unless an admin turned them off.")


@connectors_app.command()
@with_core
async def delete(core: Core, connector: ConnectorId, yes: Yes = False) -> None:
    """Delete a connector, with its settings, connections and stored tokens."""
    found = await core.db.read(connectors.named, connector)
    held = counted(
        (await core.db.read(roster.connection_counts))[found.id].connections, "connection"
    )
    confirm(f"This deletes {found.id} for good, with its settings and {held}.", yes)
    await core.setup.delete(found.id)
    say(f"Deleted {found.id}.")


async def _switch(core: Core, connector: str, enabled: bool) -> None:
    found = await core.db.read(connectors.named, connector)
    with progress("Checking the server"):
        await core.setup.edit(found.id, Draft(enabled=enabled))
    say(f"{found.id} is {'on' if enabled else 'off'}.")


def _rows(tx: Tx) -> list[dict[str, Any]]:
    tools = tool_counts(tx)
    held, in_review = roster.connection_counts(tx), access_review.pending(tx)
    return [
        {
            "id": each.id,
            "name": each.name,
            "state": "on" if each.enabled else "off",
            "auth": each.auth.kind,
            "tools_on": tools[each.id].on,
            "tools": tools[each.id].total,
            "new_tools": tools[each.id].new,
            "changed_tools": tools[each.id].changed,
            "connections": held[each.id].connections,
            "url": shown_url(each.url),
            "catalog": each.catalog_id,
            "personal": each.owner_id is not None,
            "attention": each.attention or ("Review access" if each.id in in_review else None),
        }
        for each in connectors.by_id(tx).values()
    ]


@app.command()
@with_core
async def connect(
    core: Core,
    email: Email,
    connector: ConnectorId,
    label: Annotated[str, typer.Option(help="Tells several accounts apart.")] = "",
) -> None:
    """Connect a person's account. The token is asked for, or read from the input.

    For a connector that uses OAuth, this prints the link at which the person signs in.
    """
    person = await core.db.read(accounts.by_email, email)
    found = await core.db.read(connectors.named, connector)
    if not found.granted_to(person):
        raise Problem(f"{person.label} does not have access to {found.id}. Grant it first.")
    await core.db.read(slot_for, person.id, found.id, label)
    if found.auth.kind is AuthKind.OAUTH:
        tell(f"{person.label} signs in to {found.name} at this link, which works only for them:")
        path = connect_path(found.id, person.id, label=label)
        return say((await core.settings()).public_url + path)
    token = secret(f"{found.name} token")
    with progress("Checking the token"):
        connection = await core.linker.connect_token(person.id, found.id, token, label)
    await core.db.write(audit.record, "connected an account for", person.label, found.id)
    return say(f"Connected {person.label} to {found.name} as {connection.name}.")


@app.command()
@with_core
async def disconnect(
    core: Core,
    email: Email,
    connector: ConnectorId,
    label: Annotated[str | None, typer.Option(help="Which of several accounts.")] = None,
) -> None:
    def end(tx: Tx) -> str:
        person, found = accounts.by_email(tx, email), connectors.named(tx, connector)
        held = connections.of_person(tx, person.id).get(found.id, [])
        if not held:
            raise NotFound(f"{person.label} has not connected {found.name}.")
        is_plain = label is None and len(held) == 1
        meant = held[0] if is_plain else connections.labelled(held, label or "")
        if meant is None:
            raise Problem(f"Set --label to one of: {', '.join(c.label for c in held)}.")
        connections.revoke(tx, found.id, meant.id)
        return f"Disconnected {person.label} from {found.name} ({meant.name})."

    say(await core.db.write(end))


@app.command()
@with_core
async def doctor(
    core: Core,
    target: Annotated[str, typer.Argument(help="A server's URL, or a connector's id.")],
    email: Annotated[
        str | None, typer.Option("--as", metavar="EMAIL", help="Try this person's account.")
    ] = None,
    account: Account = None,
    as_json: AsJson = False,
) -> None:
    """Try each step from a server's address to its tools. Nothing is changed or registered."""
    subject = await subject_named(core, target, email, account)
    with progress(f"Trying {subject.connector.origin}"):
        report = await examine(subject, await core.settings(), core.clock)
    show(msgspec.to_builtins(report.findings), as_json)
    if report.first("failed"):
        raise typer.Exit(1)


@events_app.command("url")
@with_core
async def new_url(core: Core, connector: ConnectorId) -> None:
    """Print a new inbound URL. It cannot be shown again, and the one before stops working."""
    from trunkline.automations import events  # loads the web framework

    say(await core.db.write(lambda tx: events.new_url(tx, events.of_connector(tx, connector))))


@events_app.command()
@with_core
async def remove(core: Core, connector: ConnectorId) -> None:
    """Remove a connector's inbound URL."""
    from trunkline.automations import events  # loads the web framework

    await core.db.write(lambda tx: events.remove_url(tx, events.of_connector(tx, connector)))
