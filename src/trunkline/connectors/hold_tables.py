"""The tools of imported connectors that stay off until an admin has reviewed access."""

from sqlalchemy import JSON, Column, Table

from trunkline.store import metadata, reference

tool_holds = Table(
    "tool_holds",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("free", JSON, nullable=False),
)
