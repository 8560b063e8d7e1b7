"""Replace the secret key while nodes go on serving.

No value is sealed with the new key before every node can open it, and the old key is given up
only when no value needs it. A rotation that is stopped loses nothing, and can be run again.
"""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Column, func, select, tuple_

from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity import audit
from trunkline.operations import nodes
from trunkline.store import Tx, all_tables, rows_at_once
from trunkline.store.database import EVERYTHING
from trunkline.vault import KEY_ID_SIZE, generate_key, read_key_file, write_key_file

BATCH = 200
PAUSE_SECONDS = 0.03  # between batches, so that nodes polling for SQLite's write lock get it
Progress = Callable[[str], None]


class Rotated(NamedTuple):
    values: int
    retired_keys: Path | None  # where the old keys now are, for backups made with them


async def rotate(core: Core, progress: Progress, patience: float = nodes.GONE_AFTER + 5) -> Rotated:
    if core.environment.secret_key is not None:
        if len(core.vault.key_ids) == 1:
            raise Problem(
                "The key comes from TRUNKLINE_SECRET_KEY. Make a new one with `trunkline key "
                "generate`. Restart each node with the variable set to OLD,NEW, then again with "
                "NEW,OLD. Run this command with NEW,OLD, and after it NEW alone is enough."
            )
        await _wait_for_nodes(core, core.vault.key_ids[0], progress, patience, sealing=True)
        return Rotated(await _reseal_all(core, progress), None)

    key_file, new = core.environment.key_file, generate_key()
    old = read_key_file(key_file)
    core.vault.adopt([new, *old])
    for keys, sealing in (([*old, new], False), ([new, *old], True)):
        write_key_file(key_file, keys)
        await _wait_for_nodes(core, core.vault.key_ids[0], progress, patience, sealing=sealing)
    values = await _reseal_all(core, progress)
    retired = key_file.with_name("retired.keys")
    write_key_file(retired, [*old, *(read_key_file(retired) if retired.exists() else ())])
    write_key_file(key_file, [new])
    return Rotated(values, retired)


def sealed_columns() -> Iterator[Column[Any]]:
    for table in all_tables():
        yield from (column for column in table.columns if column.info.get("sealed"))


async def _wait_for_nodes(
    core: Core, key_id: str, progress: Progress, patience: float, *, sealing: bool
) -> None:
    """Wait until every node holds the key or, with `sealing`, encrypts with it."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + patience
    while True:
        peers = await core.db.read(nodes.alive)
        behind = [p.name for p in peers if key_id not in p.key_ids[: 1 if sealing else None]]
        if not behind:
            return
        if clock() > deadline:
            raise Problem(
                f"{', '.join(behind)} has not taken up the new key, so nothing was sealed again. "
                "Every node needs the same key file, or the same TRUNKLINE_SECRET_KEY."
            )
        progress(f"Waiting for {', '.join(behind)}")
        await asyncio.sleep(0.25)


async def _reseal_all(core: Core, progress: Progress) -> int:
    """Re-encrypt every sealed value with the new key, and return how many there were.

    Passes repeat until none finds an old value, since a node may still commit a write that it
    sealed with the old key.
    """
    total, before = 0, -1
    while total > before:
        before = total
        for column in sealed_columns():
            after: tuple[Any, ...] | None = None
            size = await core.db.read(_batch_size, column)
            while keys := await core.db.write(_reseal, column, after, size):
                await asyncio.sleep(PAUSE_SECONDS)
                total, after = total + len(keys), keys[-1]
                progress(f"Sealing again: {total:,} values, now {column.table.name}")
    await core.db.write(_finish, total)
    return total


def _batch_size(tx: Tx, column: Column[Any]) -> int:
    return rows_at_once(tx.connection, column.table, BATCH)


def _reseal(
    tx: Tx, column: Column[Any], after: tuple[Any, ...] | None, size: int
) -> list[tuple[Any, ...]]:
    table, key = column.table, list(column.table.primary_key)
    is_old = func.substr(column, 1, KEY_ID_SIZE) != bytes.fromhex(tx.vault.key_ids[0])
    batch = select(column, *key).where(is_old).order_by(*key).limit(size).with_for_update()
    rows = tx.all(batch if after is None else batch.where(tuple_(*key) > after))
    for sealed, *parts in rows:
        resealed = tx.vault.reseal(column, "/".join(map(str, parts)), sealed)
        this_row = (part == value for part, value in zip(key, parts, strict=True))
        tx.execute(table.update().where(*this_row).values({column: resealed}))
    return [tuple(row[1:]) for row in rows]


def _finish(tx: Tx, total: int) -> None:
    tx.touch(EVERYTHING)
    audit.record(tx, "rotated", "the secret key", f"{total} values")
