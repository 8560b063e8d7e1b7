"""Conversations, each a numbered log of sealed events."""

from sqlalchemy import Boolean, Column, Index, Integer, Table, Text

from trunkline.store import Time, metadata, reference, sealed

conversation_rows = Table(
    "conversations",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("context", Text, nullable=False),  # the key for its approvals and taint
    sealed("title", nullable=True),  # only web chats have a title, and only they are listed
    # No foreign key: if its workspace is deleted, the conversation must not gain access to all.
    Column("workspace_id", Text),
    Column("read_only", Boolean, nullable=False, default=False),
    Column("length", Integer, nullable=False, default=0),
    Column("state", Text, nullable=False, default="idle", index=True),
    Column("holder", Text),  # a random id for the lease on a running turn
    Column("held_until", Time, nullable=False, default=0),
    sealed("draft", nullable=True),  # what the model has written so far
    Column("updated_at", Time, nullable=False, index=True),
    Index(None, "person_id", "context", unique=True),
)

conversation_events = Table(
    "conversation_events",
    metadata,
    reference("conversation_id", "conversations.id", primary_key=True),
    Column("number", Integer, primary_key=True),
    sealed("body"),  # the event, with the data of any files removed
    # The whole event, if it has files. This column is last, so SQLite can skip its large values.
    sealed("with_files", nullable=True),
)
