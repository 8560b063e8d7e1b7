"""Shows a model's or a server's text so that what a person reads is all that is there."""

import re
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup, escape

from trunkline.protocol import encode_json

# Past these, what remains is shown as JSON: still whole, and quick to draw whatever its size.
DEEPEST_NESTING = 6
MOST_ITEMS = 2000

# Unicode counts these as printable, and they draw nothing: fillers, joiners, variation selectors.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_NAMES = {"\t": "tab", "\n": "new line", "\r": "return", " ": "space"}


def line(text: str) -> Markup:
    """Text with a label for each character that cannot be seen, white space at its ends too."""
    return _revealed(text, drawn="")


def paragraphs(text: str) -> Markup:
    """Like `line`, but line ends inside the text stay line ends."""
    return _revealed(text, drawn="\n")


def value(given: Any) -> Markup:
    """Any JSON value in full: objects as names beside values, arrays as numbered lists."""
    return _Layout().value(given, 0)


class _Layout:
    room = MOST_ITEMS

    def value(self, given: Any, depth: int) -> Markup:
        if isinstance(given, str) and given:
            return Markup('<div class="argument-text" dir="auto">{}</div>').format(
                paragraphs(given)
            )
        if (
            isinstance(given, dict | list)
            and 0 < len(given) <= self.room
            and depth < DEEPEST_NESTING
        ):
            self.room -= len(given)
            return (
                self._object(given, depth) if isinstance(given, dict) else self._array(given, depth)
            )
        as_json = line(encode_json(given).decode())
        return Markup('<div class="argument-literal">{}</div>').format(as_json)

    def _object(self, members: dict[str, Any], depth: int) -> Markup:
        pair = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
        pairs = (
            pair.format(line(key or '""'), self.value(held, depth + 1))
            for key, held in members.items()
        )
        return Markup('<dl class="argument-object">{}</dl>').format(Markup().join(pairs))

    def _array(self, items: list[Any], depth: int) -> Markup:
        listed = (Markup("<li>{}</li>").format(self.value(item, depth + 1)) for item in items)
        return Markup('<ol class="argument-array">{}</ol>').format(Markup().join(listed))


def _revealed(text: str, drawn: str) -> Markup:
    unseen = [c for c in set(text) - set(drawn) if not c.isprintable() or _BLANKS.match(c)]
    inner = text.strip(" \n")
    before, _, after = text.partition(inner) if inner else (text, "", "")
    html = _labelled(before, " \n") + _labelled(inner, unseen) + _labelled(after, " \n")
    return Markup(html.replace("</mark><mark>", " "))


def _labelled(text: str, characters: Iterable[str]) -> str:
    labels = {ord(c): f"<mark>{_NAMES.get(c, f'U+{ord(c):04X}')}</mark>" for c in characters}
    return str(escape(text)).translate(labels)
