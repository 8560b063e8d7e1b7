"""Turn a server's elicitation requests into form fields, and the posted form into responses."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from trunkline.calls.arguments import ArgumentCheck
from trunkline.errors import Problem
from trunkline.protocol import Json, of_type
from trunkline.web.forms import Form

INPUT_TYPES = {"email": "email", "uri": "url", "date": "date", "date-time": "datetime-local"}
# Splits a URL around its host as a browser would: any number of slashes may follow the scheme, and
# the user name runs up to the last "@".
_ADDRESS = re.compile(r"([^:]+:/+(?:[^/?#]*@)?)([^/?#]*)(.*)", re.S)


class Address(NamedTuple):
    """The URL of a URL-mode elicitation, split so that its host can be highlighted."""

    before: str
    host: str
    after: str

    @property
    def may_mislead(self) -> bool:
        disguised = not self.host.isascii() or "xn--" in self.host.lower() or "%" in self.host
        return disguised or "@" in self.before


@dataclass(frozen=True)
class Field:
    """One property of an elicitation's `requestedSchema`, as a form input."""

    name: str  # the input's name, made from its position because `key` can be any text
    key: str
    schema: Json
    required: bool

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.key)

    @property
    def kind(self) -> str:
        declared = self.schema.get("type")
        if self.choices:
            return "several" if declared == "array" else "one"
        return declared if declared in ("boolean", "integer", "number") else "string"

    @property
    def input_type(self) -> str:
        if self.kind != "string":
            return "number"
        return INPUT_TYPES.get(str(self.schema.get("format")), "text")

    @property
    def choices(self) -> list[tuple[Any, str]]:
        """The allowed values with their titles, from any enum syntax that MCP has defined."""
        match self.schema.get("items", self.schema):
            case {"enum": [*values], "enumNames": [*names]} if len(values) == len(names):
                return list(zip(values, map(str, names), strict=True))
            case {"enum": [*values]}:
                return [(each, str(each)) for each in values]
            case {"oneOf": [*options]} | {"anyOf": [*options]}:
                constants = (each for each in options if isinstance(each, dict) and "const" in each)
                return [(it["const"], str(it.get("title", it["const"]))) for it in constants]
        return []

    @property
    def chosen(self) -> list[int]:
        """The positions of the default choices."""
        default = self.schema.get("default", [])
        defaults = default if isinstance(default, list) else [default]
        return [n for n, (choice, _) in enumerate(self.choices) if choice in defaults]

    def read(self, form: Form) -> Any:
        """Return the posted value, validated against the schema, or None if it was left out."""
        try:
            answer = self._typed(form)
        except ValueError:
            wanted = {"integer": "a whole number", "number": "a number"}
            raise self._problem(f"enter {wanted.get(self.kind, 'a date and time')}.") from None
        if answer in (None, "", []):
            if self.required and answer != []:
                raise self._problem("this needs an answer.")
            # The server would use the default for an omitted answer, so a field that has a default
            # and that the person emptied is sent as an empty value.
            if answer is None or not (self.required or "default" in self.schema):
                return None
        check = ArgumentCheck({"type": "object", "properties": {self.label: self.schema}})
        if problem := check.problem({self.label: answer}):
            raise Problem(problem.replace("arguments", "answer", 1), field=self.name)
        return answer

    def _typed(self, form: Form) -> Any:
        text, posted = form.text(self.name), set(form.all(self.name))
        picked = [choice for n, (choice, _) in enumerate(self.choices) if str(n) in posted]
        match self.kind:
            case "several":
                return picked
            case "one":
                return next(iter(picked), None)
            case "boolean":
                return form.flag(self.name)
            case "integer":
                return int(text) if text else None
            case "number":
                return _number(text) if text else None
        if text and self.input_type == "datetime-local":
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()
        return text

    def _problem(self, what: str) -> Problem:
        return Problem(f"{self.label}: {what}", field=self.name)


class Elicitation(NamedTuple):
    """One elicitation request, with either a URL to open or fields to fill in."""

    key: str
    message: str
    address: Address | None
    fields: list[Field]


def shown(requests: dict[str, Json]) -> list[Elicitation]:
    """Parse the params of each elicitation request for display."""
    return [_parse(n, key, params) for n, (key, params) in enumerate(requests.items())]


def responses(requests: dict[str, Json], form: Form) -> Json:
    """Build an accepting `ElicitResult` for each request from the posted form."""
    return {
        each.key: {"action": "accept", "content": _content(each, form)} for each in shown(requests)
    }


def _content(elicitation: Elicitation, form: Form) -> Json:
    answers = {field.key: field.read(form) for field in elicitation.fields}
    return {key: answer for key, answer in answers.items() if answer is not None}


def _parse(number: int, key: str, params: Json) -> Elicitation:
    if parts := _ADDRESS.fullmatch(params.get("url", "")):
        return Elicitation(key, params["message"], Address(*parts.groups()), [])
    schema = params["requestedSchema"]
    required = of_type(list, schema.get("required"))
    fields = [
        Field(f"answer-{number}-{n}", name, described, name in required)
        for n, (name, described) in enumerate(schema["properties"].items())
    ]
    return Elicitation(key, params["message"], None, fields)


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return int(text) if text.lstrip("-").isdecimal() else number
