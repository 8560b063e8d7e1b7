"""Traverse a JSON Schema that came from a server, and so may be malformed or built to be slow.

`walk` visits a schema as it is written. `Rewriter` is the base for copying one with its references
followed, which needs a budget because references can form cycles and multiply.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

Path = tuple[str | int, ...]  # the keywords, names and list positions that lead to a subschema

TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# The validation keywords whose values are not subschemas.
RULES = (
    _COUNTS | _BOUNDS | {"const", "dependentRequired", "enum", "required", "type", "uniqueItems"}
)

# The keywords of draft 2020-12 that hold schemas by name, and those that hold one or a list.
_SCHEMAS_BY_NAME = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}
_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
}
_DATA = {"const", "default", "enum", "examples"}


def walk(
    schema: Any, path: Path = (), *, any_keyword: bool = False
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield a schema and each of its subschemas with its path, without following references.

    With `any_keyword`, also look under older drafts' keywords and unknown ones, as some validators
    do. Values that are data, such as a `default`, are never entered.
    """
    children: list[tuple[Path, Any]] = []
    if isinstance(schema, list):
        children = [((position,), inner) for position, inner in enumerate(schema)]
    elif isinstance(schema, dict):
        yield path, schema
        for keyword, value in schema.items():
            by_name = keyword in _SCHEMAS_BY_NAME or (any_keyword and keyword == "dependencies")
            if by_name and isinstance(value, dict):
                children += [((keyword, name), inner) for name, inner in value.items()]
            elif keyword in _SCHEMAS or (any_keyword and keyword not in _DATA):
                children.append(((keyword,), value))
    for steps, inner in children:
        yield from walk(inner, (*path, *steps), any_keyword=any_keyword)


def pointer(path: Path) -> str:
    """Return the JSON pointer by which a `$ref` names this path."""
    return "/".join(["#", *(str(step).replace("~", "~0").replace("/", "~1") for step in path)])


def follow(root: Any, fragment: str) -> Any:
    """Return the part of `root` that a URI's fragment points at, or raise `LookupError`."""
    if fragment and not fragment.startswith("/"):
        raise LookupError(fragment)
    try:
        for step in unquote(fragment).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            root = root[int(key) if isinstance(root, list) else key]
    except (TypeError, ValueError):
        raise LookupError(fragment) from None
    return root


def resolve(root: Any, reference: Any) -> Any:
    """Return the part of `root` that a `$ref` points at, or None if it points elsewhere."""
    if isinstance(reference, str) and reference.startswith("#"):
        with suppress(LookupError):
            return follow(root, reference[1:1000])
    return None


class OverBudget(Exception):
    """The copy has grown too large. The caller can try again with less depth."""


class Rewriter:
    """The base for making one copy of `root` within a budget, in units that a subclass chooses."""

    def __init__(self, root: Any, budget: int) -> None:
        self.root, self._budget = root, budget

    def spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise OverBudget


def is_well_formed(keyword: str, value: Any) -> bool:
    """Tell whether JSON Schema allows this value for a keyword in `RULES`."""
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


def _are_names(value: Any) -> bool:
    is_texts = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return is_texts and len(set(value)) == len(value)
