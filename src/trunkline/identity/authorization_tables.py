"""MCP clients that sign in through OAuth, and what each person has allowed them."""

from sqlalchemy import JSON, Boolean, Column, Table, Text

from trunkline.store import Time, metadata, reference

client_registrations = Table(
    "client_registrations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("redirect_uris", JSON, nullable=False),
    Column("secret_digest", Text),
    Column("network", Text, index=True),  # where it registered from, until a person allows it
    Column("expires_at", Time, nullable=False, index=True),
)

# One for each Allow on the consent page: first a code, then a family of refresh tokens.
consents = Table(
    "consents",
    metadata,
    Column("code_digest", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("client_id", Text, nullable=False),
    Column("client_name", Text, nullable=False),
    reference("workspace_id", "teams.id", nullable=True),
    Column("only_connector", Text),
    Column("read_only", Boolean, nullable=False),
    Column("list_all", Boolean, nullable=False),
    Column("redirect_uri", Text, nullable=False),
    Column("code_challenge", Text, nullable=False),
    Column("family_digest", Text, unique=True),  # set when the code is used
    Column("refresh_digest", Text),
    Column("created_at", Time, nullable=False),
    Column("expires_at", Time, nullable=False, index=True),
)
