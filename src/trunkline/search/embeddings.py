"""Embed tools and queries with the local model, and rank tools by nearness to a query.

This needs the `semantic` extra, and blocks, so it is imported on first use and run in threads.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from trunkline.connectors.naming import split_words
from trunkline.search.keywords import Document

_WIDTH = 384
_WHOLE_BYTES, _TOKEN_BYTES = 4 * _WIDTH, _WIDTH // 8  # In a packed `Meaning`.
_MOST_TOKENS = 128
_NAME_WEIGHT = 0.5
_METHOD = 1  # Raise this when `embed_tool` changes, so that stored vectors are made again.

_KEYWORD_WEIGHT = 0.16
_TOKEN_WEIGHT = 0.85
_SHORTLIST = 40


class Meaning(NamedTuple):
    """The embedding of one text: as a whole, and token by token."""

    whole: NDArray[numpy.float32]  # A unit vector.
    tokens: NDArray[numpy.uint64]  # A row for each token: the signs of its vector, as bits.

    def pack(self) -> bytes:
        return self.whole.astype("<f4").tobytes() + self.tokens.tobytes()


class Embedder:
    def __init__(self, tokenizer_file: Path, weights_file: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read on import.
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        with weights_file.open("rb") as weights:
            self.name = f"{hashlib.file_digest(weights, 'sha256').hexdigest()[:32]}-{_METHOD}"
        tokenizer = Tokenizer.from_file(str(tokenizer_file))
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The other cores are for calls.
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(
            str(weights_file), options, providers=["CPUExecutionProvider"]
        )
        self.embed("")  # A model of another shape fails here, and not in somebody's search.

    def embed(self, text: str) -> Meaning:
        """Embed one text. There is no batching, since it changes a quantized model's results."""
        ids = numpy.array([self._tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        tokens = self._session.run(None, inputs)[0].reshape(ids.size, _WIDTH)
        words = tokens[1:-1] if len(tokens) > 2 else tokens  # Drop [CLS] and [SEP].
        signs = numpy.packbits(words > 0, axis=1).view(numpy.uint64)
        return Meaning(_unit(tokens.mean(axis=0)), signs)

    def embed_tool(self, tool: Document) -> bytes:
        """Embed a tool and pack the result. The name is also embedded alone, to give it weight."""
        name = " ".join(split_words(tool.name))
        described = self.embed(f"{tool.connector}: {name}. {tool.description}")
        named = self.embed(f"{' '.join(split_words(tool.connector))} {name}")
        return Meaning(_unit(described.whole + _NAME_WEIGHT * named.whole), described.tokens).pack()


def _unit(vector: NDArray[numpy.floating]) -> NDArray[numpy.float32]:
    return numpy.asarray(vector / numpy.linalg.norm(vector), numpy.float32)


class MeaningIndex:
    def __init__(self, embedder: Embedder, packed: Sequence[bytes]) -> None:
        self._embedder = embedder
        self._packed = packed
        matrix = numpy.array([numpy.frombuffer(tool, "<f4", _WIDTH) for tool in packed])
        # Subtract the mean: what all tools share distinguishes none, and would favour generic
        # tools.
        self._matrix = matrix - matrix.mean(axis=0)
        self._matrix /= numpy.linalg.norm(self._matrix, axis=1, keepdims=True) + 1e-6

    def best(self, query: str, keyword_scores: dict[int, float], limit: int) -> list[int]:
        """Shortlist tools by overall meaning and keywords, then rank those token by token."""
        wanted = self._embedder.embed(query)
        # Not `@`, whose BLAS threads would spin on every core after each query.
        nearness = numpy.einsum("ij,j->i", self._matrix, wanted.whole)
        scores = (nearness - nearness.min()) / (numpy.ptp(nearness) or 1)
        if keyword_scores:
            matches = numpy.fromiter(keyword_scores.values(), float)
            scores[numpy.fromiter(keyword_scores, int)] += _KEYWORD_WEIGHT * matches / matches.max()
        shortlist = numpy.argsort(-scores)[: max(limit, _SHORTLIST)]
        tools = [self._packed[position][_WHOLE_BYTES:] for position in shortlist.tolist()]
        refined = scores[shortlist] + _TOKEN_WEIGHT * _coverage(wanted, tools)
        return [int(position) for position in shortlist[numpy.argsort(-refined)[:limit]]]


def _coverage(query: Meaning, tools: Sequence[bytes]) -> NDArray[numpy.float64]:
    """Score each tool by the mean cosine between each query token and the tool's nearest one."""
    tokens = numpy.frombuffer(b"".join(tools), numpy.uint64).reshape(-1, _WIDTH // 64)
    starts = numpy.cumsum([0, *(len(tool) // _TOKEN_BYTES for tool in tools[:-1])])
    differing = numpy.zeros((len(query.tokens), len(tokens)), numpy.uint16)
    for ours, theirs in zip(query.tokens.T, tokens.T.copy(), strict=True):
        differing += numpy.bitwise_count(ours[:, None] ^ theirs)
    # The share of signs in which two vectors differ estimates the angle between them.
    angles = numpy.minimum.reduceat(differing, starts, axis=1) * numpy.pi / len(query.whole)
    return numpy.asarray(numpy.cos(angles).mean(axis=0))
