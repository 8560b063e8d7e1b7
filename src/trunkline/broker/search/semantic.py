"""Keeps the embedding model and the tools' vectors ready, in the background."""

import asyncio
import hashlib
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol, TypeVar

import msgspec

from trunkline.broker.search.documents import Document
from trunkline.broker.search.embedder import LIBRARIES, Embedder, download
from trunkline.clock import Clock
from trunkline.connectors.naming import split_words

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_SECONDS = 300
_BATCH = 32
_MOST_VECTORS = 10_000


class VectorStore(Protocol):
    async def load(self, model: str, keys: Sequence[str]) -> Mapping[str, bytes]: ...

    async def save(self, model: str, vectors: Mapping[str, bytes]) -> None: ...


class SearchStatus(msgspec.Struct, frozen=True):
    mode: Literal["keyword", "semantic"]
    detail: str


class Semantic:
    def __init__(self, model_folder: Path, store: VectorStore | None, clock: Clock) -> None:
        chosen = os.environ.get("TRUNKLINE_EMBEDDING_MODEL", "").strip()
        self._folder = Path(chosen).expanduser() if chosen else model_folder
        self._downloads = not chosen
        self._store = store
        self._clock = clock
        self._vectors: dict[str, bytes] = {}
        self._loading = asyncio.Lock()
        self._embedding = asyncio.Lock()
        self._next_try = 0.0
        self._waiting_lists = 0
        self.embedder: Embedder | None = None
        self._why_not = "The embedding model is loaded at the first search."
        if chosen.lower() == "off":
            self._give_up("TRUNKLINE_EMBEDDING_MODEL is off.")
        elif not all(map(find_spec, LIBRARIES)):
            self._give_up("Install trunkline[semantic] to search by meaning too.")

    def status(self) -> SearchStatus:
        if self.embedder is None:
            return SearchStatus("keyword", f"Tools are found by keyword. {self._why_not}")
        note = " Some are still being indexed, and keywords serve for those meanwhile."
        detail = "Tools are found by keyword and by meaning."
        return SearchStatus("semantic", detail + note if self._waiting_lists else detail)

    def is_worth_trying(self) -> bool:
        return self._clock.now() >= self._next_try

    async def vectors(self, documents: Sequence[Document]) -> bytes | None:
        """The tools' vectors end to end, however long that takes, or None without a model."""
        embedder = await self._loaded()
        if embedder is None:
            return None
        self._waiting_lists += 1
        try:
            vectors: list[bytes] = []
            for start in range(0, len(documents), _BATCH):
                vectors += await self._batch(embedder, documents[start : start + _BATCH])
            return b"".join(vectors)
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
                        f"`python -m trunkline.broker.search.download {self._folder}`."
                    )
                    log.warning(self._why_not)
        return self.embedder

    async def _load(self) -> None:
        if self._downloads:
            self._begin("downloaded")
            await _abandonable(lambda: download(self._folder))
        self._begin("loaded")
        self.embedder = await asyncio.to_thread(Embedder, self._folder)

    def _begin(self, step: str) -> None:
        self._step, self._why_not = step, f"The embedding model is being {step}."

    async def _batch(self, embedder: Embedder, documents: Sequence[Document]) -> list[bytes]:
        texts = [_text(document) for document in documents]
        # By the text, not the definition alone, since it also holds the connector's name.
        keys = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
        await asyncio.sleep(0)
        async with self._embedding:  # One core at most, and no tool twice for two people's lists.
            found = {key: self._vectors[key] for key in keys if key in self._vectors}
            missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
            if missing:
                found |= await self._stored_or_made(embedder, missing)
            if len(self._vectors) > _MOST_VECTORS:
                self._vectors.clear()
            self._vectors |= found
        return [found[key] for key in keys]

    async def _stored_or_made(self, embedder: Embedder, texts: dict[str, str]) -> dict[str, bytes]:
        stored = await self._store.load(embedder.name, list(texts)) if self._store else {}
        new = {key: text for key, text in texts.items() if key not in stored}
        vectors = await asyncio.to_thread(embedder.embed_each, list(new.values()))
        made = dict(zip(new, vectors, strict=True))
        if made and self._store:
            await self._store.save(embedder.name, made)
        return {**stored, **made}


def _text(document: Document) -> str:
    return f"{document.connector}: {' '.join(split_words(document.name))}. {document.description}"


async def _abandonable(work: Callable[[], T]) -> T:
    """Runs in a thread that, unlike an executor's, does not keep the process from stopping."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
