"""Gives many small changes one durable transaction, so that they share its cost."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from trunkline.store.database import Database
from trunkline.store.transaction import Tx

Item = TypeVar("Item")
Result = TypeVar("Result")

LARGEST_GROUP = 200


class Grouped(Generic[Item, Result]):
    """`change` takes the items that are waiting, and returns a result for each, in order."""

    def __init__(self, db: Database, change: Callable[[Tx, list[Item]], Sequence[Result]]) -> None:
        self._db, self._change = db, change
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._writer: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """Resolves after the commit. Cancelling the wait does not take the item back."""
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return done

    async def close(self) -> None:
        if self._writer:
            await self._writer

    async def _write(self) -> None:
        while group := self._waiting[:LARGEST_GROUP]:
            del self._waiting[:LARGEST_GROUP]
            try:
                results = await self._db.write(self._change, [item for item, _ in group])
            except Exception as error:
                for _, done in group:
                    if not done.cancelled():
                        done.set_exception(error)
            else:
                for (_, done), result in zip(group, results, strict=True):
                    if not done.cancelled():
                        done.set_result(result)
