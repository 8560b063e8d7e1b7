"""Tables for people, teams, their credentials and the audit log.

OAuth consents and linked chat accounts are declared here, though higher packages use them, because
deactivating a person deletes them in the same transaction.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from trunkline.store import Serial, Time, metadata, reference, sealed

people = Table(
    "people",
    metadata,
    Column("id", Text, primary_key=True),
    Column("email", Text, unique=True),  # null for an app's people, so no email matches them
    reference("app_id", "apps.id", nullable=True),
    Column("external_id", Text),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("active", Boolean, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("time_zone", Text),  # an IANA name; empty until it is learnt or chosen
    Column("paused", Boolean, nullable=False, server_default=false()),  # see `confirmations`
    Column("pauses_at", Time),  # set once they have been warned
    # Set for a service account, whose label is `external_id`.
    Column("owner_id", Text, index=True),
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
    Column("claim_name", Text, index=True, unique=True),  # its case-folded name in the groups claim
)

memberships = Table(
    "memberships",
    metadata,
    reference("team_id", "teams.id", primary_key=True),
    reference("person_id", "people.id", primary_key=True),
    Column("viewer", Boolean, nullable=False),
    Column("source", Text),  # "claim" or "scim"; null if it was added in Trunkline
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
    Column("only", JSON),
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

security_events = Table(
    "security_events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Time, nullable=False, index=True),
    Column("type", Text, nullable=False),
    Column("person_id", Text),  # no foreign key: an event outlives its person
    Column("details", JSON, nullable=False),
)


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


# A person has a row from their first sign-in on.
sign_ins = Table(
    "sign_ins",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("password_hash", Text),
    Column("used_provider", Boolean),
    Column("last_at", Time),
    Column("confirmed_at", Time),  # when the provider last confirmed them; null if not checked
    Column("address_changed_by", Text),  # who changed it since their last provider sign-in
)

# A person's account at each sign-in provider that they have used.
identities = Table(
    "provider_identities",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("issuer", Text, primary_key=True),
    Column("subject", Text),
    Column("client_id", Text),
    Column("trusted", Boolean, nullable=False),  # false after a recovery by another route
    UniqueConstraint("issuer", "subject"),
)

# What the provider issued at a person's latest sign-in there, or at the latest refresh since.
provider_tokens = Table(
    "provider_tokens",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    sealed("secret"),
    Column("version", Text, nullable=False),
    Column("leased_until", Time, nullable=False),  # the end of a node's lease on token refresh
)

second_factors = Table(
    "second_factors",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    sealed("secret"),
    Column("last_step", BigInteger, nullable=False),  # the last TOTP step used, to stop replay
    Column("recovery_codes", JSON, nullable=False),  # keyed hashes of the unused ones
)

# The attributes that a SCIM client last sent for a person or a group.
scim_users = Table(
    "scim_users",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("name_key", Text, nullable=False, unique=True),  # `userName`, case-folded
    Column("external_id", Text, index=True),
    Column("attributes", JSON, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("updated_at", Time, nullable=False),
    Column("deactivated", Boolean, nullable=False, server_default=false()),  # by SCIM
)

scim_groups = Table(
    "scim_groups",
    metadata,
    reference("team_id", "teams.id", primary_key=True),
    Column("name_key", Text, nullable=False, unique=True),  # `displayName`, case-folded
    Column("external_id", Text, index=True),
    Column("attributes", JSON, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("updated_at", Time, nullable=False),
)

recoveries = Table(
    "account_recoveries",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("way", Text, nullable=False),
    Column("arranged_by", Text),
    Column("at", Time, nullable=False),
)

browser_sessions = Table(
    "browser_sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("expires_at", Time, nullable=False, index=True),
)

sign_in_links = Table(
    "sign_in_links",
    metadata,
    Column("digest", Text, primary_key=True),
    reference("person_id", "people.id", nullable=True),  # none on the first admin's link
    Column("expires_at", Time, nullable=False),
    Column("made_by", Text),
    Column("resets_second_factor", Boolean, nullable=False, server_default=false()),
)

password_guesses = Table(
    "password_guesses",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires_at", Time, nullable=False),
)


# One row for each consent given. It holds first an authorization code, then a family of refresh
# tokens.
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
    # How many queued messages were dropped for newer ones, without the person being told yet.
    Column("dropped", Integer, nullable=False),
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
