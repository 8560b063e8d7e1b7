"""Ranks a list of tools by how near each is to a query in meaning. It needs numpy, and blocks."""

from collections.abc import Sequence

import numpy

from trunkline.broker.search.embedder import Embedder

_KEYWORD_SHARE = 0.2


class MeaningIndex:
    def __init__(self, embedder: Embedder, vectors: Sequence[bytes]) -> None:
        self._embedder = embedder
        matrix = numpy.frombuffer(b"".join(vectors), "<f4").reshape(len(vectors), -1)
        # What all the tools have in common tells none apart, and would favour the blandest.
        self._matrix = matrix - matrix.mean(axis=0)
        self._matrix /= numpy.linalg.norm(self._matrix, axis=1, keepdims=True) + 1e-6

    def best(self, query: str, keyword_scores: dict[int, float], limit: int) -> list[int]:
        """Positions, by meaning and keywords together, each scaled to run from 0 to 1."""
        # Not `@`, whose BLAS threads would spin on every core after each query.
        nearness = numpy.einsum("ij,j->i", self._matrix, self._embedder.embed(query))
        scores = (1 - _KEYWORD_SHARE) * (nearness - nearness.min()) / (numpy.ptp(nearness) or 1)
        if keyword_scores:
            matches = numpy.fromiter(keyword_scores.values(), float)
            scores[numpy.fromiter(keyword_scores, int)] += _KEYWORD_SHARE * matches / matches.max()
        return [int(position) for position in numpy.argsort(-scores)[:limit]]
