"""What admins are shown of a channel: when it last heard a message, and what is going wrong."""

from typing import NamedTuple

from sqlalchemy import select

from trunkline.channels.tables import health
from trunkline.store import Tx


class Health(NamedTuple):
    heard_at: float | None = None
    trouble: str | None = None


def read(tx: Tx, channel: str) -> Health:
    row = tx.first(select(health.c.heard_at, health.c.trouble).filter_by(channel=channel))
    return Health(*row or ())


def note_message(tx: Tx, channel: str) -> None:
    tx.upsert(health, channel=channel, heard_at=tx.now)


def note_trouble(tx: Tx, channel: str, trouble: str | None) -> None:
    if read(tx, channel).trouble != trouble:
        tx.upsert(health, channel=channel, trouble=trouble)


def clear(tx: Tx, channel: str) -> None:
    tx.execute(health.delete().filter_by(channel=channel))
