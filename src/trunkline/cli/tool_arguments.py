"""A tool's arguments as they are typed: `name=value` pairs, or one JSON object."""

from typing import Any

import msgspec

from trunkline.cli import files
from trunkline.errors import Problem
from trunkline.protocol import Json
from trunkline.provisioning.documents import decode


def parse(words: list[str], schema: Json) -> Json:
    if words == ["-"]:
        return _object(decode(*files.read("-")))
    if words and words[0].lstrip().startswith("{"):
        return _object(" ".join(words))
    arguments = {}
    for number, word in enumerate(words, 1):
        name, equals, text = word.partition("=")
        if not (name and equals):
            raise Problem(
                f"Argument {number} is not name=value. Put a value with spaces in quotes."
            )
        if name in arguments:
            raise Problem(f'{name} is given twice. Write a list as JSON: {name}=\'["a", "b"]\'.')
        properties = schema.get("properties")
        arguments[name] = _value(text, properties.get(name) if isinstance(properties, dict) else {})
    return arguments


def _object(text: str) -> Json:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise Problem(f"The arguments are not a JSON object: {error}.") from None


def _value(text: str, schema: Any) -> Any:
    """The tool's schema says whether 007 is text or a number."""
    if _takes_text(schema):
        return text
    try:
        return msgspec.json.decode(text.lower() if text.lower() in ("true", "false") else text)
    except (msgspec.MsgspecError, RecursionError):
        return text


def _takes_text(schema: Any) -> bool:
    match schema:
        case {"type": str(kind)}:
            return kind == "string"
        case {"type": list(kinds)}:
            return "string" in kinds
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return any(map(_takes_text, choices))
        case {"enum": [str(), *_]}:
            return True
    return False
