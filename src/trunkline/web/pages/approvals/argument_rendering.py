"""Render tool arguments and other untrusted text as HTML in which nothing is hidden.

A person approves what they read, so each invisible character gets a visible label, and no value is
cut short.
"""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from markupsafe import Markup, escape

from trunkline.protocol import encode_json

# Beyond these limits the rest is shown as plain JSON, which is complete and quick to render.
DEEPEST_NESTING = 6
MOST_ITEMS = 2000
# Above this size, invisible characters become backslash escapes, which are shorter than labels.
MOST_LABELLED_BYTES = 200_000
LONGEST_LABELLED_END = 8

# Characters that count as printable but draw nothing: fillers, joiners, variation selectors.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
MOST_HIGHLIGHTS, LONGEST_HIGHLIGHT = 3, 80
# Words that make an argument worth highlighting when they are in its name, in order of priority:
# the recipient, the record affected, the subject.
_LEADING = (
    {"to", "cc", "bcc", "recipient", "recipients", "attendees", "channel", "assignee", "email"},
    {"id", "key", "number", "ticket", "issue", "repo", "project", "path", "url", "file", "page"},
    {"subject", "title", "summary", "name", "amount"},
)
_NAMES = {"\t": "tab", "\n": "new line", "\r": "return", " ": "space"}


def line(text: str) -> Markup:
    """Render text with a label for each invisible character, and for white space at its ends."""
    return _revealed(text, drawn="")


def paragraphs(text: str) -> Markup:
    """Render text as `line` does, but keep the line breaks inside it."""
    return _revealed(text, drawn="\n")


def value(given: Any, outside_addresses: Iterable[str] = ()) -> Markup:
    """Render any JSON value in full, with each of the outside addresses in it highlighted."""
    if len(encode_json(given)) > MOST_LABELLED_BYTES:
        return _Layout(_revealed_briefly).value(given, 0)
    html = _Layout(_revealed).value(given, 0)
    # Only addresses that hold ".", ":" or "@" are matched. No tag in this HTML has any of those, so
    # a match is never inside a tag.
    longest_first = sorted(outside_addresses, key=len, reverse=True)
    if pattern := "|".join(re.escape(escape(it)) for it in longest_first if set(it) & set(".:@")):
        return Markup(re.sub(pattern, r'<span class="outside">\g<0></span>', str(html)))
    return html


class _Layout:
    """Lays out one JSON value as nested lists, within the limits on depth and items."""

    def __init__(self, reveal: Callable[[str, str], Markup]) -> None:
        self._reveal = reveal
        self._room = MOST_ITEMS

    def value(self, given: Any, depth: int) -> Markup:
        if isinstance(given, str) and given:
            text = self._reveal(given, "\n")
            return Markup('<div class="argument-text" dir="auto">{}</div>').format(text)
        is_collection = isinstance(given, dict | list)
        if is_collection and 0 < len(given) <= self._room and depth < DEEPEST_NESTING:
            self._room -= len(given)
            lay_out = self._object if isinstance(given, dict) else self._array
            return lay_out(given, depth)
        as_json = self._reveal(encode_json(given).decode(), "")
        return Markup('<div class="argument-literal">{}</div>').format(as_json)

    def _object(self, members: dict[str, Any], depth: int) -> Markup:
        pair = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
        pairs = (
            pair.format(self._reveal(key or '""', ""), self.value(held, depth + 1))
            for key, held in members.items()
        )
        return Markup('<dl class="argument-object">{}</dl>').format(Markup().join(pairs))

    def _array(self, items: list[Any], depth: int) -> Markup:
        listed = (Markup("<li>{}</li>").format(self.value(item, depth + 1)) for item in items)
        return Markup('<ol class="argument-array">{}</ol>').format(Markup().join(listed))


def _revealed(text: str, drawn: str) -> Markup:
    """Escape text and label its invisible characters, except those in `drawn`."""
    unseen = [c for c in set(text) - set(drawn) if not c.isprintable() or _BLANKS.match(c)]
    before, inner, after = _ends_apart(text)
    html = _labelled(before, " \n") + _labelled(inner, unseen) + _labelled(after, " \n")
    return Markup(html.replace("</mark><mark>", " "))


def _revealed_briefly(text: str, drawn: str) -> Markup:
    """Like `_revealed`, but with backslash escapes, which stay fast on megabytes of text."""
    before, inner, after = _ends_apart(text)
    has_blanks = not inner.isascii() and _BLANKS.search(inner)
    is_plain = not has_blanks and inner.replace(drawn, "").isprintable()
    if is_plain and len(before + after) <= LONGEST_LABELLED_END:
        return _revealed(before, "") + escape(inner) + _revealed(after, "")
    return Markup("<mark>with \\ escapes</mark>") + (ascii(text) if has_blanks else repr(text))


def _ends_apart(text: str) -> tuple[str, str, str]:
    """Split text into its leading white space, its middle and its trailing white space."""
    inner = text.strip(" \n")
    start = len(text) - len(text.lstrip(" \n"))
    return text[:start], inner, text[start + len(inner) :]


def _labelled(text: str, characters: Iterable[str]) -> str:
    labels = {ord(c): f"<mark>{_NAMES.get(c, f'U+{ord(c):04X}')}</mark>" for c in characters}
    return str(escape(text)).translate(labels)


def highlights(arguments: dict[str, Any]) -> list[tuple[str, str]]:
    """Pick the few short values that say who receives a call and which record it touches.

    These are only a summary, so they may be cut short: every argument is shown in full below them.
    """
    flat = list(arguments.items())[:MOST_ITEMS]
    for name, given in flat[:]:
        if isinstance(given, dict):
            flat += [(f"{name}.{key}", inner) for key, inner in islice(given.items(), 50)]
    found = []
    for name, given in flat:
        items = given if isinstance(given, list) else [given]
        if items and all(isinstance(item, str | int | float) and item != "" for item in items[:20]):
            words = set(
                re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:100]).lower())
            )
            rank = next((n for n, known in enumerate(_LEADING) if words & known), len(_LEADING))
            text = " ".join(", ".join(str(item)[:200] for item in items[:20]).split())
            cut = len(text) > LONGEST_HIGHLIGHT or len(items) > 20
            found.append((rank, name[:60], text[:LONGEST_HIGHLIGHT] + "…" * cut))
    found.sort(key=lambda each: each[0])
    return [(name, text) for _, name, text in found[:MOST_HIGHLIGHTS]]
