"""A server's JSON Schema rewritten so that checking against it is cheap and reaches nothing.

References are unfolded to a fixed depth and size, so there is no cycle and nothing to fetch. What
cannot be kept (a remote reference, a look-ahead, a misspelt keyword) is left for the server to
check. The copy may therefore accept more than the original, and never accepts less.
"""

from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import msgspec

from trunkline.protocol import Json

LINEAR_REGEX = jsonschema_rs.RegexOptions(size_limit=500_000, dfa_size_limit=500_000)
TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")

_BUDGET = 10_000  # Schema nodes, or their worth in patterns and listed values.
_PATTERN_COST = 100
_DEPTHS = (32, 12, 8, 5, 3, 1, 0)
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# Rules that are left to the server. multipleOf is, because validators disagree on fractions.
_NOT_KEPT = {
    *("$dynamicRef", "$recursiveRef", "additionalItems", "dependencies", "format", "multipleOf"),
    *("maxContains", "minContains", "unevaluatedItems", "unevaluatedProperties"),
}


class _TooCostly(Exception):
    pass


def bounded(schema: Any, *, branching: bool = True) -> tuple[Json, int]:
    """The copy, and how many times at most it looks at one value.

    Without `branching`, the rules that look at a value again (anyOf, pattern...) are left out.
    """
    for depth in _DEPTHS:
        copier = _Copier(schema, branching)
        try:
            return copier.copy(schema, depth), copier.passes
        except _TooCostly:
            continue
    return {}, 1


def referred_to(root: Any, reference: Any) -> Any:
    """The part of `root` that a `$ref` points at, or None if it is not a pointer into `root`."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target = root
    for step in unquote(reference[:1000]).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return target


def is_well_formed(keyword: str, value: Any) -> bool:
    """Whether this is a rule that holds no schema, with a value that JSON Schema allows."""
    if keyword in _COUNTS:
        return type(value) is int and 0 <= value < 2**63
    if keyword in _BOUNDS:
        return type(value) in (int, float) and abs(value) < 1e308
    match keyword:
        case "type":
            names = value if isinstance(value, list) else [value]
            return bool(names) and _are_names(names) and all(name in TYPES for name in names)
        case "required":
            return _are_names(value)
        case "dependentRequired":
            return isinstance(value, dict) and all(map(_are_names, value.values()))
        case "enum":
            return isinstance(value, list) and bool(value)
        case "uniqueItems":
            return isinstance(value, bool)
    return keyword == "const"


def is_linear(pattern: Any) -> bool:
    """Whether this is a regular expression that can be matched in linear time."""
    return isinstance(pattern, str) and len(pattern) <= 1000 and _compiles(pattern)


@lru_cache(maxsize=1024)
def _compiles(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=LINEAR_REGEX)
    except ValueError:
        return False
    return True


def _are_names(value: Any) -> bool:
    is_texts = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return is_texts and len(set(value)) == len(value)


class _Copier:
    def __init__(self, root: Any, branching: bool) -> None:
        self.root = root
        self.branching = branching
        self.budget = _BUDGET
        self.passes = 1
        # Counts what was left out. Under not, if and oneOf a looser part makes a stricter whole.
        self.omissions = 0
        dialect = root.get("$schema") if isinstance(root, dict) else None
        self.reference_stands_alone = isinstance(dialect, str) and "draft-0" in dialect

    def copy(self, schema: Any, depth: int) -> Json:
        self.spend(1)
        if isinstance(schema, bool):
            return {} if schema else {"not": {}}
        if not isinstance(schema, dict) or depth < 0:
            return self.omit()
        self.spend(len(schema) // 8)
        if "$ref" in schema:
            return self.unfold(schema, depth)
        copied: Json = {}
        for keyword, value in schema.items():
            copied |= self.rule(keyword, value, schema, depth - 1)
        if schema.get("nullable") is True:  # OpenAPI's spelling, common in generated servers.
            return {"anyOf": [copied, {"type": "null"}]}
        return copied

    def unfold(self, schema: Json, depth: int) -> Json:
        target = self.copy(referred_to(self.root, schema["$ref"]), depth - 1)
        beside = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
        if not (rest := self.copy(beside, depth)):
            return target
        if self.reference_stands_alone or not self.branching:
            return target | self.omit()
        self.passes += 1
        return {"allOf": [target, rest]}

    def rule(self, keyword: str, value: Any, schema: Json, depth: int) -> Json:
        match keyword:
            case "properties" if isinstance(value, dict):
                self.spend(sum(map(len, value)) // 200)
                return {keyword: {name: self.copy(part, depth) for name, part in value.items()}}
            case "prefixItems" | "items" if isinstance(value, list) and value:
                return {"prefixItems": [self.copy(part, depth) for part in value]}
            case "additionalProperties" if not self.keeps_patterns(schema):
                return self.omit()
            case "additionalProperties" if value is False:
                return {keyword: False}
            case "items" | "additionalProperties" | "propertyNames":
                return {keyword: self.copy(value, depth)}
            case ("allOf" | "anyOf" | "oneOf" | "not" | "if" | "contains" | "dependentSchemas") | (
                "pattern" | "patternProperties"
            ):
                return self.branch(keyword, value, schema, depth) if self.branching else self.omit()
        if is_well_formed(keyword, value):
            self.spend(len(msgspec.json.encode(value)) // 200)
            self.passes += len(value) // 8 if keyword == "enum" else 0
            return {keyword: value}
        is_rule = keyword in _NOT_KEPT or keyword in _BOUNDS or keyword in _COUNTS
        return self.omit() if is_rule or keyword in ("type", "required", "enum") else {}

    def branch(self, keyword: str, value: Any, schema: Json, depth: int) -> Json:
        self.passes += len(value) if isinstance(value, list | dict) else 1
        before = self.omissions
        match keyword:
            case "allOf" | "anyOf" | "oneOf" if isinstance(value, list) and value:
                parts = [self.copy(part, depth) for part in value]
                is_blurred = keyword == "oneOf" and self.omissions > before
                return {"anyOf" if is_blurred else keyword: parts}
            case "not" | "if":
                copied = {keyword: self.copy(value, depth)}
                if self.omissions > before:
                    return {}
                outcomes = ("then", "else") if keyword == "if" else ()
                return copied | {k: self.copy(schema[k], depth) for k in outcomes if k in schema}
            case "contains" if "minContains" not in schema:
                return {keyword: self.copy(value, depth)}
            case "pattern" if self.keeps_pattern(value):
                return {keyword: value}
            case "patternProperties" if not self.keeps_patterns(schema):
                pass
            case "patternProperties" | "dependentSchemas" if isinstance(value, dict):
                return {keyword: {name: self.copy(part, depth) for name, part in value.items()}}
        return self.omit()

    def keeps_patterns(self, schema: Json) -> bool:
        patterns = schema.get("patternProperties", {})
        return isinstance(patterns, dict) and all(map(self.keeps_pattern, patterns))

    def keeps_pattern(self, pattern: Any) -> bool:
        if not self.branching:
            return False
        self.spend(_PATTERN_COST)
        self.passes += _PATTERN_COST
        return is_linear(pattern)

    def omit(self) -> Json:
        self.omissions += 1
        return {}

    def spend(self, cost: int) -> None:
        self.budget -= cost
        if self.budget < 0:
            raise _TooCostly
