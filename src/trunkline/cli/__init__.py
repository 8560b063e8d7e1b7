"""The `trunkline` command: find the subcommand, run it, and turn a failure into an exit code.

Only the module of the subcommand that is run gets imported, so that `--help` answers at once.
"""

import errno
import gc
import importlib
import io
import logging
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from trunkline.cli.terminal import say, tell
from trunkline.errors import Problem

# For each command: the module here whose `app` defines it, and its line in `trunkline --help`.
COMMANDS = {
    "activity": ("calls", "Show the log of calls, newest first."),
    "apikey": ("people", "Create, list and revoke personal keys for the REST API."),
    "apply": ("setup", "Set what a setup file gives and keep what it leaves out, all or nothing."),
    "apps": ("apps", "Manage the host products that embed Trunkline, and their keys."),
    "audit": ("audit", "Print the audit stream as JSON lines, and look after its collectors."),
    "backup": ("operations", "Write the whole database to a file, while Trunkline serves."),
    "call": ("calls", "Call a tool as a person, under the same rules as their chat."),
    "catalog": ("catalog", "Browse and check the services that Trunkline knows how to connect."),
    "clients": ("clients", "Register MCP clients by hand, and list or revoke a person's."),
    "connect": ("connectors", "Connect a person's account with a token, or print a sign-in link."),
    "connectors": ("connectors", "List, add, switch and delete connectors."),
    "disconnect": ("connectors", "Forget a person's account at a connector."),
    "doctor": ("connectors", "Try each step from a server's address to its tools."),
    "download-model": ("operations", "Download the tool search model ahead of its first use."),
    "events": ("connectors", "Manage the URLs that services post events to."),
    "export": ("setup", "Print the setup as a file for `apply`, with ${NAME} for each secret."),
    "import": ("setup", "Copy the MCP servers of Claude, Cursor, VS Code, LibreChat or LiteLLM."),
    "invite": ("people", "Print the links with which people choose a password."),
    "key": ("key", "Manage the secret key, which encrypts what Trunkline stores."),
    "move": ("operations", "Copy everything into another, empty database, such as PostgreSQL."),
    "restore": ("operations", "Fill an empty database from a backup."),
    "scim": ("scim", "Let your identity provider add, change and remove people and groups."),
    "serve": ("operations", "Run Trunkline: the pages, /mcp and the background work."),
    "service-accounts": ("service_accounts", "List, add and delete the accounts of bots."),
    "token": ("people", "Create, list and revoke the tokens that MCP clients use."),
    "tools": ("tools", "List a connector's tools, switch and relabel them, accept changed ones."),
    "unlock": ("people", "Let in someone who is locked out, such as the only admin."),
    "why": ("calls", "Say why a person can or cannot use a tool, and who can change that."),
}


class LazyCommands(TyperGroup):
    """Lists `COMMANDS` without importing them, and loads one when it is run."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = {
            name: TyperCommand(name, help=line) for name, (_, line) in COMMANDS.items()
        }

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            module_name, summary = COMMANDS[name]
            module = importlib.import_module(f"{__name__}.{module_name}")
            command = self.commands[name] = typer.main.get_group(module.app).commands[name]
            command.help = command.help or summary
        return super().resolve_command(ctx, args)


_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    cls=LazyCommands,
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"trunkline {version('trunkline')}")
        raise typer.Exit


@app.callback()
def trunkline(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Lets AI assistants use the services that your people work in, as each person, safely."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Silence log records: commands print their own errors.
    logging.getLogger().addHandler(logging.NullHandler())
    # Collect garbage rarely: most of a command's objects are modules and classes, which stay alive.
    gc.set_threshold(100_000)
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()  # spares the interpreter a full garbage collection at exit


def run(arguments: Sequence[str]) -> None:
    """Run one command line. A failure is printed without a traceback, and exits with 1."""
    try:
        typer.main.get_command(app).main(arguments, prog_name="trunkline")
    except Problem as problem:
        tell(f"Error: {problem.message}", *getattr(problem, "__notes__", ()))
        sys.exit(1)
    except UnicodeError:
        tell("Error: The input is not UTF-8 text.")
        sys.exit(1)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _OUT_OF_ROOM:
            tell(f"Error: {error.strerror}. Make room, and run the command again.")
            sys.exit(1)
        # Print only the exception's type and location, because its text can quote a secret.
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if "trunkline" in frame.filename][-1]
        tell(
            f"Error: Trunkline met an unexpected {type(error).__name__} at "
            f"{place.filename}:{place.lineno}. Please report this."
        )
        sys.exit(1)
