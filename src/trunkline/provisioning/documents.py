"""Parse YAML, Codex's TOML, or JSON as editors write it, into dicts, lists and text.

Numbers are kept as the text that was typed, as are YAML's `off` and `no`, because only the target
field knows whether 0123 is a number or a password. Error messages never quote a value.
"""

import contextlib
import json
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any

import yaml

from trunkline.errors import Problem

Place = tuple[str | int, ...]  # the keys and indexes that lead to a value

LARGEST_FILE = 20 << 20
MOST_VALUES = 2_000_000  # bounds memory: a value of three bytes can take a hundred once parsed
DEEPEST = 128
NODE_WEIGHT = 20  # what one value counts for, in bytes, when an alias repeats it
NULLS = ("", "~", "null", "Null", "NULL")
QUOTE = "If it is meant as text, put it in quotes."
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# An unclosed string or comment matches too, so that the text is scanned only once.
STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
BEFORE_A_VALUE = re.compile(rf"{STRING}|{COMMENT}|([,\[{{])")
# Each matches a run of plain JSON, and then any comment (first) or trailing comma (second).
UP_TO_AN_EXTRA = [
    re.compile(rf"((?:{STRING}|(?!{extra})(?s:.)){{0,1000}})({extra}|)")
    for extra in (COMMENT, r",(?=\s*+[}\]])")
]
# Left by pasting from a web page or a chat: Markdown code fences and no-break spaces.
FENCE = re.compile(r"\A(\s*+)```\w*$|^```\s*+\Z", re.M)
HARD_SPACES = re.compile(r"(?:^[ -]*+|:)\xa0[ \xa0-]*+", re.M)
STARTS_AS_JSON = re.compile(r'\s*+(?:/[/*]|[{\[]\s*+["/{}\]])')
LOOKS_LIKE_JSON = re.compile(r'\s*+(?:[{\[]|"\w++"\s*+:\s*+[{\[])')  # or a fragment of JSON
TOML_SERVERS = re.compile(
    r"^[ \t]*+(?:\[[ \t]*+mcp_servers[.\]]|mcp_servers[.\w-]*+[ \t]*+=)", re.M
)
LARGEST_TOML = 1 << 20  # its parser is slow


class NotYaml(Problem):
    """The text breaks YAML's syntax."""


@dataclass(frozen=True)
class Document:
    """A parsed file, which can find the line of any value in it."""

    name: str
    data: Any
    text: str

    def has(self, place: Place) -> bool:
        return len(self._as_typed(place)) == len(place)

    def lines(self, places: Collection[Place]) -> dict[Place, int]:
        """Return the line of each place, or of its nearest parent that the file has."""
        typed = {place: self._as_typed(place) for place in places}
        ways = {
            place: [own[:end] for end in range(len(own), 0, -1)] for place, own in typed.items()
        }
        # With these two changes, the YAML parser can also find lines in JSON.
        text = self.text.replace("\t", " ").replace("\\u", "u")
        found = lines_of(text, set[Place]().union(*ways.values()))
        return {place: next(filter(None, map(found.get, way)), 1) for place, way in ways.items()}

    def _as_typed(self, place: Place) -> Place:
        """Return the part of `place` that exists, with keys spelled as the file has them."""
        typed, within = [], self.data
        for step in place:
            if isinstance(within, dict) and step not in within:
                step = next((key for key in within if folded(key) == folded(str(step))), step)
            try:
                within = within[step]
            except (LookupError, TypeError):
                break
            typed.append(step)
        return tuple(typed)


