"""The table of log collectors, each with the cursor up to which it has accepted records."""

from sqlalchemy import JSON, Column, Integer, Table, Text

from trunkline.store import Time, metadata, sealed

audit_streams = Table(
    "audit_streams",
    metadata,
    Column("id", Text, primary_key=True),
    sealed("collector"),
    Column("cursor", JSON, nullable=False),
    Column("delivered_at", Time),
    Column("failures", Integer, nullable=False),
    Column("error", Text),
)
