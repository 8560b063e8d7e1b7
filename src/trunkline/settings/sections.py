"""Named, typed groups of settings. A feature keeps its own, such as the model and its key."""

from collections.abc import Awaitable
from typing import Generic, TypeVar

from sqlalchemy import select

from trunkline.settings.tables import sections
from trunkline.store import Cache, Tx

T = TypeVar("T")


class Section(Generic[T]):
    def __init__(self, name: str, shape: type[T]) -> None:
        self._name = name
        self._shape = shape
        self.scope = f"settings:{name}"

    def read(self, tx: Tx) -> T | None:
        sealed = tx.scalar(select(sections.c.value).where(sections.c.name == self._name))
        return tx.vault.open(sections.c.value, self._name, sealed, self._shape) if sealed else None

    def cached(self, cache: Cache) -> Awaitable[T | None]:
        return cache.get(self.scope, self.read)

    def write(self, tx: Tx, value: T) -> None:
        sealed = tx.vault.seal(sections.c.value, self._name, value)
        tx.upsert(sections, name=self._name, value=sealed)
        tx.touch(self.scope)

    def clear(self, tx: Tx) -> None:
        tx.execute(sections.delete().where(sections.c.name == self._name))
        tx.touch(self.scope)
