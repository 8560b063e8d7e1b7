"""The keys with which people and apps manage things through the REST API."""

from sqlalchemy import Column, Table, Text

from trunkline.store import Time, metadata, reference

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    reference("person_id", "people.id", nullable=True),  # exactly one of these two is set
    reference("app_id", "apps.id", nullable=True),
    Column("name", Text, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("expires_at", Time),
)

# Which key made a token, so that the token ends with it.
key_tokens = Table(
    "api_key_tokens",
    metadata,
    reference("digest", "tokens.digest", primary_key=True),
    reference("key_id", "api_keys.id"),
)
