"""Counts that all nodes share and that lapse by themselves. Hold the channel's lock to add."""

from sqlalchemy import select

from trunkline.channels.tables import tallies
from trunkline.store import Tx


def add(tx: Tx, *about: str, lasting: float) -> int:
    """Returns the new count. It lapses `lasting` seconds after it began."""
    key = tx.vault.fingerprint(about)
    row = tx.first(select(tallies).where(tallies.c.key == key, tallies.c.expires_at > tx.now))
    times, expires_at = (row.times + 1, row.expires_at) if row else (1, tx.now + lasting)
    tx.upsert(tallies, key=key, times=times, expires_at=expires_at)
    return int(times)


def delete_lapsed(tx: Tx) -> None:
    tx.execute(tallies.delete().where(tallies.c.expires_at <= tx.now))
