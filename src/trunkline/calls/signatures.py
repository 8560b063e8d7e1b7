"""Write a tool's schemas as a signature, which a model reads in far fewer tokens than JSON.

`signature` gives only names and types, on one line. A server's schema may be malformed, recursive
or huge, so whatever cannot be written briefly there becomes `any`, `dict` or `…`.

`annotated` stands in for the input schema, so it loses nothing that has a meaning: descriptions
become comments, and any keyword that has no short form stays JSON.
"""

from typing import Any

from trunkline.calls.answers import as_json
from trunkline.connectors.naming import split_words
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
    return _with_name(definition, _shape(definition.get("inputSchema")), with_result=True)


def annotated(definition: Json, *, with_result: bool) -> str:
    """Return a signature that also has each argument's description, default and constraints."""
    schema = dict(definition["inputSchema"])
    schema.pop("$schema", None)
    schema.pop("title", None)  # generators put the name of a class here
    return _with_name(definition, _in_full(schema, ""), with_result=with_result)


def result_shape(definition: Json) -> str:
    """Return the shape of a tool's structured content, or "" if its server does not say."""
    schema = definition.get("outputSchema")
    return "" if not schema or (shape := _shape(schema)) == "any" else shape


def _with_name(definition: Json, arguments: str, *, with_result: bool) -> str:
    line = f"{definition['name']}({'' if arguments in ('{}', 'dict', 'any') else arguments})"
    result = result_shape(definition) if with_result else ""
    return f"{line} -> {result}" if result else line


def _in_full(schema: Any, indent: str) -> str:
    """Write a schema's type, followed by the keywords that the type does not express."""
    if not isinstance(schema, dict):
        return as_json(schema)
    rest = {key: value for key, value in schema.items() if (key, value) != ("required", [])}
    kind = _take_type(rest, indent)
    keywords = ", ".join(f"{_key(key)}={as_json(value)}" for key, value in rest.items())
    return f"{kind} ({keywords})" if keywords else kind


def _take_type(rest: Json, indent: str) -> str:
    """Write a schema's type, and remove from `rest` the keywords that this has used."""
    kind = rest.get("type")
    if of_type(list, rest.get("enum")):
        rest.pop("type", None)
        return "|".join(map(as_json, rest.pop("enum")))
    if kind == "object" and isinstance(rest.get("properties"), dict):
        del rest["type"]
        return _take_fields(rest, indent)
    if kind == "array" and isinstance(rest.get("items"), dict):
        del rest["type"]
        return f"[{_in_full(rest.pop('items'), indent)}]"
    if kind is None and of_type(list, rest.get("anyOf")):
        return "|".join(_in_full(each, indent) for each in rest.pop("anyOf"))
    kinds = [_TYPES.get(str(each), "") for each in of_type(list, kind) or [kind]]
    if not all(kinds):
        return "any"
    del rest["type"]
    return "|".join(kinds)


def _take_fields(rest: Json, indent: str) -> str:
    fields, required = rest.pop("properties"), of_type(list, rest.get("required"))
    needed = {name for name in required if isinstance(name, str) and name in fields}
    if len(needed) == len(required):
        rest.pop("required", None)
    # A signature already implies that there are no other fields.
    if is_closed := rest.get("additionalProperties") is False:
        del rest["additionalProperties"]
    lines, inner, is_plain = [], indent + " ", True
    for name, field in fields.items():
        schema, comment = _without_comment(name, field)
        line = f"{_key(name)}{'' if name in needed else '?'}: {_in_full(schema, inner)}"
        lines.append(f"{line} # {comment}" if comment else line)
        is_plain = is_plain and not comment and "\n" not in line
    if is_plain:
        return "{" + ", ".join(lines) + "}" if lines or is_closed else "dict"
    return "{" + "".join(f"\n{inner}{line}" for line in lines) + f"\n{indent}}}"


def _without_comment(name: str, field: Any) -> tuple[Any, str]:
    """Split off a field's description, and drop a title that was generated from its name."""
    if not isinstance(field, dict):
        return field, ""
    rest = dict(field)
    if _letters(str(rest.get("title"))) == _letters(name):
        rest.pop("title", None)
    comment = rest.pop("description") if isinstance(rest.get("description"), str) else ""
    return rest, " ".join(comment.split())


def _letters(text: str) -> str:
    return "".join(split_words(text)).casefold()


def _key(name: str) -> str:
    return name if name.removeprefix("$").isidentifier() else as_json(name)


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
        """Write a schema's type. `trail` has the ids of the enclosing schemas, to stop cycles."""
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
            f"{_key(name)}{'' if name in needed else '?'}: "
            + self.write(fields[name], depth, trail)
            for name in names[:_MOST_FIELDS]
        ]
        return "{" + ", ".join(written + ["…"] * (len(names) > _MOST_FIELDS)) + "}"
