"""Ranks a list of tools by how near each is to a query in meaning. It needs numpy, and blocks."""

from collections.abc import Sequence

import numpy
from numpy.typing import NDArray

from trunkline.broker.search.embedder import Embedder, Meaning

_KEYWORD_WEIGHT = 0.16
_TOKEN_WEIGHT = 0.85
_SHORTLIST = 40


class MeaningIndex:
    def __init__(self, embedder: Embedder, packed: Sequence[bytes]) -> None:
        self._embedder = embedder
        self._packed = packed
        matrix = numpy.array([Meaning.unpack(tool).whole for tool in packed])
        # What all the tools have in common tells none apart, and would favour the blandest.
        self._matrix = matrix - matrix.mean(axis=0)
        self._matrix /= numpy.linalg.norm(self._matrix, axis=1, keepdims=True) + 1e-6

    def best(self, query: str, keyword_scores: dict[int, float], limit: int) -> list[int]:
        """Shortlists by overall meaning and keywords, then compares those tools token by token."""
        wanted = self._embedder.embed(query)
        # Not `@`, whose BLAS threads would spin on every core after each query.
        nearness = numpy.einsum("ij,j->i", self._matrix, wanted.whole)
        scores = (nearness - nearness.min()) / (numpy.ptp(nearness) or 1)
        if keyword_scores:
            matches = numpy.fromiter(keyword_scores.values(), float)
            scores[numpy.fromiter(keyword_scores, int)] += _KEYWORD_WEIGHT * matches / matches.max()
        shortlist = numpy.argsort(-scores)[: max(limit, _SHORTLIST)]
        tools = [Meaning.unpack(self._packed[position]) for position in shortlist]
        refined = scores[shortlist] + _TOKEN_WEIGHT * _coverage(wanted, tools)
        return [int(position) for position in shortlist[numpy.argsort(-refined)[:limit]]]


def _coverage(query: Meaning, tools: Sequence[Meaning]) -> NDArray[numpy.float64]:
    """For each tool, the mean cosine between a token of the query and the tool's nearest one."""
    tokens = numpy.concatenate([tool.tokens for tool in tools])
    starts = numpy.cumsum([0, *(len(tool.tokens) for tool in tools[:-1])])
    differing = numpy.zeros((len(query.tokens), len(tokens)), numpy.uint16)
    for ours, theirs in zip(query.tokens.T, tokens.T.copy(), strict=True):
        differing += numpy.bitwise_count(ours[:, None] ^ theirs)
    # The share of signs in which two vectors differ estimates the angle between them.
    angles = numpy.minimum.reduceat(differing, starts, axis=1) * numpy.pi / len(query.whole)
    return numpy.asarray(numpy.cos(angles).mean(axis=0))
