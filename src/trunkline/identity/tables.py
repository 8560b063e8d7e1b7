"""People, the teams they are in, their tokens, and the log of admin changes."""

from sqlalchemy import Boolean, Column, Index, Table, Text, UniqueConstraint

from trunkline.store import Serial, Time, metadata, reference

# A host product. Its people and teams carry its id, and are known by the host's own ids.
apps = Table(
    "apps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("created_at", Time, nullable=False),
)

people = Table(
    "people",
    metadata,
    Column("id", Text, primary_key=True),
    Column("email", Text, unique=True),  # never set for an app's people, so never matched
    reference("app_id", "apps.id", nullable=True),
    Column("external_id", Text),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("active", Boolean, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("time_zone", Text),  # an IANA name; empty until it is learnt or chosen
    UniqueConstraint("app_id", "external_id"),
)

teams = Table(
    "teams",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    reference("app_id", "apps.id", nullable=True),
    Column("external_id", Text),
    Column("name", Text, nullable=False),
    Column("key", Text, nullable=False, unique=True),
)

memberships = Table(
    "memberships",
    metadata,
    reference("team_id", "teams.id", primary_key=True),
    reference("person_id", "people.id", primary_key=True),
    Column("viewer", Boolean, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("client_id", Text, nullable=False),
    Column("client_name", Text, nullable=False),
    Column("surface", Text, nullable=False),
    reference("workspace_id", "teams.id", nullable=True),
    Column("conversation", Text),
    Column("only_connector", Text),
    Column("read_only", Boolean, nullable=False),
    Column("list_all", Boolean, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("expires_at", Time, index=True),
)

admin_changes = Table(
    "admin_changes",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Time, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Index(None, "subject", "id"),
)
