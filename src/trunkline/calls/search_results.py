"""Build the reply of `search_tools`: the best tools in full, and the next ones by name.

The right tool is far more often among the first twenty than the first five, and the model that
reads the reply picks it out better than a reranker does.
"""

import re
from collections.abc import Sequence
from itertools import zip_longest

from trunkline.calls.signatures import signature
from trunkline.calls.visible_tools import VisibleTool
from trunkline.connectors import Tool
from trunkline.protocol import Json

MORE = 15  # for each query
LONGEST_SUMMARY = 50
_END_OF_SENTENCE = re.compile(r"\.(?:\s|$)|[。\n]")


def reply(
    rankings: Sequence[Sequence[VisibleTool]], limit: int, most: int, *, signatures: bool
) -> Json:
    """Give the first `limit` of each query's ranking in full, up to `most` in all."""
    best = _merged([ranking[:limit] for ranking in rankings])[:most]
    rest = _merged(rankings)[len(best) :]
    tools = [in_full(each.connector.id, each.tool.rules.name, each.definition()) for each in best]
    if signatures:
        for tool, each in zip(tools, best, strict=True):
            tool["signature"] = each.remembered(_signature)
    more = rest[: MORE * len(rankings)]
    return {"tools": tools, "more": [each.tool.remembered(_in_brief) for each in more]}


def in_full(connector_id: str, tool_name: str, definition: Json) -> Json:
    return {
        "name": definition["name"],
        "connector": connector_id,
        "tool": tool_name,
        "description": definition.get("description") or "",
        "inputSchema": definition["inputSchema"],
    }


def in_brief(name: str, definition: Json) -> Json:
    """Name a tool, with the start of its description's first sentence."""
    text = str(definition.get("description") or definition.get("title") or "").lstrip()[:200]
    line = " ".join(_END_OF_SENTENCE.split(text, maxsplit=1)[0].split())
    if len(line) > LONGEST_SUMMARY:
        whole_words = line[:LONGEST_SUMMARY].rpartition(" ")[0]
        is_spaced = len(whole_words) > LONGEST_SUMMARY // 2
        line = (whole_words if is_spaced else line[: LONGEST_SUMMARY - 1]) + "…"
    return {"name": name, "summary": line}


def _merged(rankings: Sequence[Sequence[VisibleTool]]) -> list[VisibleTool]:
    """Take each query's first tool, then each one's second, and so on, without repeats."""
    in_turn = (each for rank in zip_longest(*rankings) for each in rank if each)
    return list({each.tool.exposed_name: each for each in in_turn}.values())


def _in_brief(tool: Tool) -> Json:
    return in_brief(tool.exposed_name, tool.definition)


def _signature(each: VisibleTool) -> str:
    return signature(each.definition())
