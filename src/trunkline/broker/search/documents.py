"""What search knows of a tool."""

from typing import Any

import msgspec

from trunkline.protocol import Json

# What a tool is for comes first. The rest of a long text is instructions, which only blur it.
_LONGEST_TEXT = 2000


class Document(msgspec.Struct, frozen=True, cache_hash=True):
    key: str  # The hash of the definition.
    connector: str  # The connector's name.
    name: str
    description: str
    parameters: str


def document(key: str, connector_name: str, definition: Json) -> Document:
    title = definition.get("title") or _object(definition.get("annotations")).get("title")
    description = ". ".join(filter(None, [_text(title), _text(definition.get("description"))]))
    properties = _object(_object(definition.get("inputSchema")).get("properties"))
    parameters = " ".join(_parameter(name, _object(part)) for name, part in properties.items())
    name = _text(definition.get("name"))[:200]
    return Document(key, connector_name, name, _text(description), _text(parameters))


def _parameter(name: str, schema: Json) -> str:
    choices = schema.get("enum")
    words = [name, schema.get("description"), *(choices[:20] if isinstance(choices, list) else ())]
    return " ".join(filter(None, map(_text, words)))


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value[:_LONGEST_TEXT] if isinstance(value, str) else ""
