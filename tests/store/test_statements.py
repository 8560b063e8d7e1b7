"""A statement that is built once still gets each caller's own values."""

import pytest
from sqlalchemy import bindparam, select

from trunkline.store import matching
from trunkline.store.tables import jobs

JOB = {"kind": "a", "payload": {}, "attempts": 0}


@pytest.fixture
def tx(db):
    with db.transaction(write=True) as tx:
        tx.insert_new(jobs, id="1", owner="ana", due_at=0, **JOB)
        tx.insert_new(jobs, id="2", owner="ben", due_at=tx.now + 60, **JOB)
        tx.insert_new(jobs, id="3", owner=None, due_at=0, **JOB)
        yield tx


def ids(rows):
    return sorted(row.id for row in rows)


def test_each_read_gets_its_own_values_and_none_matches_null(tx):
    for owner, found in (("ana", ["1"]), (None, ["3"]), ("ben", ["2"]), ("cy", [])):
        assert ids(matching(tx, jobs, owner=owner)) == found


def test_a_condition_holds_for_one_read_only(tx):
    assert ids(matching(tx, jobs, jobs.c.id > "1", kind="a")) == ["2", "3"]
    assert ids(matching(tx, jobs, kind="a")) == ["1", "2", "3"]


def test_now_is_the_transactions_time(tx):
    due = select(jobs.c.id).where(jobs.c.due_at <= bindparam("now"))
    assert ids(matching(tx, due)) == ["1", "3"]
    tx.now += 60
    assert ids(matching(tx, due)) == ["1", "2", "3"]


def test_an_upsert_changes_only_the_columns_that_it_is_given(tx):
    tx.upsert(jobs, id="1", due_at=5, **JOB)
    tx.upsert(jobs, id="2", due_at=6, owner="cy", **JOB)
    assert not tx.insert_new(jobs, id="3", owner="cy", due_at=7, **JOB)
    rows = tx.all(select(jobs.c.owner, jobs.c.due_at).order_by("id"))
    assert rows == [("ana", 5), ("cy", 6), (None, 0)]
