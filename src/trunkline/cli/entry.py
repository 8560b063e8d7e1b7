"""Runs a command, and turns whatever stops it into a message and an exit code."""

import io
import logging
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from trunkline.cli.discovery import Commands
from trunkline.cli.output import say, tell
from trunkline.errors import Problem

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
