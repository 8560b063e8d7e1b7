"""Check many connectors concurrently, and run a transaction for real or as a dry run."""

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
    """Run `check` on each item, a few at a time, and return the results in order."""
    slots, done = asyncio.Semaphore(CHECKS_AT_ONCE), 0

    async def one(item: T) -> R:
        nonlocal done
        async with slots:
            result = await check(item)
        done += 1
        progress(f"Checked {done} of {len(items)} connectors")
        return result

    return await asyncio.gather(*map(one, items))


class _RollBack(Exception):
    pass


async def write(db: Database, change: Callable[[Tx], R], *, dry_run: bool) -> R:
    """Run `change` in a transaction and return its result. A dry run then rolls it back."""

    def roll_back(tx: Tx) -> R:
        raise _RollBack(change(tx))

    try:
        return await db.write(roll_back if dry_run else change)
    except _RollBack as rolled_back:
        result: R = rolled_back.args[0]
        return result
