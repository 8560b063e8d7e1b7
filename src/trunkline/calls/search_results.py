"""Build the reply of `search_tools`: the best tools in full, and the next ones by name.

The right tool is far more often among the first twenty than the first five, and the model that
reads the reply picks it out better than a reranker does. Programs get JSON. Models get the same
tools as compact signatures, which leaves room to name more tools.
"""

import re
from collections.abc import Sequence
from inspect import cleandoc
from itertools import zip_longest
from typing import NamedTuple

from trunkline.calls.signatures import annotated, signature
from trunkline.calls.visible_tools import VisibleTool
from trunkline.connectors import Tool
from trunkline.protocol import Json
from trunkline.search.keywords import terms

MORE = 15  # for each query
LONGEST_SUMMARY = 40
_END_OF_SENTENCE = re.compile(r"\.(?:\s|$)|[。\n]")
_NOTHING = "No tool matches. Try other words."


class Reply(NamedTuple):
    structured: Json
    text: str


class Entry(NamedTuple):
    """One tool of a reply, for a program and for a model."""

    fields: Json
    text: str


def reply(
    rankings: Sequence[Sequence[VisibleTool]], limit: int, most: int, *, scripts: bool
) -> Reply:
    """Give the first `limit` of each query's ranking in full, up to `most` in all."""
    best = _merged([ranking[:limit] for ranking in rankings])[:most]
    more = _merged(rankings)[len(best) :][: MORE * len(rankings)]
    return joined(
        [each.remembered(_in_full, scripts) for each in best],
        [each.tool.remembered(_in_brief) for each in more],
    )


def joined(best: Sequence[Entry], more: Sequence[Entry]) -> Reply:
    parts = [each.text for each in best]
    if more:
        parts.append("\n".join(["More:", *(each.text for each in more)]))
    structured = {"tools": [each.fields for each in best], "more": [each.fields for each in more]}
    return Reply(structured, "\n\n".join(parts) or _NOTHING)


def in_full(connector_id: str, tool_name: str, definition: Json, *, scripts: bool = False) -> Entry:
    """Give a tool with its schema and, for `scripts`, the shape of its result."""
    description = definition.get("description") or ""
    fields = {
        "name": definition["name"],
        "connector": connector_id,
        "tool": tool_name,
        "description": description,
        "inputSchema": definition["inputSchema"],
    }
    if scripts:
        fields["signature"] = signature(definition)
    # Indented, so that no description can pass for another tool's entry.
    lines = [f" {line}" for line in cleandoc(str(description)).splitlines() if line.strip()]
    return Entry(fields, "\n".join([annotated(definition, with_result=scripts), *lines]))


def in_brief(name: str, definition: Json) -> Entry:
    """Name a tool, with its description's first sentence or as much of it as fits."""
    text = str(definition.get("description") or definition.get("title") or "").lstrip()[:200]
    line = " ".join(_END_OF_SENTENCE.split(text, maxsplit=1)[0].split())
    if len(line) > LONGEST_SUMMARY:
        line = _after_name(name, line)
    if len(line) > LONGEST_SUMMARY:
        whole_words = line[:LONGEST_SUMMARY].rpartition(" ")[0]
        is_spaced = len(whole_words) > LONGEST_SUMMARY // 2
        line = (whole_words if is_spaced else line[: LONGEST_SUMMARY - 1]) + "…"
    return Entry({"name": name, "summary": line}, f"{name}: {line}" if line else name)


def _after_name(name: str, line: str) -> str:
    """Drop a summary's opening words if they only repeat the tool's name, to save room."""
    said, words, start = set(terms(name)), line.split(), 0
    for position, word in enumerate(words, 1):
        if not said.issuperset(stems := terms(word)):
            return "…" + " ".join(words[start:]) if start else line
        start = position if stems else start
    return line


def _merged(rankings: Sequence[Sequence[VisibleTool]]) -> list[VisibleTool]:
    """Take each query's first tool, then each one's second, and so on, without repeats."""
    in_turn = (each for rank in zip_longest(*rankings) for each in rank if each)
    return list({each.tool.exposed_name: each for each in in_turn}.values())


def _in_full(each: VisibleTool, scripts: bool) -> Entry:
    return in_full(each.connector.id, each.tool.rules.name, each.definition(), scripts=scripts)


def _in_brief(tool: Tool) -> Entry:
    return in_brief(tool.exposed_name, tool.parsed())
