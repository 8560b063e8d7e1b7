"""Shows a model's or a server's text so that what a person reads is all that is there."""

import re
from itertools import groupby
from typing import Any

from markupsafe import Markup, escape

from trunkline.protocol import encode_json

# Past these a value is shown as JSON, still whole, so that the page grows no faster than it does.
DEEPEST_NESTING = 6
MOST_ITEMS = 200

# Unicode counts these as printable, and they draw nothing: fillers, joiners, variation selectors.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile(r"([^ -~]+)")
_NAMES = {"\t": "tab", "\n": "new line", "\r": "return", " ": "space"}


def line(text: str) -> Markup:
    """Text with a label for each character that cannot be seen, white space at its ends too."""
    return _revealed(text, drawn="")


def paragraphs(text: str) -> Markup:
    """Like `line`, but line ends inside the text stay line ends."""
    return _revealed(text, drawn="\n")


def value(given: Any, depth: int = 0) -> Markup:
    """Any JSON value in full: objects as names beside values, arrays as numbered lists."""
    if isinstance(given, str) and given:
        return Markup('<div class="argument-text" dir="auto">{}</div>').format(paragraphs(given))
    if isinstance(given, dict | list) and 0 < len(given) <= MOST_ITEMS and depth < DEEPEST_NESTING:
        return _object(given, depth + 1) if isinstance(given, dict) else _array(given, depth + 1)
    as_json = line(encode_json(given).decode())
    return Markup('<div class="argument-literal">{}</div>').format(as_json)


def _object(members: dict[str, Any], depth: int) -> Markup:
    pair = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
    pairs = (pair.format(line(key or '""'), value(held, depth)) for key, held in members.items())
    return Markup('<dl class="argument-object">{}</dl>').format(Markup().join(pairs))


def _array(items: list[Any], depth: int) -> Markup:
    listed = (Markup("<li>{}</li>").format(value(item, depth)) for item in items)
    return Markup('<ol class="argument-array">{}</ol>').format(Markup().join(listed))


def _revealed(text: str, drawn: str) -> Markup:
    def is_unseen(character: str) -> bool:
        hidden = not character.isprintable() or bool(_BLANKS.match(character))
        return hidden and character not in drawn

    inner = text.strip(" \n")
    before, _, after = text.partition(inner) if inner else (text, "", "")
    parts = [_labelled(before)]
    for position, piece in enumerate(_UNUSUAL.split(inner)):
        for unseen, run in groupby(piece, is_unseen) if position % 2 else [(False, [piece])]:
            parts.append((_labelled if unseen else escape)("".join(run)))
    return Markup().join([*parts, _labelled(after)])


def _labelled(characters: str) -> Markup:
    names = " ".join(_NAMES.get(each, f"U+{ord(each):04X}") for each in characters)
    return Markup('<mark class="unseen" dir="ltr">{}</mark>').format(names) if names else Markup()
