"""Write a tool's arguments and result on one line, for a model that is about to write a script.

A script must know the shape of a result before it has seen one, and a whole `outputSchema` is
several times as long. A server's schema may be malformed, recursive or huge, so whatever cannot be
written briefly becomes `any`, `dict` or `…`.
"""

from typing import Any

from trunkline.calls.answers import as_json
from trunkline.protocol import Json, of_type
from trunkline.protocol.json_schema import resolve

_LONGEST = 600  # characters, for the arguments and for the result
_DEPTHS = (6, 4, 2, 1)
_MOST_FIELDS, _MOST_CHOICES, _MOST_STEPS = 30, 8, 500
_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "array": "list",
    "object": "dict",
}


def signature(definition: Json) -> str:
    """Return a line such as `desk__find({text: str, limit?: int}) -> {ids: [int]}`."""
    arguments = _shape(definition.get("inputSchema"))
    line = f"{definition['name']}({'' if arguments in ('dict', 'any') else arguments})"
    result = definition.get("outputSchema")
    return f"{line} -> {_shape(result)}" if result else line


def _shape(schema: Any) -> str:
    """Write a schema to the greatest depth that fits."""
    for depth in _DEPTHS:
        if len(text := _Writer(schema).write(schema, depth)) <= _LONGEST:
            return text
    return text[:_LONGEST].rpartition(", ")[0] + ", …}" if text[0] == "{" else "any"


class _Writer:
    def __init__(self, root: Any) -> None:
        self._root, self._steps = root, 0

    def write(self, schema: Any, depth: int, trail: tuple[int, ...] = ()) -> str:
        """`trail` holds the ids of the enclosing schemas."""
        self._steps += 1
        if not isinstance(schema, dict) or id(schema) in trail:
            return "any"
        if self._steps > _MOST_STEPS or len(trail) > 30:
            return "…"
        trail = (*trail, id(schema))
        if isinstance(reference := schema.get("$ref"), str):
            return self.write(resolve(self._root, reference), depth, trail)
        values = [schema["const"]] if "const" in schema else of_type(list, schema.get("enum"))
        if 0 < len(values) <= _MOST_CHOICES:
            return "|".join(map(as_json, values))
        if depth and isinstance(fields := schema.get("properties"), dict) and fields:
            return self._fields(fields, of_type(list, schema.get("required")), depth - 1, trail)
        if depth and "items" in schema:
            return f"[{self.write(schema['items'], depth - 1, trail)}]"
        choices = of_type(list, schema.get("anyOf")) or of_type(list, schema.get("oneOf"))
        if len(parts := of_type(list, schema.get("allOf"))) == 1:
            choices = choices or parts
        if 0 < len(choices) <= _MOST_CHOICES:
            return "|".join(dict.fromkeys(self.write(each, depth, trail) for each in choices))
        kinds = of_type(list, schema.get("type")) or [schema.get("type")]
        return "|".join(_TYPES.get(str(kind), "any") for kind in kinds[:_MOST_CHOICES])

    def _fields(self, fields: Json, required: list[Any], depth: int, trail: tuple[int, ...]) -> str:
        needed = {name for name in required if isinstance(name, str)}
        names = sorted(fields, key=lambda name: name not in needed)
        written = [
            f"{name if name.isidentifier() else as_json(name)}{'' if name in needed else '?'}: "
            + self.write(fields[name], depth, trail)
            for name in names[:_MOST_FIELDS]
        ]
        return "{" + ", ".join(written + ["…"] * (len(names) > _MOST_FIELDS)) + "}"
