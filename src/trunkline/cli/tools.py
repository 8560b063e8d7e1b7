"""The `tools` commands, which list, switch and reclassify tools, and accept changed ones."""

from typing import Annotated, Any

import typer

from trunkline.cli.common import (
    ConnectorId,
    ListsByDefault,
    Workspace,
    Yes,
    caller_for,
    confirm,
    with_core,
)
from trunkline.cli.terminal import AsJson, say, show, tell
from trunkline.connectors import connectors, review, tool_rules
from trunkline.connectors.tool_rules import ToolChange
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.policy import ToolClass
from trunkline.store import Tx

Names = Annotated[list[str], typer.Argument(metavar="TOOL...", help="The server's own names.")]
SomeNames = Annotated[list[str] | None, typer.Argument(metavar="[TOOL]...")]

app = typer.Typer()
tools_app = typer.Typer(cls=ListsByDefault)
app.add_typer(tools_app, name="tools")


@tools_app.command("list")
@with_core
async def list_(
    core: Core,
    connector: Annotated[str | None, typer.Argument(help="By default, all of them.")] = None,
    person: Annotated[
        str | None, typer.Option("--as", metavar="EMAIL", help="What a call by them would do.")
    ] = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """List tools with their class and state. This is what `trunkline tools` does."""
    only = connector and (await core.db.read(connectors.named, connector)).id
    if person:
        rows = await _as_person(core, person, workspace, only)
        return show(rows, as_json, empty=f"{person} has no tools there.")
    if workspace:
        raise Problem("--workspace needs --as, since only a person is in a workspace.")
    empty = "No tools yet. Where people sign in, they are read when the first one connects."
    columns = ("name", "class", "state", "ask_first", "locked", "marks", "title")
    for line in (await core.db.read(review.current_notes, only)).left_out if only else ():
        tell(f"Left out: {line}")
    return show(await core.db.read(_as_admin, only), as_json, columns=columns, empty=empty)


@tools_app.command()
@with_core
async def enable(
    core: Core,
    connector: ConnectorId,
    names: Names,
    ask_first: Annotated[
        bool | None, typer.Option("--ask-first/--no-ask-first", help="Whether each call asks.")
    ] = None,
    ask_every_time: Annotated[
        bool | None,
        typer.Option(
            "--ask-every-time/--no-ask-every-time",
            help="Whether each call asks, even if the person has allowed the tool for a while.",
        ),
    ] = None,
    yes: Yes = False,
) -> None:
    """Turn tools on. Locked ones are named in a warning first."""
    if ask_every_time and ask_first is False:
        raise Problem("Give --ask-every-time or --no-ask-first, not both.")
    wanted = ToolChange(enabled=True, ask_first=ask_first, ask_every_time=ask_every_time)
    await _change(core, connector, names, wanted, "on", yes)


@tools_app.command()
@with_core
async def disable(core: Core, connector: ConnectorId, names: Names) -> None:
    """Turn tools off."""
    await _change(core, connector, names, ToolChange(enabled=False), "off")


@tools_app.command("class")
@with_core
async def class_(
    core: Core,
    connector: ConnectorId,
    names: Names,
    kind: Annotated[ToolClass, typer.Argument(metavar="CLASS", case_sensitive=False)],
    yes: Yes = False,
) -> None:
    """Correct the class of tools: reads, changes or destructive."""
    await _change(core, connector, names, ToolChange(kind=kind), f"classed as {kind}", yes)


@tools_app.command()
@with_core
async def diff(core: Core, connector: ConnectorId, names: SomeNames = None) -> None:
    """Show how the definitions marked Changed differ from the accepted ones."""
    _show_diffs((await core.db.read(_changed, connector, names))[1])


@tools_app.command()
@with_core
async def accept(core: Core, connector: ConnectorId, names: SomeNames = None) -> None:
    """Accept changed definitions, and print what was accepted."""
    connector_id, changed = await core.db.read(_changed, connector, names)
    _show_diffs(changed)
    hashes = [body_hash for tool in changed for body_hash in tool.pending]
    if accepted := await core.db.write(review.accept, connector_id, hashes):
        tell(f"Accepted {', '.join(tool.rules.name for tool in accepted)}.")


@tools_app.command()
@with_core
async def instructions(
    core: Core,
    connector: ConnectorId,
    accept: Annotated[bool, typer.Option("--accept", help="Accept what is printed.")] = False,
) -> None:
    """Show the server's instructions, and how any that await review differ."""
    connector_id = (await core.db.read(connectors.named, connector)).id
    notes = await core.db.read(review.current_notes, connector_id)
    for pending in notes.pending:
        say(*notes.diff(pending), "")
    if not notes.pending:
        say(*"\n\n".join(notes.instructions).splitlines())
        tell("Nothing awaits review." if notes.instructions else "The server gives none.")
    elif accept:
        await core.db.write(review.accept, connector_id, list(notes.pending))
        tell("Accepted.")


async def _change(
    core: Core, connector: str, names: list[str], wanted: ToolChange, words: str, yes: bool = False
) -> None:
    connector_id, names = await core.db.read(_named, connector, names)
    found = [tool.rules for tool in await core.db.read(review.listed, connector_id, names)]
    for rules in found:  # raise for an invalid change before asking for confirmation
        tool_rules.apply_change(rules, wanted, warned=True)
    if locked := [rules.name for rules in found if tool_rules.loosens_lock(rules, wanted)]:
        which = "is locked: it" if len(locked) == 1 else "are locked: they"
        confirm(f"{', '.join(locked)} {which} can send, delete or run things for good.", yes)
    await core.db.write(lambda tx: [review.change(tx, connector_id, n, wanted) for n in names])
    say(*(f"{name} is {words}." for name in names))


def _named(tx: Tx, connector: str, names: list[str]) -> tuple[str, list[str]]:
    """Return the connector's id, and the server's own name for each tool in `names`.

    Each may be given by that name or by its exposed name, `connector__tool`.
    """
    connector_id = connectors.named(tx, connector).id
    own = {tool.exposed_name: tool.rules.name for tool in review.listed(tx, connector_id)}
    own |= {name: name for name in own.values()}
    return connector_id, [own.get(name.strip(), name) for name in names]


def _changed(
    tx: Tx, connector: str, names: list[str] | None
) -> tuple[str, list[review.ToolReview]]:
    connector_id, own_names = _named(tx, connector, names or [])
    listed = review.listed(tx, connector_id, own_names or None, most_diffs=None)
    for missing in sorted(set(own_names) - {tool.rules.name for tool in listed}):
        raise NotFound(f"{connector_id} has no tool called {missing[:64]}.")
    return connector_id, [tool for tool in listed if tool.pending]


def _show_diffs(changed: list[review.ToolReview]) -> None:
    for tool in changed:
        for pending in tool.pending:
            say(tool.rules.name, *tool.diff(pending), "")
    if not changed:
        tell("No definition is marked Changed.")


def _as_admin(tx: Tx, only: str | None) -> list[dict[str, Any]]:
    shared = [c.id for c in connectors.by_id(tx, only).values() if only or not c.owner_id]
    return [
        {
            "name": tool.exposed_name,
            "connector": connector_id,
            "tool": tool.rules.name,
            "title": tool.title,
            "class": tool.rules.kind,
            "state": "on" if tool.rules.enabled else "off",
            "ask_first": tool.rules.ask_first,
            "ask_every_time": tool.rules.ask_every_time,
            "locked": tool.rules.locked,
            "marks": ["New"] * tool.is_new
            + ["Changed"] * bool(tool.pending)
            + ["No longer listed"] * (not tool.listed),
        }
        for connector_id in shared
        for tool in review.listed(tx, connector_id)
    ]


async def _as_person(
    core: Core, email: str, workspace: str | None, only: str | None
) -> list[dict[str, Any]]:
    context = await core.pipeline.open(await core.db.read(caller_for, email, workspace))
    rows = []
    for connector in (c for c in context.granted() if only in (None, c.id)):
        for whole in context.judge_accounts(connector):
            account = whole.connection
            actions = await context.judge(connector, account)
            rows += [
                {
                    "name": action.tool.exposed_name or f"{connector.id}__*",
                    "account": account and account.label,
                    "class": action.tool.rules.kind if actions else None,
                    "decision": action.decision.verdict,
                    "reason": action.decision.reason,
                }
                for action in actions or [whole]
            ]
    return rows
