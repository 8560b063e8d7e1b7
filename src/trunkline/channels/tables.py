"""Tables for queued chat messages, expiring counters, and each channel's health."""

from sqlalchemy import Column, Integer, Table, Text

from trunkline.store import Time, metadata, reference, sealed

inbox = Table(
    "chat_inbox",
    metadata,
    Column("id", Text, primary_key=True),
    reference("link_id", "chat_links.id"),
    Column("sent_at", Time, nullable=False),
    Column("position", Integer, nullable=False),
    sealed("message"),
    Column("tries", Integer, nullable=False),
)

# One row for each part of a message, so that a retry repeats no part that was sent.
outbox = Table(
    "chat_outbox",
    metadata,
    Column("id", Text, primary_key=True),
    reference("link_id", "chat_links.id"),
    Column("message_id", Text, nullable=False),
    Column("position", Integer, nullable=False),
    sealed("content"),
    Column("state", Text, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("sent_at", Time),
)

# Expiring counters, to drop repeated deliveries and to rate-limit link codes and replies.
counters = Table(
    "chat_tallies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("times", Integer, nullable=False),
    Column("expires_at", Time, nullable=False, index=True),
)

health = Table(
    "channel_health",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("heard_at", Time),
    Column("trouble", Text),
)
