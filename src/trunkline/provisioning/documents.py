"""Reads YAML, or JSON as editors write it, into dicts, lists and text.

Numbers stay as the text that was typed, and in YAML so do `off` and `no`: only the field that
takes a value knows whether 0123 is a number or a password. No message here quotes a value.
"""

import contextlib
import json
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trunkline.errors import Problem
from trunkline.provisioning.yaml_tree import LARGEST_FILE, Place, YamlTree

__all__ = ["LARGEST_FILE", "Document", "Place", "decode", "folded", "parse"]

# Each matches to the end of what it opens, closed or not, so that the text is scanned once.
STRING = r'"(?:[^"\\\n]|\\.)*+"?'
COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
# What copying from a web page or a chat leaves behind.
FENCE = re.compile(r"\A(\s*+)```\w*$|^```\s*+\Z", re.M)
HARD_SPACES = re.compile(r"(?:^[ -]*+|:)\xa0[ \xa0-]*+", re.M)
STARTS_AS_JSON = re.compile(r'\s*+(?:/[/*]|[{\[]\s*+["/{}\]])')


@dataclass(frozen=True)
class Document:
    name: str
    data: Any
    text: str

    def has(self, place: Place) -> bool:
        return _key(place) in self._lines

    def line(self, place: Place) -> int:
        """The line of this place, or of the nearest thing that holds it."""
        within = (_key(place[:length]) for length in range(len(place), -1, -1))
        return next((self._lines[key] for key in within if key in self._lines), 1)

    @cached_property
    def _lines(self) -> dict[Place, int]:
        # Read again only once there is a mistake to place. JSON passes for YAML well enough.
        tree = YamlTree(self.name, keep_lines=True)
        with contextlib.suppress(Problem):
            tree.read(self.text.replace("\t", " ").replace("\\u", "u"))
        return {_key(place): line for place, line in tree.lines.items()}


def folded(key: str) -> str:
    """A key or a choice, whatever its letter case and whatever parts its words."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", key).strip().lower())


def decode(name: str, content: bytes) -> str:
    if len(content) > LARGEST_FILE:
        raise Problem(f"{name} is larger than {LARGEST_FILE >> 20} MB, the most that is read.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Problem(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return FENCE.sub(r"\1", text.replace("\r\n", "\n").replace("\r", "\n"))


def parse(name: str, content: bytes) -> Document:
    text = HARD_SPACES.sub(lambda found: found[0].replace("\xa0", " "), decode(name, content))
    if not STARTS_AS_JSON.match(text):
        return Document(name, YamlTree(name).read(text), text)
    for ignored in (COMMENT, r",(?=\s*+[}\]])"):
        text = re.sub(f"({STRING})|{ignored}", _blanked, text)
    return Document(name, _read_json(name, text), text)


def _blanked(found: re.Match[str]) -> str:
    return found[1] or re.sub(r"[^\n]", " ", found[0])


def _read_json(name: str, text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            YamlTree(name).read(text.replace("\t", " "))  # says which key, and on which line
            raise Problem(f"{name} gives one key twice. Keep one.")
        return mapping

    try:
        data = json.loads(text, object_pairs_hook=without_repeats, parse_int=str, parse_float=str)
        json.dumps(data, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise Problem(f"{name}:{error.lineno}: This is not valid JSON. {cause}.") from None
    except RecursionError:
        raise Problem(f"{name} is nested too deeply.") from None
    except UnicodeEncodeError:
        raise Problem(f"{name} has a \\u escape that is only half of a character.") from None
    return data


def _key(place: Place) -> Place:
    return tuple(folded(step) if isinstance(step, str) else step for step in place)
