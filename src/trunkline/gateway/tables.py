"""Which account gave each resource link, so that a client on `/mcp` can read it."""

from sqlalchemy import Column, Table, Text

from trunkline.store import Time, metadata, reference

resource_links = Table(
    "resource_links",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("fingerprint", Text, primary_key=True),  # of the URI, which is part of a result
    reference("connector_id", "connectors.id"),
    Column("account", Text),
    Column("given_at", Time, nullable=False, index=True),
)
