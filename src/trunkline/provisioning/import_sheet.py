"""Read the CSV of who had which tool, in any form that a spreadsheet saves."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from trunkline.connectors.naming import fit_connector_id
from trunkline.connectors.tool_rules import ALL_TOOLS, ToolNames
from trunkline.errors import Problem, suggestion
from trunkline.identity.names import clean_email, clean_name
from trunkline.provisioning.documents import decode
from trunkline.provisioning.validation import MOST_MISTAKES, refusal

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADINGS = 30
HEADINGS = {
    "either": r"who|subject|principal|(user|person|email|group)s? (or )?(group|team|user)s?",
    "person": r"(user|person|people|member|e ?mail|user e ?mail)s?( (name|address|id))?",
    "group": r"(group|team)s?( name)?",
    "server": r"(mcp )?(server|connector)s?( (name|id))?",
    "tool": r"(allowed )?tools?( names?)?",
}
EVERY_TOOL = ("*", "all", "all tools")


class Subject(NamedTuple):
    kind: Literal["person", "group", "everyone"]
    name: str = ""


Row = tuple[int, list[str]]
Sheet = dict[str, dict[Subject, ToolNames]]  # by the key of the server


def read(name: str, content: bytes, keys: Collection[str]) -> Sheet:
    """Return who had which tools of each server. `keys` are the servers of the imported file."""
    text = re.sub(r'\A"?sep=."?$', "", decode(name, content), flags=re.M | re.I)
    known = {fit_connector_id(key): key for key in keys} | {key: key for key in keys}
    named: dict[tuple[str, Subject], set[str]] = defaultdict(set)
    mistakes: list[str] = []
    columns, rows = _table(name, text)
    for line, cells in rows:
        if _headings(cells) == columns:
            continue
        cell = {kind: cells[index] if index < len(cells) else "" for kind, index in columns.items()}
        try:
            key, tools = _server(cell["server"], known), _tools(cell["tool"])
            for subject in _subjects(cell):
                named[key, subject] |= tools
        except Problem as problem:
            mistakes.append(f"{name}:{line}: {problem.message}")
            if len(mistakes) == MOST_MISTAKES:
                break
    if mistakes:
        raise refusal(name, mistakes)
    sheet: Sheet = defaultdict(dict)
    for (key, subject), tools in named.items():
        sheet[key][subject] = ALL_TOOLS if "*" in tools else ToolNames(frozenset(tools))
    return sheet


def _table(name: str, text: str) -> tuple[dict[str, int], Iterator[Row]]:
    """Find the separator and the headings, and return the columns and the rows below them."""
    for separator in SEPARATORS:
        rows = _rows(name, text, separator)
        for _, cells in islice(rows, ROWS_ABOVE_HEADINGS):
            if columns := _headings(cells):
                return columns, rows
    for separator in SEPARATORS:
        _, cells = next(_rows(name, text, separator), (0, []))
        if len(used := [index for index, cell in enumerate(cells) if cell]) == 3:
            columns = dict(zip(("either", "server", "tool"), used, strict=True))
            return columns, _rows(name, text, separator)
    raise Problem(f"{name} needs three columns, headed: user or group, server, tool.")


def _rows(name: str, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.replace("\u200b", "").strip() for cell in row]
            if any(cells) and not cells[0].startswith("#"):
                yield reader.line_num, cells
    except csv.Error:
        raise Problem(f"{name}:{reader.line_num}: A quote is not closed.") from None


def _headings(cells: list[str]) -> dict[str, int] | None:
    columns: dict[str, int] = {}
    if any("@" in cell for cell in cells):
        return None
    for index, cell in enumerate(cells):
        words = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()))
        for kind in (kind for kind, pattern in HEADINGS.items() if re.fullmatch(pattern, words)):
            columns.setdefault(kind, index)
    return columns if {"server", "tool"} < columns.keys() else None


def _server(cell: str, known: dict[str, str]) -> str:
    if not cell:
        raise Problem("The server is missing. Fill in every row, even where a cell repeats.")
    if key := known.get(cell) or known.get(fit_connector_id(cell)):
        return key
    hint = suggestion(cell.lower(), known, "Remove the row, or add the server to the file.")
    raise Problem(f"The file has no server called {cell[:64]}. {hint}")


def _tools(cell: str) -> set[str]:
    if not (tools := {tool.strip() for tool in re.split(r"[,;|\n]", cell)} - {""}):
        raise Problem("The tool is missing. Name it, or write * for all of the server's.")
    return {"*"} if cell.lower() in EVERY_TOOL else tools


def _subjects(cell: dict[str, str]) -> list[Subject]:
    given = {kind: cell[kind] for kind in ("either", "person", "group") if cell.get(kind)}
    if not given:
        raise Problem("The user or group is missing. Fill in every row, even where a cell repeats.")
    if len(given) > 1:
        raise Problem("This row names both a user and a group. Give each its own row.")
    ((kind, text),) = given.items()
    if prefixed := re.fullmatch(r"(user|group|team)\s*:\s*(.+)", text, re.I | re.S):
        kind, text = "person" if prefixed[1].lower() == "user" else "group", prefixed[2]
    if text.lower() in ("*", "everyone"):
        return [Subject("everyone")]
    if kind == "group" or not ("@" in text or prefixed or (kind == "person" and "group" in cell)):
        return [Subject("group", clean_name(text))]
    addresses = [word for word in re.split(r"[\s,;<>:]", text) if "@" in word] or [text]
    return [Subject("person", clean_email(address)) for address in addresses]
