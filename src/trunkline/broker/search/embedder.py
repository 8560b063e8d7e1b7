"""The local model that turns text into a vector. It needs the `semantic` extra, and it blocks."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

MODEL = "Xenova/all-MiniLM-L6-v2"
LIBRARIES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_TOKENIZER = "tokenizer.json"
_WEIGHTS = "onnx/model_quantized.onnx"
_MOST_TOKENS = 128


def download(folder: Path) -> None:
    """Fetches the model's files into `folder`, unless they are there. Each arrives whole or not."""
    for name in (_TOKENIZER, _WEIGHTS):
        if not (folder / name).is_file():
            os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
            from huggingface_hub import hf_hub_download

            hf_hub_download(MODEL, name, local_dir=folder, token=False)


class Embedder:
    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        with (folder / _WEIGHTS).open("rb") as weights:
            # Vectors from different weights cannot be compared, so they are kept under this name.
            self.name = hashlib.file_digest(weights, "sha256").hexdigest()[:32]
        tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The other cores are for calls.
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(
            str(folder / _WEIGHTS), options, providers=["CPUExecutionProvider"]
        )

    def embed(self, text: str) -> bytes:
        """A unit vector of little-endian float32.

        One text at a time, since a quantized model's result depends on the rest of its batch.
        """
        import numpy

        ids = numpy.array([self._tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return bytes((mean / numpy.linalg.norm(mean)).astype("<f4").tobytes())

    def embed_each(self, texts: Sequence[str]) -> list[bytes]:
        return [self.embed(text) for text in texts]
