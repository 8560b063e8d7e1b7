"""Render a model's Markdown as safe HTML, or as plain text for a chat app.

The HTML loads nothing, runs nothing, and shows every link's address. The libraries are imported on
first use, to spare memory.
"""

import re
from collections.abc import Iterator
from functools import cache
from html import escape
from html.parser import HTMLParser
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token
    from nh3 import Cleaner

SHOWN_PATH = 48
# Padded table cells and reference links let a short text render as huge HTML. Past these limits,
# the text is shown as preformatted source.
MOST_CELLS = 30_000
MOST_ADDRESS_CHARACTERS = 500_000
# Rejects a user name before the host, which could pose as the host.
_ADDRESS = re.compile(r"(https?://[^/?#@\\\s]+|mailto:[^?\s]+)([/?#]\S*)?", re.I)
# Group 2 is the trailing punctuation.
_BARE_ADDRESS = re.compile(r"(https?://[^\s<>]*[\w/=-])([^\s<>]*)")
_CLOSERS = {"(": ")", "[": "]"}
_LINE_END = re.compile(r"\r\n?|\n")


_BLOCKS = ("p", "pre", "table", "hr", "h1", "h2", "h3", "h4", "h5", "h6")


def to_html(text: str) -> str:
    if _cells_at_most(text) > MOST_CELLS:
        return _as_written(text)
    tokens = _parser().parse(text)
    inline = (child for token in tokens for child in token.children or ())
    if sum(len(str(v)) for child in inline for v in child.attrs.values()) > MOST_ADDRESS_CHARACTERS:
        return _as_written(text)
    for token in tokens:
        token.children = token.children and list(_with_plain_links(iter(token.children)))
    return _cleaner().clean(_parser().renderer.render(tokens, _parser().options, {}))


def to_plain_text(text: str) -> str:
    """Convert Markdown to plain text. It goes through `to_html`, so the same size limits apply."""
    writer = _PlainTextWriter()
    writer.feed(to_html(text))
    writer.close()
    return re.sub(r"\n{3,}", "\n\n", "".join(writer.written)).strip()


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    return parser.enable(["table", "strikethrough"])


@cache
def _cleaner() -> "Cleaner":
    from nh3 import Cleaner

    return Cleaner(
        tags={
            *("p", "br", "hr", "strong", "em", "s", "code", "pre", "blockquote", "a", "small"),
            *("ul", "ol", "li", "h1", "h2", "h3", "h4", "h5", "h6"),
            *("table", "thead", "tbody", "tr", "th", "td"),
        },
        attributes={"a": {"href"}, "ol": {"start"}},
        url_schemes={"http", "https", "mailto"},
        link_rel="noopener noreferrer nofollow",
        set_tag_attribute_values={
            "a": {"target": "_blank"},
            "pre": {"tabindex": "0"},
            "table": {"tabindex": "0"},
        },
    )


def _cells_at_most(text: str) -> int:
    """Return an upper bound on the table cells that this text renders to.

    A table ends at an empty line, and each of its rows is padded to the width of its header.
    """
    cells = width = 0
    for line in _LINE_END.split(text):
        width = max(width, line.count("|")) if line else 0
        cells += width
    return cells


def _as_written(text: str) -> str:
    return _cleaner().clean(f"<pre>{escape(text)}</pre>")


def _with_plain_links(tokens: Iterator["Token"]) -> Iterator["Token"]:
    from markdown_it.token import Token

    for token in tokens:
        if token.type == "link_open":
            html = _link(str(token.attrs["href"]), "".join(_words(tokens)))
        elif token.type == "image":
            html = _link(str(token.attrs["src"]), f"Image: {token.content}".removesuffix(": "))
        elif token.type == "text":
            html = "".join(_with_bare_links(token.content))
        else:
            yield token
            continue
        yield Token("html_inline", "", 0, content=html)


def _with_bare_links(text: str) -> Iterator[str]:
    """Link the bare URLs in a text. A closing bracket is kept only if the URL opened it."""
    done = 0
    for found in _BARE_ADDRESS.finditer(text):
        end = found.end(1)
        unclosed = {c: found[1].count(o) - found[1].count(c) for o, c in _CLOSERS.items()}
        for position, mark in enumerate(found[2], found.end(1) + 1):
            if mark in _CLOSERS:
                unclosed[_CLOSERS[mark]] += 1
            elif unclosed.get(mark, 0) > 0:
                unclosed[mark] -= 1
                end = position
        address = text[found.start() : end]
        yield escape(text[done : found.start()]) + _link(_parser().normalizeLink(address), address)
        done = end
    yield escape(text[done:])


def _words(tokens: Iterator["Token"]) -> Iterator[str]:
    for token in tokens:
        if token.type == "link_close":
            return
        yield " " if token.type == "softbreak" else token.content


def _link(address: str, label: str) -> str:
    parts = _ADDRESS.fullmatch(address)
    if parts is None:
        return escape(label)
    link = f'<a href="{escape(address)}">{escape(label)}</a>'
    if label == address.removeprefix("mailto:"):
        return link
    path = parts[2] or ""
    shown = parts[1] + (path if len(path) <= SHOWN_PATH else path[:SHOWN_PATH] + "…")
    return f"{link} <small>({escape(shown)})</small>"


class _PlainTextWriter(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.written = [""]
        self._numbers: list[int | None] = []  # each open list's next number, or None for bullets
        self._address = ""
        self._after_link = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("ul", "ol"):
            self._numbers.append(int(dict(attrs).get("start") or 1) if tag == "ol" else None)
        elif tag == "li":
            number, indent = self._numbers[-1], "  " * (len(self._numbers) - 1)
            self._numbers[-1] = None if number is None else number + 1
            self.written.append(f"\n{indent}• " if number is None else f"\n{indent}{number}. ")
        elif tag in ("br", "tr"):
            self.written.append("\n")
        elif tag in ("td", "th"):
            self.written.append("" if self.written[-1] == "\n" else " | ")
        elif tag in _BLOCKS and self._numbers and not self.written[-1].startswith("\n"):
            self.written.append("\n")  # an item's second paragraph
        elif tag == "a":
            self._address = dict(attrs).get("href") or ""
        self._after_link = tag == "small"

    def handle_endtag(self, tag: str) -> None:
        if tag in ("ul", "ol"):
            self._numbers.pop()
        if tag in (*_BLOCKS, "ul", "ol") and not self._numbers:
            self.written.append("\n\n")
        self._after_link = False

    def handle_data(self, data: str) -> None:
        if self._after_link:  # the HTML shortens the URL here, but plain text needs all of it
            self.written.append(f"({self._address})")
        elif text := data.strip("\n"):
            self.written.append(text)
