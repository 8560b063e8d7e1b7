"""Inbound URLs, and the events posted to them."""

from sqlalchemy import Column, Index, Integer, Table, Text

from trunkline.store import Time, metadata, reference, sealed

inboxes = Table(
    "event_inboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    reference("connector_id", "connectors.id"),
    reference("slot_id", "connection_slots.id", nullable=True),
    reference("person_id", "people.id", nullable=True),  # set where its events are one person's
    sealed("signature", nullable=True),
    Column("per_minute", Integer, nullable=False),
    Column("created_at", Time, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("inbox_id", Text, nullable=False),  # no foreign key: an event outlives its URL
    reference("connector_id", "connectors.id"),
    reference("person_id", "people.id", nullable=True),
    Column("received_at", Time, nullable=False, index=True),
    Column("size", Integer, nullable=False),
    sealed("content"),
    Column("signed_digest", Text, index=True, unique=True),  # the same in a replay of a signed post
    Index(None, "inbox_id", "received_at"),
)
