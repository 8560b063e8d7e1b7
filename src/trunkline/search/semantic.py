"""Download and load the embedding model, and keep the tools' vectors ready, in the background."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

import msgspec
from sqlalchemy import select

from trunkline.clock import DAY, Clock
from trunkline.egress import Network
from trunkline.search.keywords import Document
from trunkline.search.tables import tool_vectors
from trunkline.store import Database, Tx

if TYPE_CHECKING:
    from trunkline.search.embeddings import Embedder, MeaningIndex

MODEL = "Xenova/all-MiniLM-L6-v2"
TOKENIZER = "tokenizer.json"
WEIGHTS = "onnx/model_quantized.onnx"

log = logging.getLogger(__name__)
T = TypeVar("T")
RETRY_SECONDS = 300
_LIBRARIES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_BATCH = 32
_MOST_VECTORS = 10_000
# Nothing signals that a definition is gone, so rows expire by age and are recomputed if needed.
KEPT_SECONDS = 180 * DAY


def download(folder: Path, network: Network) -> None:
    """Fetch the model's files that `folder` lacks. Each arrives whole or not at all."""
    missing = [name for name in (TOKENIZER, WEIGHTS) if not (folder / name).is_file()]
    if not missing:
        return
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ["HF_HUB_DISABLE_XET"] = "1"  # Xet downloads would bypass the client below
    from huggingface_hub import constants, hf_hub_download, set_client_factory

    from trunkline.egress.httpx_clients import blocking_client

    set_client_factory(lambda: blocking_client(network, constants.ENDPOINT))
    for name in missing:
        hf_hub_download(MODEL, name, local_dir=folder, token=False)


class VectorStore(Protocol):
    async def load(self, model: str, keys: Sequence[str]) -> Mapping[str, bytes]: ...

    async def save(self, model: str, vectors: Mapping[str, bytes]) -> None: ...


class SearchStatus(msgspec.Struct, frozen=True):
    mode: Literal["keyword", "semantic"]
    detail: str


class Semantic:
    def __init__(
        self,
        model_folder: Path,
        store: VectorStore | None,
        clock: Clock,
        network: Callable[[], Network],
    ) -> None:
        chosen = os.environ.get("TRUNKLINE_EMBEDDING_MODEL", "").strip()
        self._folder = Path(chosen).expanduser() if chosen else model_folder
        self._downloads = not chosen
        self._store = store
        self._clock = clock
        self._network = network
        self._vectors: dict[str, bytes] = {}
        self._loading = asyncio.Lock()
        self._embedding = asyncio.Lock()
        self._next_try = 0.0
        self._waiting_lists = 0
        self.embedder: Embedder | None = None
        self._why_not = "The embedding model is loaded at the first search."
        if chosen.lower() == "off":
            self._give_up("TRUNKLINE_EMBEDDING_MODEL is off.")
        elif not all(map(find_spec, _LIBRARIES)):
            self._give_up("Install trunkline[semantic] to search by meaning too.")

    def status(self) -> SearchStatus:
        if self.embedder is None:
            return SearchStatus("keyword", f"Tools are found by keyword. {self._why_not}")
        note = " Some are still being indexed, and keywords serve for those meanwhile."
        detail = "Tools are found by keyword and by meaning."
        return SearchStatus("semantic", detail + note if self._waiting_lists else detail)

    def is_worth_trying(self) -> bool:
        return self._clock.now() >= self._next_try

    async def index(self, documents: Sequence[Document]) -> MeaningIndex | None:
        """Embed and index tools, which can take many seconds. Returns None with no model."""
        embedder = await self._loaded()
        if embedder is None:
            return None
        from trunkline.search.embeddings import MeaningIndex

        self._waiting_lists += 1
        try:
            vectors: list[bytes] = []
            for start in range(0, len(documents), _BATCH):
                vectors += await self._batch(embedder, documents[start : start + _BATCH])
            return await asyncio.to_thread(MeaningIndex, embedder, vectors)
        finally:
            self._waiting_lists -= 1

    def _give_up(self, why: str) -> None:
        self._why_not, self._next_try = why, float("inf")

    async def _loaded(self) -> Embedder | None:
        async with self._loading:
            if self.embedder is None and self.is_worth_trying():
                try:
                    await self._load()
                except Exception as error:  # These libraries share no narrower class.
                    self._next_try = self._clock.now() + RETRY_SECONDS
                    self._why_not = (
                        f"The embedding model could not be {self._step} "
                        f"({type(error).__name__}), and will be tried again. To provide it, run "
                        f"`trunkline download-model {self._folder}`."
                    )
                    log.warning(self._why_not)
        return self.embedder

    async def _load(self) -> None:
        if self._downloads:
            self._begin("downloaded")
            await _abandonable(lambda: download(self._folder, self._network()))
        self._begin("loaded")
        self.embedder = await asyncio.to_thread(_open_model, self._folder)

    def _begin(self, step: str) -> None:
        self._step, self._why_not = step, f"The embedding model is being {step}."

    async def _batch(self, embedder: Embedder, documents: Sequence[Document]) -> list[bytes]:
        # The connector's name is embedded with the definition, so it is part of the key.
        keys = [f"{document.key} {document.connector}" for document in documents]
        found = self._known(keys)
        if not found.keys() >= set(keys):
            # Embed one batch at a time, to use one core and never embed a tool twice.
            async with self._embedding:
                found = self._known(keys)
                missing = {k: d for k, d in zip(keys, documents, strict=True) if k not in found}
                found |= await self._stored_or_made(embedder, missing)
                if len(self._vectors) > _MOST_VECTORS:
                    self._vectors.clear()
                self._vectors |= found
        return [found[key] for key in keys]

    def _known(self, keys: Sequence[str]) -> dict[str, bytes]:
        return {key: self._vectors[key] for key in keys if key in self._vectors}

    async def _stored_or_made(
        self, embedder: Embedder, tools: dict[str, Document]
    ) -> dict[str, bytes]:
        stored = await self._store.load(embedder.name, list(tools)) if self._store else {}
        made = await asyncio.to_thread(
            lambda: {key: embedder.embed_tool(tools[key]) for key in tools if key not in stored}
        )
        if made and self._store:
            await self._store.save(embedder.name, made)
        return {**stored, **made}


def _open_model(folder: Path) -> Embedder:
    from trunkline.search.embeddings import Embedder  # Slow, so done off the event loop.

    return Embedder(folder / TOKENIZER, folder / WEIGHTS)


async def _abandonable(work: Callable[[], T]) -> T:
    """Run work in a daemon thread, which unlike an executor's does not delay shutdown."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class StoredVectors:
    """Keeps vectors in the database, so that neither a restart nor another node remakes them."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def load(self, model: str, keys: Sequence[str]) -> Mapping[str, bytes]:
        query = select(tool_vectors.c.key, tool_vectors.c.vector).where(
            tool_vectors.c.model == model, tool_vectors.c.key.in_(keys)
        )
        return {row.key: row.vector for row in await self._db.read(Tx.all, query)}

    async def save(self, model: str, vectors: Mapping[str, bytes]) -> None:
        await self._db.write(_save, model, vectors)


def _save(tx: Tx, model: str, vectors: Mapping[str, bytes]) -> None:
    tx.lock("tool_vectors")
    tx.execute(tool_vectors.delete().where(tool_vectors.c.made_at < tx.now - KEPT_SECONDS))
    for key, vector in vectors.items():
        tx.upsert(tool_vectors, model=model, key=key, vector=vector, made_at=tx.now)
