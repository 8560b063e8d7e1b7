"""The tables of calls that wait for a person, and of where private content has been read."""

from sqlalchemy import Boolean, Column, Table, Text

from trunkline.store import Time, metadata, reference, sealed


def _pending_calls(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("id", Text, primary_key=True),
        Column("state", Text, nullable=False),
        reference("person_id", "people.id"),
        Column("context", Text, nullable=False),
        Column("client_id", Text, nullable=False),
        Column("client_name", Text, nullable=False),
        reference("connector_id", "connectors.id"),
        reference("connection_id", "connections.id", nullable=True),
        Column("tool", Text, nullable=False),
        Column("title", Text, nullable=False),
        Column("reason", Text),
        Column("fingerprint", Text, nullable=False, index=True),
        Column(
            "live", Boolean, nullable=False
        ),  # whether a repeat of the call still finds this row
        sealed("body", nullable=True),  # erased when the row ends
        Column("created_at", Time, nullable=False),
        Column("expires_at", Time, nullable=False, index=True),
    )


approvals = _pending_calls("approvals")
elicitations = _pending_calls("elicitations")

allowances = Table(
    "allowances",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("context", Text, nullable=False),
    Column("client_name", Text, nullable=False),
    reference("connector_id", "connectors.id"),
    reference("connection_id", "connections.id", nullable=True),
    Column("tool", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("stamp", Text, nullable=False),  # a digest of the access under which it was given
    sealed("terms"),
    Column("expires_at", Time, nullable=False),
)

private_marks = Table(
    "private_marks",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("context", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("name", Text, nullable=False),
)

private_waivers = Table(
    "private_waivers",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("context", Text, primary_key=True),
)
