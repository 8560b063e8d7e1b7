import csv
import io
import random

import pytest

from trunkline import activity as history
from trunkline.activity import Count, Filter
from trunkline.activity import log as activity
from trunkline.activity.tables import activity as activity_table
from trunkline.activity.tables import activity_hours
from trunkline.identity import accounts

HOUR, DAY = 3600, 86_400


def call(at, **fields):
    usual = activity.Entry(at, "p1", "desk", "echo", "chat", "Client", "answer", None, 1.5, "text")
    return usual._replace(**fields)


async def log(core, *entries):
    await core.db.write(lambda tx: tx.insert(activity_table, [e._asdict() for e in entries]))


def matches(row, wanted):
    outcomes = history.ERRORS if wanted.outcome == history.ANY_ERROR else [wanted.outcome]
    return (
        wanted.person_id in (None, row.person_id)
        and wanted.connector_id in (None, row.connector_id)
        and wanted.surface in (None, row.surface)
        and (wanted.tool is None or wanted.tool.lower() == row.tool.lower())
        and (wanted.outcome is None or row.outcome in outcomes)
        and (wanted.since or 0) <= row.at < (wanted.until or float("inf"))
    )


def counted(rows):
    return Count(len(rows), sum(row.outcome in history.ERRORS for row in rows))


async def paged(core, wanted):
    ids, before = [], None
    while page := await core.db.read(history.recent, wanted, before=before, limit=300):
        ids += [record.id for record in page]
        before = ids[-1]
    return ids


@pytest.mark.parametrize("rolled_up", [False, True])
async def test_pages_and_counts_agree_with_a_plain_reading_of_the_log(
    core, world, clock, rolled_up
):
    dice, now = random.Random(1), clock.now()

    def calls(start, end, count):
        return [
            call(
                start + (end - start) * n / count - dice.random() * 900,
                person_id=dice.choice(["p1", "p2"]),
                connector_id=dice.choice(["desk", "mail", ""]),
                tool=dice.choices(["echo", "Echo", "rare"], [100, 100, 1])[0],
                surface=dice.choice(["chat", "agent"]),
                outcome=dice.choices(["answer", "failed", "unknown"], [150, 20, 1])[0],
            )
            for n in range(count)
        ]

    await log(core, *calls(now - 3 * DAY, now, 2000))
    if rolled_up:
        await history.roll_up(core.db)
    await log(core, *calls(now + 1000, now + 2000, 100))
    rows, hour = await world.activity(), now // HOUR * HOUR
    for wanted in (
        Filter(),
        Filter(outcome="unknown"),
        Filter(outcome=history.ANY_ERROR, surface="chat"),
        Filter(person_id="p1", surface="agent"),
        Filter(tool="RARE"),
        Filter(tool="echo", connector_id="mail"),
        Filter(connector_id="desk", since=hour - DAY),
        Filter(person_id="p2", connector_id="desk", outcome="failed", since=hour - DAY),
        Filter(since=hour - 2 * DAY, until=hour - DAY),
    ):
        expected = [row for row in reversed(rows) if matches(row, wanted)]
        assert expected
        assert await paged(core, wanted) == [row.id for row in expected], wanted
        assert await core.db.read(history.over_time, wanted, DAY) == {
            day * DAY: counted([row for row in expected if row.at // DAY == day])
            for day in {row.at // DAY for row in expected}
        }, wanted
    today = [row for row in rows if row.connector_id == "mail" and row.at >= hour - DAY]
    health = await core.db.read(history.by_connector, ["mail", "idle"], hour - DAY)
    assert health == {"mail": counted(today), "idle": Count()}


async def test_calls_that_end_after_a_roll_up_are_found_and_counted_once(core, clock):
    began = clock.now() - 600
    [row_id] = await core.db.write(activity.insert, [call(began, outcome="unknown")])
    await history.roll_up(core.db)
    await core.db.write(activity.overwrite, [(row_id, call(began, outcome="error"))])
    await log(core, call(began - 5 * DAY, outcome="error"))

    assert len(await paged(core, Filter(outcome="error"))) == 2
    for _ in range(2):
        clock.advance(DAY)
        await history.roll_up(core.db)
        assert len(await paged(core, Filter(outcome="error"))) == 2
        assert await core.db.read(history.over_time, Filter(outcome="unknown"), DAY) == {}
        assert await core.db.read(history.by_connector, ["desk"], 0) == {"desk": Count(2, 2)}


async def test_the_summary_is_kept_no_longer_than_the_log(core, clock):
    await log(core, call(clock.now() - 1))
    await history.roll_up(core.db)
    assert await core.db.read(lambda tx: tx.all(activity_hours.select()))
    clock.advance(91 * DAY)
    await history.roll_up(core.db)
    assert await core.db.read(lambda tx: tx.all(activity_hours.select())) == []


async def test_an_erased_person_leaves_the_summary(core, world, clock):
    ben = await world.person()
    await log(core, call(clock.now() - DAY, person_id=ben.id))
    await history.roll_up(core.db)
    assert await core.db.read(history.over_time, Filter(person_id=ben.id), DAY)

    await core.db.write(accounts.delete, ben.id)
    await core.worker.drain()

    assert ben.id not in str(await core.db.read(lambda tx: tx.all(activity_hours.select())))


async def test_exported_cells_are_never_formulas(core, world):
    ben = await world.person()
    typed = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a;=1", "read-file"]
    await log(core, *(call(0, person_id=ben.id, tool=t, client=t, argument_names=t) for t in typed))

    chunks = [chunk async for chunk in history.as_csv(history.batches(core.db, Filter()))]

    rows = list(csv.DictReader(io.StringIO("".join(chunks))))[::-1]
    for column in ("tool", "client", "argument_names"):
        inert = ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "a;'=1", "read-file"]
        assert [row[column] for row in rows] == inert
    assert (rows[0]["time"], rows[0]["person"]) == ("1970-01-01T00:00:00.000+00:00", ben.email)
