"""Convert a parsed file to typed values, and report all its mistakes at once, with their lines.

Case, spacing and spellings such as `yes` are forgiven. Messages name keys and choices but never
a value, since any value may be a secret.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import inspect

from trunkline.errors import Problem, suggestion
from trunkline.provisioning.documents import Document, Place, folded

MOST_MISTAKES = 50
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?")
LISTS = (inspect.ListType, inspect.VarTupleType, inspect.FrozenSetType)
MAPPINGS = (inspect.StructType, inspect.DictType)


class HasMistakes(Exception):
    """Aborts work on a document. The handler then looks up line numbers, which is slow."""

    def __init__(self, mistakes: "Mistakes") -> None:
        self.mistakes = mistakes


class Mistakes:
    """Collects the mistakes in one document, up to `MOST_MISTAKES`."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._found: list[tuple[Place, str]] = []

    def add(self, place: Place, message: str) -> None:
        self._found.append((place, message))
        if len(self._found) == MOST_MISTAKES:
            self.raise_any()

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Record a `Problem` raised in the block, at its field if the file has that field."""
        try:
            yield
        except Problem as problem:
            field = problem.field or ""
            nearer = ((*place, field), (*place, "auth", field))
            self.add(next(filter(self._document.has, nearer), place), problem.message)

    def raise_any(self) -> None:
        if self._found:
            raise HasMistakes(self)

    def as_problem(self) -> Problem:
        """Build the error that gives each mistake with its line. This parses the file again."""
        document, notes = self._document, []
        lines = document.lines([place for place, _ in self._found])
        for place, message in sorted(self._found, key=lambda found: lines[found[0]]):
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
            where = f"{document.name}:{lines[place]}: {path[1:200]}"
            notes.append(f"{where.removesuffix(': ')}: {message}")
        return refusal(document.name, notes)


def refusal(file_name: str, notes: Sequence[str]) -> Problem:
    """Build the error for a bad file, with one note for each mistake."""
    amount = "a mistake" if len(notes) == 1 else f"{len(notes)} mistakes"
    more = " or more" if len(notes) == MOST_MISTAKES else ""
    problem = Problem(f"{file_name} has {amount}{more}. Nothing was changed.")
    for note in notes:
        problem.add_note(note)
    return problem


class Fitter:
    """Converts a document's text to the types of a msgspec shape, expanding `${NAME}`."""

    def __init__(self, mistakes: Mistakes, variables: Mapping[str, str]) -> None:
        self._mistakes = mistakes
        self._variables = variables

    def fit(self, value: Any, shape: inspect.Type, place: Place = ()) -> Any:
        """Return data that `msgspec.convert` accepts as `shape`, or record a mistake."""
        if isinstance(shape, inspect.UnionType):
            shape = _likeliest(shape, value)
        try:
            if isinstance(shape, inspect.StructType):
                return self._struct(_mapping(value), shape, place)
            if isinstance(shape, inspect.DictType):
                pairs = _mapping(value).items()
                return {k.strip(): self.fit(v, shape.value_type, (*place, k)) for k, v in pairs}
            if isinstance(shape, LISTS):
                return self._list(value, shape.item_type, place)
            return _scalar(VARIABLE.sub(self._expansion, _text(value)), shape)
        except Problem as problem:
            self._mistakes.add(place, problem.message)
            return None

    def _struct(self, given: dict[str, Any], shape: inspect.StructType, place: Place) -> Any:
        fields = {field.encode_name: field for field in shape.fields}
        fitted = {}
        for key, value in given.items():
            name = folded(key)
            if name not in fields:
                self._unknown(key, value, list(fields), place)
            elif name in fitted:
                self._mistakes.add((*place, key), f"{name} is given twice. Keep one.")
            elif value is not None or fields[name].required:
                fitted[name] = self.fit(value, fields[name].type, (*place, key))
            elif place and (empty := _empty(fields[name].type)):
                message = f"This has no value. Write {empty} for none, or remove it to keep it."
                self._mistakes.add((*place, key), message)
            elif fields[name].default is fields[name].default_factory is msgspec.NODEFAULT:
                fitted[name] = None  # the default is UNSET, so an empty value means "reset"
        for name in (name for name in fields if fields[name].required and name not in fitted):
            if not suggestion(name, [key for key in given if folded(key) not in fields]):
                self._mistakes.add(place, f"{name} is missing.")
        return fitted

    def _unknown(self, key: str, value: Any, known: list[str], place: Place) -> None:
        hint = suggestion(folded(key), known, f"The keys here are: {', '.join(known)}.")
        if value is None and "auth" in place:  # do not echo the key: it may be part of a secret
            message = "A key has no value. Put a space after each colon, and secrets in quotes."
            self._mistakes.add(place, message)
        else:
            self._mistakes.add((*place, key), f"There is no such key. {hint}")

    def _list(self, value: Any, item_shape: inspect.Type, place: Place) -> list[Any]:
        if isinstance(value, str) and not isinstance(item_shape, MAPPINGS):
            value = [item for item in re.split(r"[,;\n]", value) if item.strip()]
        if not isinstance(value, list):
            raise Problem("This must be a list, with a - before each item or [ ] around them all.")
        # Blank items are dropped, except in a list of mappings, whose mistakes are located by
        # index.
        blank = () if isinstance(item_shape, MAPPINGS) else (None, "")
        items = enumerate(value)
        return [self.fit(item, item_shape, (*place, i)) for i, item in items if item not in blank]

    def _expansion(self, found: re.Match[str]) -> str:
        if found[0] == "$${":
            return "${"
        if not (name := found[1]):
            raise Problem("Write a variable as ${NAME}, or $${ for the characters themselves.")
        if not (value := self._variables.get(name, "")).strip():
            state = "is empty" if name in self._variables else "is not set"
            raise Problem(f"The environment variable {name} {state}.")
        return value.rstrip("\r\n")


