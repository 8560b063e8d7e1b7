"""Checks many connectors at once, and rehearses a transaction for a preview."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from trunkline.store import Database, Tx

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[str], None]

CHECKS_AT_ONCE = 16


async def check_each(
    check: Callable[[T], Awaitable[R]], items: Sequence[T], progress: Progress
) -> list[R]:
    turns, done = asyncio.Semaphore(CHECKS_AT_ONCE), 0

    async def one(item: T) -> R:
        nonlocal done
        async with turns:
            result = await check(item)
        done += 1
        progress(f"Checked {done} of {len(items)} connectors")
        return result

    return await asyncio.gather(*map(one, items))


class _Rehearsed(Exception):
    pass


async def write(db: Database, change: Callable[[Tx], R], *, dry_run: bool) -> R:
    """A dry run does the real work and rolls it back, so that its plan cannot differ."""

    def rehearse(tx: Tx) -> R:
        raise _Rehearsed(change(tx))

    try:
        return await db.write(rehearse if dry_run else change)
    except _Rehearsed as rehearsed:
        result: R = rehearsed.args[0]
        return result
