"""Keep a chat's files in a column of their own, so that reading its log need not decrypt them."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

EVENTS_AT_ONCE = 16  # each can hold 2 MB of files


def create() -> None:
    op.add_column("conversation_events", sa.Column("with_files", sa.LargeBinary))
    connection, vault = op.get_bind(), context.config.attributes["vault"]
    events = sa.Table(
        "conversation_events", sa.MetaData(), autoload_with=connection, resolve_fks=False
    )
    key = events.c["conversation_id", "number"]
    batch = events.select().order_by(*key).limit(EVENTS_AT_ONCE)
    rows = connection.execute(batch).all()
    while rows:
        for conversation_id, number, body, _ in rows:
            row_id = f"{conversation_id}/{number}"
            event = vault.open(events.c.body, row_id, body, dict)
            if emptied := _without_files(event):
                connection.execute(
                    events.update().filter_by(conversation_id=conversation_id, number=number),
                    {
                        "body": vault.seal(events.c.body, row_id, emptied),
                        "with_files": vault.seal(events.c.with_files, row_id, event),
                    },
                )
        rows = connection.execute(batch.where(sa.tuple_(*key) > tuple(rows[-1][:2]))).all()


def _without_files(event: dict[str, Any]) -> dict[str, Any] | None:
    """Return the event with its files emptied, or None if it has none."""
    match event:
        case {
            "type": "step",
            "outcome": {"result": {"content": list(blocks)} as result} as outcome,
        }:
            if (content := list(map(_emptied, blocks))) != blocks:
                return event | {"outcome": outcome | {"result": result | {"content": content}}}
    return None


def _emptied(block: dict[str, Any]) -> dict[str, Any]:
    match block:
        case {"type": "image" | "audio"}:
            return block | {"data": ""}
        case {"type": "resource", "resource": resource} if resource.get("text") is None:
            return block | {"resource": resource | {"blob": ""}}
    return block
