"""Keep track of the calls that a script makes, and say which changes it has made.

A script can fail or be stopped after some of its changes. The model must then know which, or it
would make them again.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from trunkline.calls import Answer, Failed, Outcome
from trunkline.calls.answers import EDITED_ARGUMENTS, as_json
from trunkline.calls.call import name_of
from trunkline.protocol import Json
from trunkline.wording import counted

RUNNING, MADE, UNKNOWN, ERROR = "running", "answer", "unknown", "error"
LONGEST_ARGUMENTS = 200


class ScriptCall(Struct, frozen=True, omit_defaults=True):
    """One call of a script, as the chat shows it and the report lists it."""

    name: str
    title: str
    connector_name: str = ""
    changes: bool = False
    arguments: str = ""  # the start of their JSON, kept only for a change
    state: str = RUNNING  # or else the name of its outcome
    edited: bool = False

    @property
    def connector(self) -> str:
        return self.name.partition("__")[0] if self.connector_name else ""


def shortened(arguments: Json) -> str:
    text = as_json(arguments)
    return text if len(text) <= LONGEST_ARGUMENTS else text[:LONGEST_ARGUMENTS] + "…"


def edited_arguments(outcome: Outcome) -> Json | None:
    """Return the arguments that were sent, if the person edited them before approving."""
    meta = outcome.result.get("_meta", {}) if isinstance(outcome, Answer) else {}
    edited: Json | None = meta.get(EDITED_ARGUMENTS)
    return edited


def ended(call: ScriptCall, outcome: Outcome) -> ScriptCall:
    edited = edited_arguments(outcome)
    arguments = call.arguments if edited is None else shortened(edited)
    fields = call.name, call.title, call.connector_name, call.changes
    state = ERROR if isinstance(outcome, Failed) and outcome.server_error else name_of(outcome)
    return ScriptCall(*fields, arguments, state, edited is not None)


def changes(calls: Sequence[ScriptCall]) -> list[ScriptCall]:
    """Return the changes that were made or may have been."""
    return [call for call in calls if call.changes and call.state in (MADE, UNKNOWN, RUNNING)]


def in_full(calls: Sequence[ScriptCall]) -> str:
    """List each change, for a script that did not reach its end."""
    lists = {
        "It had made these changes. Do not repeat them:": changes(calls),
        "These changes were sent. Check what they did before you repeat them:": [
            call for call in calls if call.changes and call.state == ERROR
        ],
    }
    parts = ["\n".join([heading, *map(_line, some)]) for heading, some in lists.items() if some]
    return "\n".join(parts) or "It made no changes."


def in_brief(calls: Sequence[ScriptCall]) -> str:
    """Count the changes made, and list those that were edited, failed or may not have been made."""
    made = Counter(call.name for call in calls if call.changes and call.state == MADE)
    counts = ", ".join(f"{name} ({count})" for name, count in made.items())
    lines = [f"The script made {counted(made.total(), 'change')}: {counts}."] if made else []
    odd = [call for call in calls if call.changes and (call.edited or call.state != MADE)]
    return "\n".join([*lines, *map(_line, odd)])


def _line(call: ScriptCall) -> str:
    if call.state in (UNKNOWN, RUNNING):
        note = " (it is unknown whether this was made)"
    elif call.state == MADE:
        note = " (as the person edited it)" if call.edited else ""
    else:
        note = " (the server reported an error)" if call.state == ERROR else " (not made)"
    return f"- {call.name} {call.arguments}{note}"