def _likeliest(union: inspect.UnionType, value: Any) -> inspect.Type:
    """Pick the member of a union that suits the value: a mapping for a mapping."""

    def suits(shape: inspect.Type) -> bool:
        return isinstance(shape, MAPPINGS) == isinstance(value, dict)

    shapes = [shape for shape in union.types if not isinstance(shape, inspect.NoneType)]
    return next(filter(suits, shapes), shapes[0])


def _empty(shape: inspect.Type) -> str | None:
    """Return how to write an empty value of this shape, or None for a scalar."""
    if isinstance(shape, inspect.UnionType):
        shape = _likeliest(shape, None)
    return "[]" if isinstance(shape, LISTS) else "{}" if isinstance(shape, MAPPINGS) else None


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Problem("This must be keys with values, as in {key: value}.")
    return value


def _text(value: Any) -> str:
    if value is None:
        raise Problem("This has no value.")
    if isinstance(value, dict | list):
        raise Problem("This must be a single value. If it is meant as text, put it in quotes.")
    return value if isinstance(value, str) else str(value).lower()


def _scalar(text: str, shape: inspect.Type) -> Any:
    match shape:
        case inspect.BoolType():
            if folded(text) not in TRUTH:
                raise Problem("This must be true or false.")
            return TRUTH[folded(text)]
        case inspect.EnumType():
            return _choice(text, [member.value for member in shape.cls])
        case inspect.LiteralType():
            return _choice(text, [str(value) for value in shape.values])
        case inspect.IntType() | inspect.FloatType():
            return _number(text, shape)
    return text


def _choice(text: str, choices: list[str]) -> str:
    for choice in choices:
        if folded(choice) == folded(text):
            return choice
    hint = suggestion(folded(text), choices)
    raise Problem(f"This must be one of: {', '.join(choices)}. {hint}".strip())


def _number(text: str, shape: inspect.IntType | inspect.FloatType) -> float:
    whole = isinstance(shape, inspect.IntType)
    digits = text.strip().replace("_", "")
    if not re.fullmatch(r"-?\d{1,15}(\.0*)?" if whole else r"-?(\d{1,15}\.?|\.\d)\d{0,20}", digits):
        raise Problem(f"This must be a {'whole ' * whole}number, with no unit or commas.")
    number = int(float(digits)) if whole else float(digits)
    if shape.gt is not None and number <= shape.gt:
        raise Problem(f"This must be more than {shape.gt:.0f}.")
    if shape.ge is not None and number < shape.ge:
        raise Problem(f"This must be at least {shape.ge:.0f}.")
    if shape.le is not None and number > shape.le:
        raise Problem(f"This must be at most {shape.le:.0f}.")
    return number
