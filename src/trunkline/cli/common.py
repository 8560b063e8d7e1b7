"""What the commands share: options, prompts, file input, and opening the core."""

import asyncio
import contextlib
import functools
import getpass
import inspect
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, Concatenate, ParamSpec

import typer
from typer.core import TyperArgument, TyperGroup

from trunkline.calls import Call
from trunkline.cli.terminal import inert
from trunkline.core import Core, open_core
from trunkline.errors import Problem
from trunkline.identity import Caller, accounts, audit, teams
from trunkline.policy import Surface
from trunkline.protocol import Json
from trunkline.settings import Environment
from trunkline.store import Tx

LONGEST_SECRET = 1 << 20

Email = Annotated[str, typer.Argument(metavar="EMAIL", help="The person's address.")]
ConnectorId = Annotated[str, typer.Argument(metavar="CONNECTOR", help="The connector's id.")]
ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="As in tickets__create_ticket.")]
Account = Annotated[str | None, typer.Option(metavar="LABEL", help="Which of several accounts.")]
Workspace = Annotated[
    str | None, typer.Option(metavar="NAME", help="Count the grants of this workspace only.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before going ahead.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")]
P = ParamSpec("P")


def workspace_id(tx: Tx, name: str | None) -> str | None:
    return None if name is None else teams.id_of(tx, "workspace", name)


def confirm(question: str, yes: bool) -> None:
    """Ask before an action that cannot be undone. With no terminal, fail unless --yes is given."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Problem(f"{question} Add --yes to go ahead.")
    typer.confirm(inert(f"{question} Go ahead?"), abort=True, err=True)


def secret(prompt: str) -> str:
    """Read a secret from a hidden prompt or stdin, which keeps it out of the shell history."""
    if sys.stdin.isatty():
        return getpass.getpass(inert(f"{prompt}: "))
    return sys.stdin.read(LONGEST_SECRET).removeprefix("\ufeff")


def with_core(
    command: Callable[Concatenate[Core, P], Coroutine[Any, Any, None]],
) -> Callable[P, None]:
    """Turn `async def f(core, ...)` into a command. Put it below `@app.command()`."""

    async def opened(*args: P.args, **kwargs: P.kwargs) -> None:
        audit.actor.set(_operator())
        async with open_core(Environment.from_process()) as core:
            await core.settings()
            await command(core, *args, **kwargs)

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(opened(*args, **kwargs))

    signature = inspect.signature(command)
    visible = signature.replace(parameters=list(signature.parameters.values())[1:])
    run.__signature__ = visible  # type: ignore[attr-defined]
    return run


def _operator() -> str:
    """Name whoever runs the command, for the log of admin changes."""
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        return f"command line ({getpass.getuser()})"
    return "command line"


def caller_for(
    tx: Tx, email: str, workspace: str | None, surface: Surface = Surface.CHAT
) -> Caller:
    """Return the caller that a command acts as when it calls a tool for a person."""
    person, within = accounts.by_email(tx, email), workspace_id(tx, workspace)
    if within and within not in person.editor_of | person.viewer_of:
        raise Problem(f"{person.label} is not in that workspace.")
    return Caller(
        person_id=person.id,
        surface=surface,
        client_id="cli",
        client_name="Command line",
        workspace_id=within,
    )


def call_of(name: str, arguments: Json, account: str | None) -> Call:
    """Build a call from `connector__tool`, or from `connector/tool` with the server's tool name."""
    connector, slash, tool = name.strip().partition("/")
    if slash:
        return Call(tool, arguments, connector.lower(), account)
    connector, underscores, tool = connector.partition("__")
    if not underscores:
        raise Problem("Name a tool as CONNECTOR__TOOL. `trunkline tools list CONNECTOR` has them.")
    return Call(f"{connector.lower()}__{tool}", arguments, account=account)


def read_file(path: str) -> tuple[str, bytes]:
    """Return a file's name and content. `-` reads stdin.

    At most one byte more than the size limit is read, so that the parser can tell that the file is
    too large.
    """
    from trunkline.provisioning.documents import LARGEST_FILE  # loads the YAML parser

    if path == "-":
        return "input", sys.stdin.buffer.read(LARGEST_FILE + 1)
    try:
        with Path(path).open("rb") as file:
            return path, file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Problem(f"{path} cannot be read: {error.strerror}.") from None


class ListsByDefault(TyperGroup):
    """A command group that runs `list` when no subcommand is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first = args[0] if args else "-"
        takes_words = any(isinstance(p, TyperArgument) for p in self.commands["list"].params)
        names_another = first in (*self.commands, *ctx.help_option_names)
        lists = not names_another and (takes_words or first.startswith("-"))
        return super().parse_args(ctx, ["list", *args] if lists else args)
