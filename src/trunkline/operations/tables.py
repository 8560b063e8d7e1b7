"""The processes that are serving."""

from sqlalchemy import JSON, Column, Table, Text

from trunkline.store import Time, metadata

nodes = Table(
    "nodes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("key_ids", JSON, nullable=False),  # the first is the one it seals with
    Column("seen_at", Time, nullable=False),
)
