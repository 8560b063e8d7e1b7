"""Rank tools by keyword, with BM25 and a weight for each part of a definition."""

import asyncio
import math
import re
import sys
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
import Stemmer

from trunkline.connectors.naming import split_words
from trunkline.protocol import Json, of_type

# A description starts with the tool's purpose. The rest is usually instructions, which add noise.
_LONGEST_TEXT = 2000

_UNSPACED = "\u0e01-\u0e4e\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, kana, Han, Hangul.
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"[^\W_]+")
_FILLER = re.compile(
    "a|about|an|and|any|are|as|at|be|by|can|could|did|do|does|for|from|has|have|how|i|in|into|is"
    "|it|its|me|my|of|on|or|our|please|s|should|so|some|that|the|their|them|there|these|this|to"
    "|us|was|we|were|what|which|will|with|would|you|your"
)
_stemmer = Stemmer.Stemmer("english")  # Not thread-safe: keyword search stays on the event loop.
_WEIGHTS = {"connector": 3.0, "name": 2.0, "description": 1.0, "parameters": 0.3}
_SATURATION = 1.2  # BM25's k1.
_LENGTH_EFFECT = 0.5  # BM25's b.
_TOOLS_A_TURN = 8


class Document(msgspec.Struct, frozen=True, cache_hash=True):
    """The parts of a tool that search looks at."""

    key: str  # The hash of the definition.
    connector: str  # The connector's name.
    name: str
    description: str
    parameters: str


def document(key: str, connector_name: str, definition: Json) -> Document:
    title = definition.get("title") or of_type(dict, definition.get("annotations")).get("title")
    description = ". ".join(filter(None, [_text(title), _text(definition.get("description"))]))
    properties = of_type(dict, of_type(dict, definition.get("inputSchema")).get("properties"))
    parameters = " ".join(
        _parameter(name, of_type(dict, part)) for name, part in properties.items()
    )
    name = _text(definition.get("name"))[:200]
    return Document(key, connector_name, name, _text(description), _text(parameters))


def _parameter(name: str, schema: Json) -> str:
    choices = schema.get("enum")
    words = [name, schema.get("description"), *(choices[:20] if isinstance(choices, list) else ())]
    return " ".join(filter(None, map(_text, words)))


def _text(value: Any) -> str:
    return value[:_LONGEST_TEXT] if isinstance(value, str) else ""


def terms(text: str) -> list[str]:
    """Split prose and identifiers into the stemmed terms that are compared."""
    pairs = []
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
        # These scripts do not mark where a word ends, so each character and each pair is a term.
        for run in _UNSPACED_RUN.findall(text):
            pairs += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
        text = _UNSPACED_RUN.sub(" ", text)
    words = []
    for word in _WORD.findall(text):
        words.append(word.casefold())
        # GitHub must match github, and listIssues must match issues.
        if not word[1:].islower() and len(parts := split_words(word)) > 1:
            words += map(str.casefold, parts)
    stems = _stemmer.stemWords([word for word in words if not _FILLER.fullmatch(word)])
    return [sys.intern(term) for term in (*stems, *pairs)]


class KeywordIndex:
    def __init__(self) -> None:
        self._size = 0
        self._postings: dict[str, tuple[array[int], array[float]]] = {}

    @classmethod
    async def build(cls, documents: Sequence[Document]) -> "KeywordIndex":
        """Index tools on the event loop, yielding often. A thread would hold the GIL for longer."""
        counted = []
        for position, document in enumerate(documents, 1):
            counted.append(_counted(document))
            if position % _TOOLS_A_TURN == 0:
                await asyncio.sleep(0)
        usual_length = sum(length for _, _, length in counted) / max(len(counted), 1) or 1
        index = cls()
        for position, (words, counts, length) in enumerate(counted, 1):
            index._add(words, counts, length / usual_length)
            if position % _TOOLS_A_TURN == 0:
                await asyncio.sleep(0)
        return index

    def scores(self, query: str) -> dict[int, float]:
        """Score the tools that share a term with the query, by their position in the list."""
        scores: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms(query)):
            positions, strengths = self._postings.get(term, ((), ()))
            rarity = math.log(1 + (self._size - len(positions) + 0.5) / (len(positions) + 0.5))
            for position, strength in zip(positions, strengths, strict=True):
                scores[position] += rarity * strength
        return scores

    def _add(self, words: Sequence[str], counts: Sequence[float], relative_length: float) -> None:
        damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * relative_length)
        for term, count in zip(words, counts, strict=True):
            if term not in self._postings:
                self._postings[term] = array("I"), array("f")
            positions, strengths = self._postings[term]
            positions.append(self._size)
            strengths.append(count / (count + damping))
        self._size += 1


@lru_cache(maxsize=10_000)  # People's lists differ, but are mostly made of the same tools.
def _counted(document: Document) -> tuple[Sequence[str], Sequence[float], float]:
    """Return a tool's terms, their weighted counts, and the sum of those."""
    counts: dict[str, float] = defaultdict(float)
    for field, weight in _WEIGHTS.items():
        for term in terms(getattr(document, field)):
            counts[term] += weight
    return tuple(counts), array("f", counts.values()), sum(counts.values())
