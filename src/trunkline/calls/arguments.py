"""Check a call's arguments against its tool's JSON Schema, and tell a model what to fix.

The schema comes from a server, so it may be malformed or built to be slow. It is first copied into
a bounded form: references are unfolded to a fixed depth and size, so there is no cycle and nothing
to fetch. What cannot be kept (a remote reference, a look-ahead, a misspelt keyword) is left for the
server to check. The copy may therefore accept more than the original, and never accepts less.
"""

from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from trunkline.calls import stringified
from trunkline.protocol import Json
from trunkline.protocol.json_schema import RULES, OverBudget, Rewriter, is_well_formed, resolve

_PATTERN_SIZES = (1_000, 10_000, 100_000)  # Bytes, compiled.
_BYTES_A_STATE = 30
LINEAR_REGEX = jsonschema_rs.RegexOptions(size_limit=_PATTERN_SIZES[-1], dfa_size_limit=200_000)

_BUDGET = 10_000  # Schema nodes, or their worth in patterns and listed values.
_PATTERN_COST = 100
_DEPTHS = (32, 12, 8, 5, 3, 1, 0)
# Rules that are left to the server. multipleOf is, because validators disagree on fractions.
_NOT_KEPT = {
    *("$dynamicRef", "$recursiveRef", "additionalItems", "dependencies", "format", "multipleOf"),
    *("maxContains", "minContains", "unevaluatedItems", "unevaluatedProperties"),
}
_FEW_PASSES = 8
# uniqueItems can compare every pair, so it is left to the server in arguments over about 4 KB.
_UNIQUE_PASSES = 2500
# Work is the arguments' size in bytes, times the passes that the schema makes over them.
_MOST_WORK = 10_000_000
# To explain a failed `anyOf` or `oneOf`, the validator collects every alternative's errors.
_MOST_WORK_TO_EXPLAIN = 20_000
_LONGEST_MESSAGE = 400


def pattern_cost(pattern: Any) -> int | None:
    """Return the most steps that a pattern takes per character, or None if there is no bound."""
    return _states(pattern) if isinstance(pattern, str) and len(pattern) <= 1000 else None


@lru_cache(maxsize=1024)
def _states(pattern: str) -> int | None:
    for size in _PATTERN_SIZES:
        options = jsonschema_rs.RegexOptions(size_limit=size)
        with suppress(ValueError):
            jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
            return size // _BYTES_A_STATE
    return None


class Bounded(NamedTuple):
    schema: Json
    passes: int  # The most steps that a check takes for each byte of a value.
    choices: int  # The alternatives in all its anyOf and oneOf.


def bounded(schema: Any, *, branching: bool = True, has_defaults: bool = False) -> Bounded:
    """Copy a schema into a form that is cheap to check, as deep as the budget allows.

    Without `branching`, keywords that look at a value more than once, such as `anyOf`, are left
    out. With `has_defaults`, a property that has a default is not required.
    """
    for depth in _DEPTHS:
        copier = _Copier(schema, branching, has_defaults)
        try:
            return Bounded(copier.copy(schema, depth), copier.passes, copier.choices)
        except OverBudget:
            continue
    return Bounded({}, 1, 0)


