"""x"""

import re
from collections.abc import Container, Iterable
from itertools import islice

from trunkline.activity.log import Entry
from trunkline.calls.call import Action, Call
from trunkline.calls.outcomes import Answer, Outcome, name_of
from trunkline.identity import Caller

MOST_NAMES = 50
LONGEST_TEXT = 1000
# A client chooses every name, and a model may put a value where one belongs: an address as a key,
# or a sentence as a tool. So a name that no server has declared is kept only if it looks like one.
ARGUMENT_NAME = re.compile(r"[A-Za-z_$][A-Za-z_.-]{0,31}[0-9]{0,2}")
TOOL_NAME = re.compile(r"[A-Za-z0-9_./-]{0,128}")
NOT_A_NAME = "(not a name)"


def entry(
    caller: Caller, call: Call, action: Action | None, outcome: Outcome, at: float, seconds: float
) -> Entry:
    if action:
        connector_id, tool = action.connector.id, action.tool.rules.name
    elif call.connector:
        connector_id, tool = call.connector, call.name
    else:  # as it was asked for, so that the row does not show whether such a connector exists
        connector_id, _, tool = (
            call.name.partition("__") if "__" in call.name else ("", "", call.name)
        )
    # A stand-in for a tool that no account has listed yet bears the client's name as its hash.
    is_listed = action is not None and action.tool.hash != action.tool.rules.name
    declared = action.tool.definition["inputSchema"].get("properties") if action else None
    return Entry(
        at,
        caller.person_id,
        connector_id[:64] if action else _tool_name(connector_id)[:64],
        (_text if is_listed else _tool_name)(tool.removeprefix(connector_id + "__")[:256]),
        caller.surface,
        caller.client_name,
        name_of(outcome),
        None if isinstance(outcome, Answer) else outcome.reason,
        round(seconds * 1000, 2),
        _argument_names(call.arguments, declared if isinstance(declared, dict) else ()),
    )


def _argument_names(given: Iterable[str], declared: Container[str]) -> str:
    names = [
        name if name in declared or ARGUMENT_NAME.fullmatch(name) else NOT_A_NAME
        for name in islice(given, MOST_NAMES)
    ]
    return _text(", ".join(names)[:LONGEST_TEXT])


def _tool_name(asked_for: str) -> str:
    return asked_for if TOOL_NAME.fullmatch(asked_for) else NOT_A_NAME


def _text(text: str) -> str:
    """A server chose this text, and one character that a database refuses would fail its group."""
    return text if text.isprintable() else ascii(text)[1:-1]
