"""Parse arguments that arrive as JSON text where the tool's schema wants an object or a list.

Models often send them so, and many servers parse them. Text is parsed only where the schema cannot
accept text, so a call that was valid is never changed.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from trunkline.errors import Problem
from trunkline.protocol import Json, decode_json

MOST_ALTERNATIVES = 32
_CONTAINERS = {"object": dict, "array": list}


class Plan(NamedTuple):
    """The places in a value at which text is to be parsed."""

    wanted: tuple[type, ...]  # the types that a string here may be parsed into
    properties: dict[str, "Plan | None"]
    others: "Plan | None"  # for the properties that the schema does not name
    items: "Plan | None"


def plan_for(*schemas: Json) -> Plan | None:
    """Plan for a value that must fit one of these bounded schemas. None means nothing to parse."""
    choices = [choice for schema in schemas for choice in _alternatives(schema)]
    if not any(choices) or len(choices) > MOST_ALTERNATIVES:
        return None
    strings, objects, lists = (_allowing(choices, kind) for kind in ("string", "object", "array"))
    wanted = [made for kind, made in _CONTAINERS.items() if _allowing(choices, kind)]
    names = {name for each in objects for name in each.get("properties", ())}
    plan = Plan(
        wanted=() if strings else tuple(wanted),
        properties={name: plan_for(*_of_property(objects, name)) for name in names},
        others=plan_for(*_of_property(objects, None)),
        items=plan_for(*({} if "prefixItems" in each else each.get("items", {}) for each in lists)),
    )
    has_work = plan.wanted or plan.others or plan.items or any(plan.properties.values())
    return plan if has_work else None


def parsed(value: Any, plan: Plan | None) -> Any:
    """Return a copy of the value with its JSON text parsed. Other text is left for the check."""
    if plan is None:
        return value
    if plan.wanted and isinstance(value, str):
        with suppress(Problem):
            if isinstance(found := decode_json(value.encode(errors="replace")), plan.wanted):
                value = found
    if isinstance(value, dict):
        value = value.copy()
        for name, inner in value.items():
            if within := plan.properties.get(name, plan.others):
                value[name] = parsed(inner, within)
        return value
    if plan.items and isinstance(value, list):
        return [parsed(item, plan.items) for item in value]
    return value


def _alternatives(schema: Json) -> list[Json]:
    """Flatten a schema into its alternatives.

    For `allOf` only the first part is used: a value must fit every part, so one part that forbids a
    string is enough.
    """
    if "type" in schema or "properties" in schema:
        return [schema]
    parts = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", ())[:1]
    return [choice for part in parts for choice in _alternatives(part)] or [schema]


def _allowing(choices: list[Json], kind: str) -> list[Json]:
    types = ((each, each.get("type", kind)) for each in choices)
    return [each for each, named in types if kind in (named if type(named) is list else [named])]


def _of_property(objects: list[Json], name: str | None) -> list[Json]:
    """Return the schemas that a property may have. None stands for any undeclared property."""
    found = []
    for each in objects:
        others = {} if "patternProperties" in each else each.get("additionalProperties", {})
        if (schema := each.get("properties", {}).get(name, others)) is not False:
            found.append(schema)
    return found
