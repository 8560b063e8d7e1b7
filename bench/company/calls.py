"""Three months of calls."""

import random
from itertools import accumulate
from typing import Any

from sqlalchemy import Table, select

from bench.company.connectors import PEOPLE_A_CONNECTOR, USUAL_TOOLS
from trunkline import activity as history
from trunkline.activity import log
from trunkline.activity.tables import activity as activity_table
from trunkline.activity.tables import activity_hours, activity_rolled
from trunkline.core import Core
from trunkline.policy import Surface
from trunkline.store import Tx

CALLS_A_PERSON = 100
SPELLS, SPELL_HOURS, HOUR = 11, 8 * 24, 3600  # 88 days, so that no call is due for deletion


async def add(core: Core, size: int) -> None:
    calls = _first_spell(size, core.clock.now())
    await core.db.write(Tx.insert, activity_table, calls)
    await history.roll_up(core.db)
    await core.db.write(_repeat_the_spell, len(calls))


def _first_spell(size: int, now: float) -> list[dict[str, Any]]:
    """Use falls off by rank: the busiest person makes a tenth of all calls."""
    dice, calls = random.Random(0), size * CALLS_A_PERSON // SPELLS + 1
    start = (now // HOUR - SPELLS * SPELL_HOURS) * HOUR

    def by_rank(count: int) -> list[int]:
        weights = list(accumulate(1 / rank for rank in range(1, count + 1)))
        return dice.choices(range(count), cum_weights=weights, k=calls)

    columns = zip(
        by_rank(size),
        by_rank(size // PEOPLE_A_CONNECTOR),
        by_rank(size // 2),
        dice.choices(list(Surface), [40, 40, 10, 9, 1, 0.002, 1], k=calls),
        dice.choices(history.OUTCOMES, [900, 20, 10, 0.02, 30, 30, 10, 1], k=calls),
        strict=True,
    )
    return [
        log.Entry(
            at=start + SPELL_HOURS * HOUR * n / calls,
            person_id=f"p{person}",
            connector_id=f"service-{connector}",
            tool=f"tool_{tool % USUAL_TOOLS if connector else tool}",
            surface=surface,
            client="Claude Code",
            outcome=outcome,
            reason="tool_off" if outcome == "refused" else None,
            duration_ms=dice.expovariate(1 / 300),
            argument_names="query, sort",
        )._asdict()
        for n, (person, connector, tool, surface, outcome) in enumerate(columns)
    ]


def _repeat_the_spell(tx: Tx, calls: int) -> None:
    """Copying the calls and their hourly sums is many times quicker than making them afresh."""

    def copy(table: Table, which: Any, order: Any, **shifts: int) -> None:
        columns = [column for column in table.c if column.name != "id"]
        shifted = (c + shifts[c.name] if c.name in shifts else c for c in columns)
        rows = select(*shifted).where(which).order_by(*order)
        tx.execute(table.insert().from_select(columns, rows))

    if tx.connection.dialect.name == "sqlite":
        tx.connection.exec_driver_sql("PRAGMA cache_size=-1000000")  # KB, to hold every index
    call, summed = activity_table.c, activity_hours.c
    for spell in range(1, SPELLS):
        hours, ids = spell * SPELL_HOURS, spell * calls
        copy(activity_table, call.id <= calls, [call.id], at=hours * HOUR)
        copy(activity_hours, summed.last_id <= calls, [], hour=hours, first_id=ids, last_id=ids)
    tx.execute(activity_rolled.update().values(last_id=SPELLS * calls))
