"""The form in which a person edits a call's arguments before approving it.

Each argument gets one field. A string is edited as plain text, and any other value as JSON.
"""

from typing import Any, NamedTuple

from trunkline.calls.answers import as_indented_json
from trunkline.errors import Problem
from trunkline.protocol import Json, decode_json, encode_json
from trunkline.web.forms import Form

MOST_FIELDS = 50
MOST_BYTES = 100_000


class Field(NamedTuple):
    name: str  # the input's name in the form
    argument: str
    text: str
    is_json: bool


def fields(arguments: Json | None) -> list[Field]:
    """List the form's fields. The list is empty if the arguments are too many or too large."""
    if not arguments or len(arguments) > MOST_FIELDS or len(encode_json(arguments)) > MOST_BYTES:
        return []
    return [
        Field(f"edit_{position}", argument, _as_text(given), not isinstance(given, str))
        for position, (argument, given) in enumerate(arguments.items())
    ]


def edited(arguments: Json, form: Form) -> Json:
    """Return the arguments with the form's edits applied. Emptying a field drops its argument."""
    result = dict(arguments)
    for field in fields(arguments):
        typed = _unix_lines(form.raw(field.name))
        # A browser rewrites line ends, and drops one at the start, even in an untouched field.
        if field.name not in form or typed.lstrip("\n") == _unix_lines(field.text).lstrip("\n"):
            continue
        if not typed.strip():
            del result[field.argument]
            continue
        try:
            result[field.argument] = decode_json(typed.encode()) if field.is_json else typed
        except Problem:
            raise Problem(f"{field.argument[:60]} must be valid JSON.", field=field.name) from None
    return result


def _as_text(given: Any) -> str:
    return given if isinstance(given, str) else as_indented_json(given)


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
