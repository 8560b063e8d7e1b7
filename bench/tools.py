"""What the benchmark's server offers, and so what every reply is checked against."""

from itertools import product
from typing import Any

LEGACY, MODERN = "2025-11-25", "2026-07-28"

_LINE = 'Order 7731 was marked "refunded" at the café counter, and the customer has been told.\n'

# A tool answers with its `query` argument followed by this, so no two answers are the same.
ANSWERS = {
    "short_answer": _LINE,
    "long_answer": _LINE * (70_000 // len(_LINE.encode()) + 1),
    "huge_answer": _LINE * (700_000 // len(_LINE.encode()) + 1),
    "make_change": _LINE,
}

_REGIONS = "europe africa asia america oceania"
_VERBS = "search list count export summarize compare audit preview rank inspect"
_AREAS = "billing support sales hiring legal marketing shipping security research finance"
_THINGS = "invoices tickets contacts documents events messages projects reports orders comments"


def _definition(name: str, verb: str, things: str) -> dict[str, Any]:
    """About 1 KB. Schemas differ from tool to tool, so that none is compiled once for all."""
    properties = {
        "query": {"type": "string", "description": f"Words to look for in the {things}."},
        "status": {"type": "string", "enum": ["open", "closed", "all"], "default": "open"},
        "labels": {
            "type": "array",
            "items": {"type": "string"},
            "description": f"Only {verb} {things} that carry all of these labels.",
        },
        "updated_after": {"type": "string", "description": "A date such as 2026-01-31."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100, "default": 20},
    }
    return {
        "name": name,
        "title": f"{verb.title()} {things}",
        "description": (
            f"{verb.title()} the {things} that the signed-in account can see. Narrow the result "
            "by status, label or date of last change. Returns the id, title, owner and a link "
            f"for each, newest first. Archived {things} are left out unless status is all."
        ),
        "inputSchema": {
            "type": "object",
            "properties": properties,
            "required": ["query"],
            "additionalProperties": False,
        },
        "annotations": {"readOnlyHint": name != "make_change", "openWorldHint": False},
    }


_MOST = [
    _definition(f"{verb}_{area}_{things}_{region}", verb, f"{region} {area} {things}")
    for region, verb, area, things in product(*map(str.split, (_REGIONS, _VERBS, _AREAS, _THINGS)))
]

# The server has one endpoint for each, at /NAME/mcp.
TOOLSETS = {
    "few": [_definition(name, "search", "orders") for name in ANSWERS],
    "some": _MOST[:500],
    "many": _MOST[:1000],
    "most": _MOST,
}
