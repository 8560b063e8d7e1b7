"""Tables for event URLs and events, tasks and their runs, and webhooks and their deliveries."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
)

from trunkline.store import Serial, Time, metadata, reference, sealed

inbox_rows = Table(
    "event_inboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    reference("connector_id", "connectors.id"),
    reference("slot_id", "connection_slots.id", nullable=True),
    # Set if its events are private to one person.
    reference("person_id", "people.id", nullable=True),
    sealed("signature", nullable=True),
    Column("per_minute", Integer, nullable=False),
    Column("created_at", Time, nullable=False),
)

event_rows = Table(
    "events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("inbox_id", Text, nullable=False),  # no foreign key: an event outlives its URL
    reference("connector_id", "connectors.id"),
    reference("person_id", "people.id", nullable=True),
    Column("received_at", Time, nullable=False, index=True),
    Column("size", Integer, nullable=False),
    sealed("content"),
    Column("signed_digest", Text, index=True, unique=True),  # detects replayed signed posts
    Index(None, "inbox_id", "received_at"),
)


task_rows = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("name", Text, nullable=False),
    sealed("prompt"),
    Column("schedule", JSON(none_as_null=True)),
    # No foreign key: an admin who deletes a connector must not delete people's prompts.
    Column("on_event", Text, index=True),
    Column("to_chat", Boolean, nullable=False),
    Column("paused", Boolean, nullable=False),
    Column("next_run_at", Time),
    Column("connectors_used", JSON, nullable=False),
    Column("tools_used", JSON, nullable=False, server_default="[]"),
    Column("warned_at", Time),
    Column("created_at", Time, nullable=False),
)

run_rows = Table(
    "task_runs",
    metadata,
    Column("number", Serial, primary_key=True),
    reference("task_id", "tasks.id"),
    Column("cause", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("due_at", Time, nullable=False),
    Column("merged", Integer, nullable=False),
    Column("repeated_events", JSON, nullable=False, server_default="[]"),
    Column("started_at", Time),
    Column("ended_at", Time),
    sealed("result", nullable=True),
    sqlite_autoincrement=True,  # a number is in links and job keys, so it is never reused
)

task_events = Table(
    "task_events",
    metadata,
    # Each event adds a row for every listening task. `event_id` leads the primary key so that those
    # rows share a database page, and neither foreign key has an index of its own.
    Column("event_id", Text, ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
    Column("task_id", Text, ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True),
    Column("received_at", Time, nullable=False),
    Column("run", Serial),  # null while the event waits for a run
    Index(None, "task_id", "run", "received_at"),
)


webhook_rows = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    # Both are set for a task's webhook, and both are null for an admin's webhook.
    reference("task_id", "tasks.id", nullable=True),
    reference("person_id", "people.id", nullable=True),
    Column("name", Text, nullable=False),
    Column("topics", JSON, nullable=False),
    Column("enabled", Boolean, nullable=False),
    sealed("target"),
    Column("created_at", Time, nullable=False),
)

delivery_rows = Table(
    "webhook_deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    reference("webhook_id", "webhooks.id"),
    Column("message_id", Text, nullable=False),
    Column("topic", Text, nullable=False),
    sealed("payload"),
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("status", Integer),
    Column("error", Text),
    Column("created_at", Time, nullable=False, index=True),
    Column("due_at", Time),  # of its next try
    UniqueConstraint("webhook_id", "message_id"),
    Index(None, "webhook_id", "created_at"),
    Index(None, "webhook_id", "due_at"),
)
