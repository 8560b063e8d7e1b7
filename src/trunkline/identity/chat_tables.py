"""The chat accounts that speak for people, and the one-time codes that link them."""

from sqlalchemy import Column, Integer, Table, Text, UniqueConstraint

from trunkline.store import Time, metadata, reference, sealed

chat_links = Table(
    "chat_links",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("channel", Text, nullable=False),
    Column("fingerprint", Text, nullable=False, unique=True),  # of the channel and the account
    sealed("account"),
    Column("linked_at", Time, nullable=False),
    Column("wrote_at", Time, nullable=False),
    Column("held_because", Text),
    Column("dropped", Integer, nullable=False),  # messages that gave way to newer ones, untold
    UniqueConstraint("person_id", "channel"),
)

chat_codes = Table(
    "chat_codes",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False, unique=True),
    Column("expires_at", Time, nullable=False),
)
