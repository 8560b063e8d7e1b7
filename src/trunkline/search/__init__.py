"""Find the right tool among thousands, by keyword and, with a local model, by meaning."""

import asyncio
import heapq
import logging
import random
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from trunkline.clock import Clock
from trunkline.egress import Network
from trunkline.search.keywords import Document, KeywordIndex, document
from trunkline.search.semantic import SearchStatus, Semantic, StoredVectors, VectorStore

if TYPE_CHECKING:
    from trunkline.search.embeddings import MeaningIndex

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_QUERY = 1000
_MOST_LISTS = 64
_MOST_TOOLS = 24_000  # In all lists together, at a few KB each.
# Seconds that a search waits for embedding: enough if nearly all tools already have vectors.
_PATIENCE = 0.2


@dataclass
class _Index:
    documents: tuple[Document, ...]
    keywords: asyncio.Task[KeywordIndex]
    embedding: asyncio.Task[None] | None = None
    meanings: "MeaningIndex | None" = None


class ToolSearch:
    """Ranks the tools that one person may use, keeping an index for each list that recurs."""

    def __init__(
        self,
        model_folder: Path,
        store: VectorStore | None = None,
        clock: Clock | None = None,
        network: Callable[[], Network] = Network,
    ) -> None:
        self._semantic = Semantic(model_folder, store, clock or Clock(), network)
        self._indexes: dict[tuple[Document, ...], _Index] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def search(self, query: str, documents: Sequence[Document], limit: int) -> list[int]:
        """Return the positions in `documents` of the best matches, best first.

        Until the model has embedded these documents, it ranks by keyword alone.
        """
        query = query.strip()[:_LONGEST_QUERY].encode(errors="replace").decode()
        if not query or not documents or limit < 1:
            return []
        index = self._index(documents)
        if (embedding := self._start_embedding(index)) and self._semantic.embedder:
            await asyncio.wait([embedding], timeout=_PATIENCE)
        scores = (await asyncio.shield(index.keywords)).scores(query)
        if index.meanings:
            best = await asyncio.to_thread(index.meanings.best, query, scores, limit)
        else:
            best = heapq.nlargest(limit, scores, key=scores.__getitem__)
        # Rank an exact tool name first, unless the query is just one lower-case word.
        is_name = not (query.isalpha() and query.islower())
        named = [at for at, each in enumerate(documents) if each.name == query] if is_name else []
        named.sort(key=lambda position: -scores.get(position, 0))
        return list(dict.fromkeys([*named, *best]))[:limit]

    async def prepare(self, documents: Sequence[Document]) -> None:
        """Wait until these tools are indexed as fully as they can be."""
        if not documents:
            return
        index = self._index(documents)
        self._start_embedding(index)
        await asyncio.wait([task for task in (index.keywords, index.embedding) if task])

    def status(self) -> SearchStatus:
        return self._semantic.status()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._indexes.clear()

    def _index(self, documents: Sequence[Document]) -> _Index:
        key = tuple(documents)
        index = self._indexes.get(key)
        if index is None:
            self._make_room(len(key))
            index = self._indexes[key] = _Index(key, self._start(KeywordIndex.build(key)))
        return index

    def _make_room(self, tools: int) -> None:
        while self._indexes and (
            len(self._indexes) >= _MOST_LISTS or tools + sum(map(len, self._indexes)) > _MOST_TOOLS
        ):
            # Evict at random: when people search in rotation, LRU would evict the list needed next.
            dropped = self._indexes.pop(random.choice(list(self._indexes)))
            if dropped.embedding and self._semantic.embedder:  # Never cancel the model's download.
                dropped.embedding.cancel()

    def _start_embedding(self, index: _Index) -> asyncio.Task[None] | None:
        is_under_way = index.embedding and not index.embedding.done()
        if index.meanings or is_under_way or not self._semantic.is_worth_trying():
            return None
        index.embedding = self._start(self._embed(index))
        return index.embedding

    async def _embed(self, index: _Index) -> None:
        try:
            index.meanings = await self._semantic.index(index.documents)
        except Exception as error:  # Such as a database outage. The next search tries again.
            log.warning("Tools could not be indexed by meaning (%s).", type(error).__name__)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


__all__ = ["Document", "SearchStatus", "StoredVectors", "ToolSearch", "VectorStore", "document"]
