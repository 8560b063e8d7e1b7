"""Builds data from YAML's events, which lets it refuse repeated keys and runaway aliases."""

from collections.abc import Iterator
from typing import Any

import yaml

from trunkline.errors import Problem

Place = tuple[str | int, ...]

LARGEST_FILE = 20 << 20
DEEPEST = 128
NODE_WEIGHT = 20  # what one value counts for, in bytes, when an alias repeats it
NULLS = ("", "~", "null", "Null", "NULL")
QUOTE = "If it is meant as text, put it in quotes."


class YamlTree:
    def __init__(self, name: str, *, keep_lines: bool = False) -> None:
        self.lines: dict[Place, int] = {}
        self._name = name
        self._keep_lines = keep_lines
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._weight = 0
        self._repeated = 0
        self._events: Iterator[Any] = iter(())

    def read(self, text: str) -> Any:
        self._events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        data = None
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    found = self._value(next(self._events), ())
                    if found is not None and data is not None:
                        raise self._problem(event, "A second document starts here. Remove the ---.")
                    data = data if found is None else found
        except yaml.MarkedYAMLError as error:
            raise self._malformed(error, text) from None
        except yaml.YAMLError:
            raise Problem(f"{self._name} holds a control character. Remove it.") from None
        return data

    def _value(self, event: Any, place: Place) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._repeat(event)
        if len(place) > DEEPEST:
            raise self._problem(event, f"This is nested more than {DEEPEST} deep.")
        if event.tag and not event.tag.startswith("tag:yaml.org"):
            raise self._problem(event, f"A value starts with !, which makes it a tag. {QUOTE}")
        weight_before = self._weight
        self._weight += NODE_WEIGHT
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._weight += len(event.value)
            value = None if event.implicit[0] and event.value in NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._until(yaml.SequenceEndEvent))
            value = [self._value(item, self._noted(item, (*place, i))) for i, item in items]
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - weight_before
        return value

    def _mapping(self, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(key := self._value(event, (*place, "")), str):
                raise self._problem(event, f"A key is missing, or a value starts with {{. {QUOTE}")
            if key in own:
                raise self._problem(event, f"{key[:60]} is given twice. Keep one.")
            own[key] = self._value(next(self._events), self._noted(event, (*place, key)))
            if key == "<<":
                own[key] = own[key] if isinstance(own[key], list) else [own[key]]
                if not all(isinstance(merged, dict) for merged in own[key]):
                    raise self._problem(event, "Only keys with values can be merged with <<.")
        inherited = {k: v for merged in reversed(own.pop("<<", [])) for k, v in merged.items()}
        return inherited | own

    def _repeat(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._problem(event, f"A value starts with *, and names no anchor. {QUOTE}")
        value, weight = self._anchors[event.anchor]
        self._weight += weight
        self._repeated += weight
        if self._repeated > LARGEST_FILE:
            raise self._problem(event, f"Aliases make the file more than {LARGEST_FILE >> 20} MB.")
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _noted(self, event: Any, place: Place) -> Place:
        if self._keep_lines:
            self.lines[place] = event.start_mark.line + 1
        return place

    def _problem(self, event: Any, message: str) -> Problem:
        return Problem(f"{self._name}:{event.start_mark.line + 1}: {message}")

    def _malformed(self, error: yaml.MarkedYAMLError, text: str) -> Problem:
        number = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[number : number + 1])
        if "\t" in line:
            hint = "Indent with spaces, not tabs."
        elif "${" in line:
            hint = 'Put a value that holds a placeholder in quotes, as in "${NAME}".'
        else:
            hint = "Check the indentation, brackets and quotes here and just above."
        return Problem(
            f"{self._name}:{number + 1}: This is not valid YAML: {error.problem}. {hint}"
        )
