"""Turn OpenAPI's schemas into the JSON Schema of a tool's arguments.

Named schemas stay named, under `$defs`, so cycles cost nothing and each is converted once for a
document. Where the result cannot be exact it is looser, since the service checks for itself.
"""

import re
from collections import deque
from typing import Any, NamedTuple

import jsonschema_rs

from trunkline.backends.openapi.document import Document, Unusable, items, mapping, text
from trunkline.errors import Problem
from trunkline.protocol import Json, encode_json
from trunkline.protocol.json_schema import RULES, is_well_formed

MOST_DEFS_BYTES = 40_000  # for one tool; schemas further from its arguments accept anything
MOST_STEPS = 1_000_000  # for one document, since `allOf` can multiply the work
_DEEPEST = 24
_REGEX = jsonschema_rs.validator_for({"format": "regex"}, validate_formats=True)
_LEFT_OUT = {"description": "Too large to describe here. See the API's own documentation."}


class _Named(NamedTuple):
    schema: Json
    size: int
    references: list[str]


class Schemas:
    """Converts the schemas of one document."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}  # by reference: its name under `$defs`
        self._taken: set[str] = set()
        self._converted: dict[str, _Named] = {}
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise Problem(
                f"The document's operations unfold into more than {MOST_STEPS:,} parts. Split it."
            )

    def flattened(self, schema: Any, depth: int = 0) -> Json:
        """Return a schema with its own `$ref` followed, and the parts of its `allOf` merged."""
        own = self._document.followed(schema)
        self.spend(1 + len(own) // 8 + len(mapping(own.get("properties"))) // 8)
        if "allOf" not in own:
            return own
        inherited = items(own["allOf"]) if depth < _DEEPEST // 4 else []
        parts = [*(self.flattened(part, depth + 1) for part in inherited), own | {"allOf": []}]
        merged: Json = {}
        properties: Json = {}
        required, choices = [], []
        for part in parts:
            merged |= part
            for name, inner in mapping(part.get("properties")).items():
                earlier = properties.get(name, inner)
                properties[name] = inner if earlier is inner else {"allOf": [earlier, inner]}
            required += items(part.get("required"))
            choices += [{key: part[key]} for key in ("oneOf", "anyOf") if key in part]
            choices += items(part.get("allOf"))
        # One `allOf` part must not forbid the properties of the others.
        if merged.get("additionalProperties") is False:
            del merged["additionalProperties"]
        merged |= {"properties": properties, "required": required, "allOf": choices}
        return {key: value for key, value in merged.items() if key not in ("oneOf", "anyOf")}

    def convert(self, schema: Any, references: list[str], depth: int = 0) -> Json:
        """Convert a schema, and add the references that the result holds to `references`."""
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return {}
        if isinstance(reference := schema.get("$ref"), str):
            references.append(reference)
            converted = {"$ref": f"#/$defs/{self._name(reference)}"} | _annotations(schema)
        else:
            schema = self.flattened(schema)
            converted = _annotations(schema) | _rules(schema)
            converted |= self._subschemas(schema, references, depth + 1)
        self.spend(1 + len(items(schema.get("enum"))) // 8)
        is_nullable = schema.get("nullable") is True or schema.get("x-nullable") is True
        return _or_null(converted) if is_nullable else converted

    def definitions(self, references: list[str]) -> Json:
        """Return the `$defs` that these references need, nearest first, within the size limit."""
        found: Json = {}
        waiting, room = deque(references), MOST_DEFS_BYTES
        while waiting:
            reference = waiting.popleft()
            if (name := self._name(reference)) in found:
                continue
            named = self._named(reference)
            found[name] = named.schema if named.size <= room else _LEFT_OUT
            if named.size <= room:
                room -= named.size
                waiting += named.references
                self.spend(1 + len(named.references) // 16)
        return found

    def _subschemas(self, schema: Json, references: list[str], depth: int) -> Json:
        def each(parts: Any) -> list[Json]:
            return [self.convert(part, references, depth) for part in items(parts)]

        given = mapping(schema.get("properties"))
        unsent = {name for name, inner in given.items() if self._is_read_only(inner)}
        required = (name for name in items(schema.get("required")) if isinstance(name, str))
        found: Json = {
            "properties": {
                name: self.convert(inner, references, depth)
                for name, inner in given.items()
                if name not in unsent
            },
            "required": [name for name in dict.fromkeys(required) if name not in unsent],
            # `oneOf` becomes `anyOf`: in practice alternatives overlap, so a valid value can match
            # two.
            "anyOf": each(schema.get("oneOf") or schema.get("anyOf")),
            "allOf": each(schema.get("allOf")),
            "prefixItems": each(schema.get("prefixItems")),
        }
        found = {key: value for key, value in found.items() if value}
        if "items" in schema:
            found["items"] = self.convert(schema["items"], references, depth)
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        if others is False or isinstance(others, dict):
            found["additionalProperties"] = others and self.convert(others, references, depth)
        return found

    def _is_read_only(self, schema: Any) -> bool:
        try:
            return self._document.followed(schema).get("readOnly") is True
        except Unusable:
            return mapping(schema).get("readOnly") is True

    def _named(self, reference: str) -> _Named:
        if reference not in self._converted:
            references: list[str] = []
            schema = self.convert(self._document.followed({"$ref": reference}), references)
            self._converted[reference] = _Named(schema, len(encode_json(schema)), references)
        return self._converted[reference]

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            last = reference.rpartition("/")[2].partition("?")[0]
            name = re.sub(r"[^\w.-]+", "_", last, flags=re.ASCII)[:80].strip("_") or "schema"
            while name in self._taken:
                name += f"_{len(self._taken)}"
            self._taken.add(name)
            self._names[reference] = name
        return self._names[reference]


def _annotations(schema: Json) -> Json:
    found: Json = {
        key: words for key in ("description", "format") if (words := text(schema.get(key)))
    }
    if isinstance(schema.get("default"), bool | int | float) or text(schema.get("default")):
        found["default"] = schema["default"]
    return found


def _rules(schema: Json) -> Json:
    rules = {
        key: value
        for key, value in schema.items()
        if key in RULES and key != "required" and is_well_formed(key, value)
    }
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(flag) is True and bound in rules:  # how OpenAPI 3.0 spells it
            rules[flag] = rules.pop(bound)
    if rules.get("type") == "string" and "enum" in rules:  # unquoted numbers, in YAML
        rules["enum"] = [str(v) if type(v) in (int, float) else v for v in rules["enum"]]
    pattern = schema.get("pattern")
    # Some documents write a pattern between slashes, and it would then match nothing.
    is_plain = isinstance(pattern, str) and len(pattern) <= 1000 and not pattern.startswith("/")
    if is_plain and _REGEX.is_valid(pattern):
        rules["pattern"] = pattern
    return rules


def _or_null(schema: Json) -> Json:
    if "type" not in schema or schema.keys() & {"anyOf", "allOf", "const"}:
        return {"anyOf": [schema, {"type": "null"}]}
    types = items(schema["type"]) or [schema["type"]]
    widened = schema | {"type": list(dict.fromkeys([*types, "null"]))}
    if None not in schema.get("enum", [None]):
        widened["enum"] = [*schema["enum"], None]
    return widened
