"""Rewrite a tool's schema into the subset that model APIs accept, and undo that on arguments.

One bad schema fails a whole request. pydantic-ai tidies a well-formed schema for each provider, but
raises on a malformed one and passes on what is rewritten here: references, choices at the root,
arrays without items, boolean schemas, union types and odd property names.

The result only guides the model, so it may be looser than the original, against which every call is
validated. Send it with `strict=False`: strict mode would make optional arguments required.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from trunkline.calls.arguments import pattern_cost
from trunkline.protocol import Json, of_type
from trunkline.protocol.json_schema import (
    RULES,
    TYPES,
    OverBudget,
    Rewriter,
    is_well_formed,
    resolve,
)

_LARGEST = 60_000  # Characters, roughly, with references written out.
_MOST_STEPS = 40  # Caps nested references and combiners, which do not count as depth.
_COMBINERS = ("allOf", "anyOf", "oneOf")
_ANNOTATIONS = ("description", "format")
_KEPT = {*RULES, *_ANNOTATIONS, "default"} - {"dependentRequired"}


Api = Literal["openai", "anthropic", "gemini", "compatible", "azure", "bedrock"]
_DEPTHS = (16, 8, 5, 3, 1)
_GEMINI_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}")
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


@dataclass
class Renaming:
    """The properties that were renamed in one object of the arguments, and in those below it."""

    originals: dict[str, str] = field(default_factory=dict)
    properties: dict[str, "Renaming"] = field(default_factory=dict)
    others: "Renaming | None" = None
    items: "Renaming | None" = None

    def undo(self, arguments: Json) -> Json:
        return {
            self.originals.get(name, name): _undone(value, self.properties.get(name, self.others))
            for name, value in arguments.items()
        }


@dataclass(frozen=True)
class Adapted:
    schema: Json
    renaming: Renaming

    def restore(self, arguments: Json) -> Json:
        """Return the model's arguments under the server's own property names."""
        return self.renaming.undo(arguments)


def adapt(schema: Any, api: Api) -> Adapted | None:
    """Adapt a schema for one API. Return None if its root is not an object, or it is too large."""
    if not isinstance(schema, dict):
        return None
    for depth in _DEPTHS:
        try:
            root = _as_one_object(_Simplifier(schema, _LARGEST).simplify(schema, depth, ()))
        except OverBudget:
            continue
        if root is None:
            return None
        # Copy through JSON: a deep copy would keep shared subschemas, and `_rename` edits in place.
        root = msgspec.json.decode(msgspec.json.encode(root))
        # An OpenAI-compatible endpoint may serve any model, so it gets the strictest naming rule.
        allowed = _GEMINI_NAME if api in ("gemini", "compatible") else _PROPERTY_NAME
        return Adapted(root, _rename([root], allowed))
    return None


def _as_one_object(schema: Json) -> Json | None:
    """Merge a root `anyOf` into one object schema, since no API accepts `anyOf` at the root."""
    if schema.get("type", "object") != "object":
        return None
    root: Json = {"type": "object", "properties": schema.get("properties", {})}
    root |= {key: schema[key] for key in ("description", "additionalProperties") if key in schema}
    required = schema.get("required", [])
    if "anyOf" in schema:
        choices = [choice for choice in map(_as_one_object, schema["anyOf"]) if choice]
        if not choices:
            return None
        pooled: dict[str, list[Json]] = {}
        for choice in choices:
            for name, part in choice["properties"].items():
                pooled.setdefault(name, []).extend([part] if part else [])
        shared = {name: _either(parts or [{}]) for name, parts in pooled.items()}
        root["properties"] = shared | root["properties"]
        needs = [choice.get("required", []) for choice in choices]
        always = set(needs[0]).intersection(*needs)
        required = list(dict.fromkeys([*required, *(name for name in needs[0] if name in always)]))
        if all(set(names) > always for names in needs):
            options = " or ".join(f"({', '.join(names)})" for names in needs)
            root["description"] = f"{root.get('description', '')} Give {options}.".strip()
    return _completed(root | {"required": required} if required else root)


class _Simplifier(Rewriter):
    """Restates any schema, well-formed or not, in a few keywords and without references."""

    def simplify(self, schema: Any, depth: int, trail: tuple[int, ...]) -> Json:
        """Simplify down to `depth` levels. `trail` holds the ids of the enclosing schemas."""
        self.spend(10)
        if not isinstance(schema, dict):
            return {}
        self.spend(len(schema) + sum(len(of_type(list, schema.get(key))) for key in _COMBINERS))
        if depth < 0 or len(trail) > _MOST_STEPS or trail.count(id(schema)) > 1:
            return {"type": "object"} if schema.get("type") == "object" else {}
        trail = (*trail, id(schema))
        simple = self.rules(schema) | self.members(schema, depth - 1, trail)
        for part in [resolve(self.root, schema.get("$ref")), *of_type(list, schema.get("allOf"))]:
            if part is not None:
                simple = _merged(self.simplify(part, depth, trail), simple)
        choices = of_type(list, schema.get("anyOf")) or of_type(list, schema.get("oneOf"))
        if choices := [self.simplify(c, depth, trail) for c in choices if c is not False]:
            simple["anyOf"] = choices
        return _completed(simple)

    def rules(self, schema: Json) -> Json:
        given = {key: value for key, value in schema.items() if key in _KEPT}
        self.spend(len(msgspec.json.encode(given)))
        rules = {key: value for key, value in given.items() if is_well_formed(key, value)}
        rules |= {key: schema[key] for key in _ANNOTATIONS if isinstance(schema.get(key), str)}
        if "const" in rules:
            rules["enum"] = [rules.pop("const")]
        if schema.get("default") is not None:
            rules["default"] = schema["default"]
        if "pattern" in schema:
            self.spend(200)
            rules |= {"pattern": schema["pattern"]} if pattern_cost(schema["pattern"]) else {}
        return rules

    def members(self, schema: Json, depth: int, trail: tuple[int, ...]) -> Json:
        members: Json = {}
        if isinstance(properties := schema.get("properties"), dict):
            self.spend(sum(map(len, properties)) + len(properties))
            members["properties"] = {
                name: self.simplify(part, depth, trail)
                for name, part in properties.items()
                if part is not False
            }
        others = schema.get("additionalProperties")
        if isinstance(others, dict):
            members["additionalProperties"] = self.simplify(others, depth, trail) or True
        elif isinstance(others, bool) and "patternProperties" not in schema:
            members["additionalProperties"] = others
        items = schema.get("items")
        parts = [*of_type(list, schema.get("prefixItems")), *of_type(list, items)]
        parts += [items] if isinstance(items, dict) else []
        if parts:
            members["items"] = _either([self.simplify(part, depth, trail) for part in parts])
        return members


def _either(choices: list[Json]) -> Json:
    distinct = list({msgspec.json.encode(choice): choice for choice in choices}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _merged(base: Json, own: Json) -> Json:
    merged = base | own
    if "properties" in base and "properties" in own:
        merged["properties"] = base["properties"] | {
            name: base["properties"].get(name, {}) | part
            for name, part in own["properties"].items()
        }
    if "required" in base and "required" in own:
        merged["required"] = list(dict.fromkeys(base["required"] + own["required"]))
    return merged


def _completed(schema: Json) -> Json:
    """Turn a list of types into `anyOf`, and add the keywords that APIs require of each type."""
    if isinstance(types := schema.get("type"), list):
        del schema["type"]
        if len(types) == 1:
            return _completed(schema | {"type": types[0]})
        owned = {"array": ("items",), "object": ("properties", "required", "additionalProperties")}
        choices = [
            _completed({"type": t} | {k: schema.pop(k) for k in owned.get(t, ()) if k in schema})
            for t in TYPES
            if t in types
        ]
        return {"anyOf": choices} | schema
    if "required" in schema:  # Gemini refuses a required name that is not a property.
        known = schema.get("properties", {})
        schema["properties"] = known | {n: {} for n in schema["required"] if n not in known}
    if "anyOf" not in schema:
        if "properties" in schema:
            schema.setdefault("type", "object")
        elif "items" in schema:
            schema.setdefault("type", "array")
    if schema.get("type") == "array":
        schema.setdefault("items", {})
    return schema


def _rename(schemas: list[Json], allowed: re.Pattern[str]) -> Renaming:
    """Rename, in place, the properties whose names do not match `allowed`."""
    # All `anyOf` alternatives describe one value, so their properties are renamed together.
    schemas = [choice for schema in schemas for choice in _alternatives(schema)]
    described: dict[str, list[Json]] = {}
    for schema in schemas:
        for name, part in schema.get("properties", {}).items():
            described.setdefault(name, []).append(part)
    renaming = Renaming()
    fitted: dict[str, str] = {}
    for name, parts in described.items():
        fitted[name] = name
        if not allowed.fullmatch(name):
            free = (
                n
                for n in _variants(name, len(renaming.originals) + 2)
                if n not in described and n not in renaming.originals
            )
            fitted[name] = next(free)
            renaming.originals[fitted[name]] = name
            for part in parts:  # Show the original name, since the new name may say less.
                part["description"] = f"({name}) {part.get('description', '')}".strip()
        renaming.properties[fitted[name]] = _rename(parts, allowed)
    for schema in schemas:
        if "properties" in schema:
            schema["properties"] = {fitted[n]: part for n, part in schema["properties"].items()}
        if "required" in schema:
            schema["required"] = [fitted[name] for name in schema["required"]]
    if items := _parts(schemas, "items"):
        renaming.items = _rename(items, allowed)
    if others := _parts(schemas, "additionalProperties"):
        renaming.others = _rename(others, allowed)
    return renaming


def _alternatives(schema: Json) -> list[Json]:
    return [schema, *(a for choice in schema.get("anyOf", ()) for a in _alternatives(choice))]


def _parts(schemas: list[Json], keyword: str) -> list[Json]:
    return [schema[keyword] for schema in schemas if isinstance(schema.get(keyword), dict)]


def _variants(name: str, first_number: int) -> Iterator[str]:
    stem = re.sub(r"[^a-zA-Z0-9_]+", "_", name).strip("_")[:56] or "field"
    stem = f"_{stem}" if stem[0].isdigit() else stem
    yield stem
    yield from (f"{stem}_{number}" for number in itertools.count(first_number))


def _undone(value: Any, renaming: Renaming | None) -> Any:
    if renaming and isinstance(value, dict):
        return renaming.undo(value)
    if renaming and isinstance(value, list):
        return [_undone(item, renaming.items) for item in value]
    return value
