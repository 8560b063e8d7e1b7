"""The catalog's search box and its categories."""

import re

from trunkline.connectors.catalog.entry import Entry
from trunkline.connectors.catalog.loader import entries


def categories() -> list[str]:
    return sorted({entry.category for entry in entries()})


def search(query: str, category: str | None = None) -> list[Entry]:
    """Entries that hold every word of the query, those with it in their name first."""
    words = set(_words(query))
    wanted = _squash(category or "")
    found = [
        entry
        for entry in entries()
        if wanted in ("", _squash(entry.category)) and _holds(entry, words)
    ]
    phrase = _squash(query)
    return sorted(found, key=lambda entry: _rank(entry, phrase))


def _holds(entry: Entry, words: set[str]) -> bool:
    # A name matches anywhere ("hub" finds GitHub); prose only at the start of a word.
    name = f"{_squash(entry.name)} {_squash(entry.id)}"
    prose = " ".join(["", *_words(f"{entry.category} {entry.description}")])
    return all(word in name or f" {word}" in prose for word in words)


def _rank(entry: Entry, phrase: str) -> tuple[bool, ...]:
    name = _squash(entry.name)
    return name != phrase, not name.startswith(phrase), phrase not in name


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _squash(text: str) -> str:
    return "".join(_words(text))
