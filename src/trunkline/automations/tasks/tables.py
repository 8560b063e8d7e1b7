"""Tasks, their runs, and the events that each run is for."""

from sqlalchemy import JSON, Boolean, Column, ForeignKey, Index, Integer, Table, Text

from trunkline.store import Serial, Time, metadata, reference, sealed

tasks = Table(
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

runs = Table(
    "task_runs",
    metadata,
    Column("number", Serial, primary_key=True),
    reference("task_id", "tasks.id"),
    Column("cause", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("due_at", Time, nullable=False),
    Column("merged", Integer, nullable=False),
    Column("started_at", Time),
    Column("ended_at", Time),
    sealed("result", nullable=True),
    sqlite_autoincrement=True,  # a number is in links and job keys, so it is never reused
)

task_events = Table(
    "task_events",
    metadata,
    # Each event adds a row for each task. So the event comes first, which keeps those rows on one
    # page, and neither reference has an index of its own.
    Column("event_id", Text, ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
    Column("task_id", Text, ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True),
    Column("received_at", Time, nullable=False),
    Column("run", Serial),  # empty while it waits for one
    Index(None, "task_id", "run", "received_at"),
)
