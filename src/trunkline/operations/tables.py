"""The table in which each serving process records its heartbeat."""

from sqlalchemy import JSON, Column, Table, Text

from trunkline.store import Time, metadata

nodes = Table(
    "nodes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("key_ids", JSON, nullable=False),  # the node encrypts with the first key
    Column("seen_at", Time, nullable=False),
)