def folded(key: str) -> str:
    """Normalize a key or a choice, ignoring case and spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", key).strip().lower())


def decode(name: str, content: bytes) -> str:
    """Decode a file as UTF-8, normalizing line ends and removing a Markdown code fence."""
    if len(content) > LARGEST_FILE:
        raise Problem(f"{name} is larger than {LARGEST_FILE >> 20} MB, the most that is read.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Problem(f"{name} is not UTF-8 text. Save it as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return FENCE.sub(r"\1", text) if "```" in text else text  # a regex scan holds the GIL


def parse(name: str, content: bytes) -> Document:
    if "\xa0" in (text := decode(name, content)):
        text = HARD_SPACES.sub(lambda found: found[0].replace("\xa0", " "), text)
    if not STARTS_AS_JSON.match(text):
        if name.lower().endswith(".toml") or TOML_SERVERS.search(text):
            return Document(name, _read_toml(name, text), text)
        try:
            return Document(name, YamlTree(name).read(text), text)
        except NotYaml:
            if not _is_meant_as_json(name, text):
                raise
    values = (found for found in BEFORE_A_VALUE.finditer(text) if found[1])
    if next(islice(values, MOST_VALUES, None), None):
        raise too_many_values(name)
    for pattern in UP_TO_AN_EXTRA:
        text = pattern.sub(lambda found: found[1] + _blanked(found[2]), text)
    return Document(name, _read_json(name, text), text)


def _is_meant_as_json(name: str, text: str) -> bool:
    """Tell whether text that is neither JSON nor YAML should be reported as broken JSON."""
    extension = name.lower().rpartition(".")[2]
    if extension in ("json", "jsonc", "yaml", "yml"):
        return extension.startswith("json")
    return LOOKS_LIKE_JSON.match(text) is not None


def _read_toml(name: str, text: str) -> Any:
    if len(text) > LARGEST_TOML:
        raise Problem(f"{name} is larger than {LARGEST_TOML >> 20} MB, the most for TOML.")
    try:
        as_json = json.dumps(tomllib.loads(text), default=str)
        return json.loads(as_json, parse_int=str, parse_float=str, parse_constant=str)
    except ValueError as error:  # its message may quote the file
        line = re.search(r"at line (\d+)", str(error))
        raise Problem(f"{name}{f':{line[1]}' if line else ''}: This is not valid TOML.") from None
    except RecursionError:
        raise Problem(f"{name} is nested too deeply.") from None


def _blanked(text: str) -> str:
    """Replace text with spaces, so that lines and columns stay where they were."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def _read_json(name: str, text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            YamlTree(name).read(text.replace("\t", " "))  # raises with the key and its line
            raise Problem(f"{name} gives one key twice. Keep one.")
        return mapping

    try:
        data = json.loads(text, object_pairs_hook=without_repeats, parse_int=str, parse_float=str)
        if "\\ud" in text or "\\uD" in text:  # only these escapes can be lone surrogates
            json.dumps(data, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise Problem(f"{name}:{error.lineno}: This is not valid JSON. {cause}.") from None
    except RecursionError:
        raise Problem(f"{name} is nested too deeply.") from None
    except UnicodeEncodeError:
        raise Problem(f"{name} has a \\u escape that is only half of a character.") from None
    return data


def too_many_values(name: str) -> Problem:
    return Problem(f"{name} holds more than {MOST_VALUES:,} values. Split it.")


class YamlTree:
    """Builds data from YAML's event stream, to refuse repeated keys and alias bombs."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._weight = 0
        self._repeated = 0
        self._events: Iterator[Any] = iter(())

    def read(self, text: str) -> Any:
        self._events = yaml.parse(text, LOADER)
        data = None
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    found = self._value(next(self._events), 0)
                    if found is not None and data is not None:
                        raise self._problem(event, "A second document starts here. Remove the ---.")
                    data = data if found is None else found
        except yaml.MarkedYAMLError as error:
            raise self._malformed(error, text) from None
        except yaml.YAMLError:
            raise Problem(f"{self._name} holds a control character. Remove it.") from None
        return data

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._repeat(event)
        if depth > DEEPEST:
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
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - weight_before
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(key := self._value(event, depth), str):
                raise self._problem(event, f"A key is missing, or a value starts with {{. {QUOTE}")
            if key in own:
                raise self._problem(event, f"{key[:60]} is given twice. Keep one.")
            own[key] = self._value(next(self._events), depth)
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
            self._values += 1
            if self._values > MOST_VALUES:
                raise too_many_values(self._name)
            yield event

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
        return NotYaml(
            f"{self._name}:{number + 1}: This is not valid YAML: {error.problem}. {hint}"
        )


def lines_of(text: str, places: Set[Place]) -> dict[Place, int]:
    """Return the line of each place, by parsing the text again as far as the last of them."""
    lines: dict[Place, int] = {}
    # The current path: each open list's next index, and each open mapping's current key, or None
    # while the mapping awaits a key.
    steps: list[Any] = []
    with contextlib.suppress(yaml.YAMLError):
        for event in yaml.parse(text, LOADER):
            if isinstance(event, yaml.NodeEvent) and steps:
                is_key = steps[-1] is None
                if is_key:
                    steps[-1] = getattr(event, "value", "")
                if (place := tuple(steps)) in places and event.start_mark:
                    lines.setdefault(place, event.start_mark.line + 1)
                if len(lines) == len(places):
                    break
                if is_key:
                    continue
            if isinstance(event, yaml.CollectionStartEvent):
                steps.append(0 if isinstance(event, yaml.SequenceStartEvent) else None)
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                steps.pop()
            if steps:
                steps[-1] = steps[-1] + 1 if isinstance(steps[-1], int) else None
    return lines
