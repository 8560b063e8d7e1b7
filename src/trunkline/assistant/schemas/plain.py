"""Any JSON Schema, well-formed or not, said again in a few keywords and without references."""

from typing import Any

import msgspec

from trunkline.calls.arguments import RULES, TYPES, is_well_formed, pattern_cost, referred_to
from trunkline.protocol import Json

_LARGEST = 60_000  # Characters, roughly, with references written out.
_MOST_STEPS = 40  # Nested references and choices, which add no depth.
_COMBINERS = ("allOf", "anyOf", "oneOf")
_ANNOTATIONS = ("description", "format")
_KEPT = {*RULES, *_ANNOTATIONS, "default"} - {"dependentRequired"}


class TooLarge(Exception):
    pass


def plain(schema: Json, depth: int) -> Json:
    """Down to `depth` levels of properties and items. Below that, anything goes."""
    return _Simplifier(schema).simplify(schema, depth, ())


class _Simplifier:
    def __init__(self, root: Json) -> None:
        self.root = root
        self.room = _LARGEST

    def simplify(self, schema: Any, depth: int, trail: tuple[int, ...]) -> Json:
        """`trail` identifies the schemas that this one is within."""
        self.spend(10)
        if not isinstance(schema, dict):
            return {}
        self.spend(len(schema) + sum(len(_listed(schema.get(key))) for key in _COMBINERS))
        if depth < 0 or len(trail) > _MOST_STEPS or trail.count(id(schema)) > 1:
            return {"type": "object"} if schema.get("type") == "object" else {}
        trail = (*trail, id(schema))
        simple = self.rules(schema) | self.members(schema, depth - 1, trail)
        for part in [referred_to(self.root, schema.get("$ref")), *_listed(schema.get("allOf"))]:
            if part is not None:
                simple = _merged(self.simplify(part, depth, trail), simple)
        choices = _listed(schema.get("anyOf")) or _listed(schema.get("oneOf"))
        if choices := [self.simplify(c, depth, trail) for c in choices if c is not False]:
            simple["anyOf"] = choices
        return completed(simple)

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
        places = [*_listed(schema.get("prefixItems")), *_listed(items)]
        places += [items] if isinstance(items, dict) else []
        if places:
            members["items"] = either([self.simplify(place, depth, trail) for place in places])
        return members

    def spend(self, characters: int) -> None:
        self.room -= characters
        if self.room < 0:
            raise TooLarge


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def either(choices: list[Json]) -> Json:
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


def completed(schema: Json) -> Json:
    """With one type at most, and with what that type needs."""
    if isinstance(types := schema.get("type"), list):
        del schema["type"]
        if len(types) == 1:
            return completed(schema | {"type": types[0]})
        owned = {"array": ("items",), "object": ("properties", "required", "additionalProperties")}
        choices = [
            completed({"type": t} | {k: schema.pop(k) for k in owned.get(t, ()) if k in schema})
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
