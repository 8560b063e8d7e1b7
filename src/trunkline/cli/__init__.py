"""MERGED (rewrite this docstring)

The `trunkline` command.
One module for each command, named after it. Its docstring is its line in `trunkline --help`.

A module defines `app`, a `typer.Typer` with one command or several, and is imported only when
it is run. A name that Python reserves ends in an underscore.
Finds the modules in `commands`, and imports only the one that is run.
Runs a command, and turns whatever stops it into a message and an exit code.
"""

import ast
import importlib
import io
import logging
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from trunkline.cli.terminal import say, tell
from trunkline.errors import Problem

FOLDER = Path(__file__).with_name("commands")


class ListsByDefault(TyperGroup):
    """A group whose `list` need not be typed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first = args[0] if args else "-"
        takes_words = any(isinstance(p, TyperArgument) for p in self.commands["list"].params)
        names_another = first in (*self.commands, *ctx.help_option_names)
        lists = not names_another and (takes_words or first.startswith("-"))
        return super().parse_args(ctx, ["list", *args] if lists else args)


class Commands(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        files = sorted(FOLDER.glob("[a-z]*.py"))
        self._files = {file.stem.rstrip("_").replace("_", "-"): file for file in files}
        self.commands = {name: TyperCommand(name) for name in self._files}

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for name, command in self.commands.items():
            command.help = self._summary(name)
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in self._files:
            module = importlib.import_module(f"trunkline.cli.{self._files[name].stem}")
            module.app._add_completion = False
            command = typer.main.get_command(module.app)
            if isinstance(command, TyperGroup):
                command.no_args_is_help = not command.invoke_without_command
            command.help = command.help or self._summary(name)
            self.commands[name] = command
        return super().resolve_command(ctx, args)

    def _summary(self, name: str) -> str:
        docstring = ast.get_docstring(ast.parse(self._files[name].read_bytes())) or ""
        return docstring.partition("\n")[0]


app = typer.Typer(
    cls=Commands,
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
    logging.getLogger().addHandler(logging.NullHandler())  # a command says what went wrong itself
    run(sys.argv[1:])


def run(arguments: Sequence[str]) -> None:
    try:
        typer.main.get_command(app).main(arguments, prog_name="trunkline")
    except Problem as problem:
        tell(f"Error: {problem.message}", *getattr(problem, "__notes__", ()))
        sys.exit(1)
    except UnicodeError:
        tell("Error: The input is not UTF-8 text.")
        sys.exit(1)
    except Exception as error:
        # Only the kind and the place, because an exception's text can quote a secret.
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if "trunkline" in frame.filename][-1]
        tell(
            f"Error: Trunkline met an unexpected {type(error).__name__} at "
            f"{place.filename}:{place.lineno}. Please report this."
        )
        sys.exit(1)


__all__ = ["main"]
