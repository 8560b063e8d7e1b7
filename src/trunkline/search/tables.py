"""Tool search's table."""

from sqlalchemy import Column, LargeBinary, Table, Text

from trunkline.store import Time, metadata

# A cache: any row can be made again from its tool's definition.
tool_vectors = Table(
    "tool_vectors",
    metadata,
    Column("model", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
    Column("made_at", Time, nullable=False, index=True),
)