class _Copier(Rewriter):
    """Makes one bounded copy of a schema, and counts what checking against it will cost."""

    def __init__(self, root: Any, branching: bool, has_defaults: bool) -> None:
        super().__init__(root, _BUDGET)
        self.branching, self.has_defaults = branching, has_defaults
        self.passes = 1
        self.choices = 0
        # Counts the rules left out of the copy. Under `not`, `if` and `oneOf`, loosening a
        # subschema can make the whole stricter, so `branch` checks this count.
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
            self.choices += 2
            return {"anyOf": [copied, {"type": "null"}]} if self.branching else self.omit()
        return copied

    def copy_each(self, schemas: Json, depth: int) -> Json:
        self.spend(sum(map(len, schemas)) // 200)
        return {name: self.copy(schema, depth) for name, schema in schemas.items()}

    def unfold(self, schema: Json, depth: int) -> Json:
        target = self.copy(resolve(self.root, schema["$ref"]), depth - 1)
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
                return {keyword: self.copy_each(value, depth)}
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
        if keyword not in RULES:
            return self.omit() if keyword in _NOT_KEPT else {}
        self.spend(len(msgspec.json.encode(value)) // 200)
        if not is_well_formed(keyword, value):
            return self.omit()
        if keyword == "uniqueItems" and value:
            if not self.branching:
                return self.omit()
            self.passes = max(self.passes, _UNIQUE_PASSES)
        self.passes += len(value) // 8 if keyword == "enum" else 0
        if keyword == "required" and self.has_defaults:
            needed = [name for name in value if not self.has_default(schema, name)]
            self.omissions += len(value) - len(needed)
            return {keyword: needed}
        return {keyword: value}

    def has_default(self, schema: Json, name: str) -> bool:
        match schema.get("properties"):
            case dict(properties) if isinstance(own := properties.get(name), dict):
                target = resolve(self.root, own["$ref"]) if "$ref" in own else None
                return "default" in own or (isinstance(target, dict) and "default" in target)
        return False

    def branch(self, keyword: str, value: Any, schema: Json, depth: int) -> Json:
        self.passes += len(value) if isinstance(value, list | dict) else 1
        before = self.omissions
        match keyword:
            case "allOf" | "anyOf" | "oneOf" if isinstance(value, list) and value:
                parts = [self.copy(part, depth) for part in value]
                self.choices += 0 if keyword == "allOf" else len(parts)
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
                return {keyword: self.copy_each(value, depth)}
        return self.omit()

    def keeps_patterns(self, schema: Json) -> bool:
        patterns = schema.get("patternProperties", {})
        return isinstance(patterns, dict) and all(map(self.keeps_pattern, patterns))

    def keeps_pattern(self, pattern: Any) -> bool:
        if not self.branching:
            return False
        self.spend(_PATTERN_COST)
        cost = pattern_cost(pattern)
        self.passes += cost or 0
        return cost is not None

    def omit(self) -> Json:
        self.omissions += 1
        return {}


class ArgumentCheck:
    """A validator that is compiled once for a tool definition. It accepts any schema.

    `has_defaults` says that whoever receives the arguments fills in the schema's defaults.
    """

    def __init__(self, schema: Any, *, has_defaults: bool = False) -> None:
        self._bounded = partial(bounded, schema, has_defaults=has_defaults)
        copy, self._passes, self._choices = self._bounded()
        self._validator = _compiled(copy)
        plan = stringified.plan_for(copy)
        # The arguments as a whole are always an object, so only what is inside them counts.
        self.plan = plan if plan and (plan.others or any(plan.properties.values())) else None

    def parsed(self, arguments: Json) -> Json:
        """Parse any JSON text that stands where the schema wants an object or a list."""
        made: Json = stringified.parsed(arguments, self.plan)
        return made

    def problem(self, arguments: Any) -> str | None:
        """Say what is wrong with the arguments, without quoting them. None means they are valid."""
        if not isinstance(arguments, dict):
            return "The arguments must be a JSON object."
        try:
            if self._passes > _FEW_PASSES and self._passes * _size(arguments) > _MOST_WORK:
                self._single_pass.validate(arguments)
            elif not self._validator.is_valid(arguments):
                if self._choices * _size(arguments) <= _MOST_WORK_TO_EXPLAIN:
                    self._validator.validate(arguments)
                self._single_pass.validate(arguments)
                return f"{self._misfit(arguments)}: does not fit the tool's schema."
        except ValidationError as error:
            return _explained(error)
        except (TypeError, ValueError):
            return "The arguments must be plain JSON."
        return None

    def _misfit(self, arguments: Json) -> str:
        for name, schema in self._bounded().schema.get("properties", {}).items():
            if name in arguments and not _compiled(schema).is_valid(arguments[name]):
                return f"arguments.{name[:60]}"
        return "arguments"

    @cached_property
    def _single_pass(self) -> jsonschema_rs.Validator:
        return _compiled(self._bounded(branching=False).schema)


def _size(arguments: Json) -> int:
    return len(msgspec.json.encode(arguments))


def _compiled(schema: Json) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, mask="the value", pattern_options=LINEAR_REGEX
        )
    except ValueError:  # The server still checks its own arguments, so the tool stays usable.
        return jsonschema_rs.validator_for({})


def _explained(error: ValidationError) -> str:
    closest = _closest(error)
    path = closest[0].instance_path
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path)
    expected = ", or ".join(
        dict.fromkeys(_expected(miss) for miss in closest[:8] if miss.instance_path == path)
    )
    message = f"arguments{place[:150]}: {expected}"
    return f"{message}." if len(message) < _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}…"


def _closest(error: ValidationError) -> list[ValidationError]:
    """Return the errors behind a failed `anyOf` or `oneOf`, the closest alternative's first."""
    if not isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        return [error]
    alternatives = [errors for errors in error.kind.context if errors]
    misses = [miss for errors in sorted(alternatives, key=len) for miss in _closest(errors[0])]
    return sorted(misses, key=lambda miss: -len(miss.instance_path)) or [error]


def _expected(error: ValidationError) -> str:
    match error.kind:
        case ValidationErrorKind.Type(types=types):
            return f"must be of type {' or '.join(types)}"
        case ValidationErrorKind.Enum(options=options):
            return f"must be one of {msgspec.json.encode(options).decode()}"
    return error.message
