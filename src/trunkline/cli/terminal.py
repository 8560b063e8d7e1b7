"""Print results on standard output, and remarks and progress on standard error.

Text may come from a server or a user, so it is never read as markup, and its control characters
are escaped before they reach the terminal.
"""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

# Control characters other than tab and line feed, and those that reorder the text around them.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Escape the characters that a terminal would act on."""
    return CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(*lines: str) -> None:
    """Print a result on standard output."""
    print(inert("\n".join(lines)), flush=True)


def tell(*lines: str) -> None:
    """Print a remark on standard error."""
    print(inert("\n".join(lines)), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    """Print JSON in ASCII. It goes through msgspec first, as parts of an answer may be `Raw`."""
    print(json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2), flush=True)


def show(
    rows: Sequence[Mapping[str, Any]],
    as_json: bool = False,
    *,
    columns: Sequence[str] | None = None,
    empty: str = "There is nothing to show.",
) -> None:
    """Print rows as JSON with every key, or as a table of `columns` (by default all)."""
    if as_json:
        say_json(rows)
    elif rows:
        _table(columns or list(rows[0]), rows)
    else:
        tell(empty)


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


@contextmanager
def progress(label: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner if this is a terminal, and yield a function that changes its label."""
    if not sys.stderr.isatty():
        yield lambda _label: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(inert(label))) as status:
        yield lambda label: status.update(Text(inert(label)))


def _table(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Print each row on one line, so that grep finds it and a link can be copied whole."""
    from rich.cells import cell_len, set_cell_size

    headings = [column.replace("_", " ").upper() for column in columns]
    cells = [headings, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    say(*("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return "" if value is None else inert(" ".join(str(value).split()))
