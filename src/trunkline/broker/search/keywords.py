"""BM25 over a list of tools, with a weight for each part of a definition."""

import asyncio
import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from trunkline.broker.search.documents import Document
from trunkline.broker.search.terms import terms

_WEIGHTS = {"connector": 3.0, "name": 2.0, "description": 1.0, "parameters": 0.3}
_SATURATION = 1.2  # BM25's k1.
_LENGTH_EFFECT = 0.5  # BM25's b.
_TOOLS_A_TURN = 8


class KeywordIndex:
    def __init__(self) -> None:
        self._size = 0
        self._postings: dict[str, tuple[array[int], array[float]]] = {}

    @classmethod
    async def build(cls, documents: Sequence[Document]) -> "KeywordIndex":
        """Works in short turns on the event loop; a thread would hold the GIL for longer ones."""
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
        """By position in the list, for the tools that share a term with the query."""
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
    """A tool's terms, their weighted counts, and the sum of those."""
    counts: dict[str, float] = defaultdict(float)
    for field, weight in _WEIGHTS.items():
        for term in terms(getattr(document, field)):
            counts[term] += weight
    return tuple(counts), array("f", counts.values()), sum(counts.values())
