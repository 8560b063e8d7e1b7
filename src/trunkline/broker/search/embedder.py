"""The local model that turns text into a vector. It needs the `semantic` extra, and blocks."""

import hashlib
import os
from pathlib import Path

import numpy
from numpy.typing import NDArray

from trunkline.broker.search.documents import Document
from trunkline.broker.search.model_files import TOKENIZER, WEIGHTS
from trunkline.connectors.naming import split_words

_MOST_TOKENS = 128
_NAME_WEIGHT = 0.5
_METHOD = 1  # Raise this when `embed_tool` changes, so that stored vectors are made again.


class Embedder:
    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read on import.
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        with (folder / WEIGHTS).open("rb") as weights:
            self.name = f"{hashlib.file_digest(weights, 'sha256').hexdigest()[:32]}-{_METHOD}"
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The other cores are for calls.
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(
            str(folder / WEIGHTS), options, providers=["CPUExecutionProvider"]
        )

    def embed(self, text: str) -> NDArray[numpy.float32]:
        """One text at a time, since a quantized model's result depends on the rest of its batch."""
        ids = numpy.array([self._tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        return _unit(self._session.run(None, inputs)[0][0].mean(axis=0))

    def embed_tool(self, tool: Document) -> bytes:
        """Little-endian float32. The name is also read alone, as a long description drowns it."""
        name = " ".join(split_words(tool.name))
        described = self.embed(f"{tool.connector}: {name}. {tool.description}")
        named = self.embed(f"{' '.join(split_words(tool.connector))} {name}")
        return _unit(described + _NAME_WEIGHT * named).astype("<f4").tobytes()


def _unit(vector: NDArray[numpy.floating]) -> NDArray[numpy.float32]:
    return numpy.asarray(vector / numpy.linalg.norm(vector), numpy.float32)
