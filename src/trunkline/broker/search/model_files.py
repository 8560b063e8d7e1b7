"""Which embedding model tool search uses, and fetching it."""

import os
from pathlib import Path

MODEL = "Xenova/all-MiniLM-L6-v2"
TOKENIZER = "tokenizer.json"
WEIGHTS = "onnx/model_quantized.onnx"


def download(folder: Path) -> None:
    """Fetches the files that `folder` lacks. Each arrives whole or not at all."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for name in (TOKENIZER, WEIGHTS):
        if not (folder / name).is_file():
            from huggingface_hub import hf_hub_download

            hf_hub_download(MODEL, name, local_dir=folder, token=False)
