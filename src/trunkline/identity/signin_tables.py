"""How people sign in. Kept beside `accounts`, which ends sessions and links on deactivation."""

from sqlalchemy import Boolean, Column, Table, Text, UniqueConstraint

from trunkline.store import Time, metadata, reference

# A person has a row from their first sign-in on.
sign_ins = Table(
    "sign_ins",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("password_hash", Text),
    Column("used_provider", Boolean),
    Column("last_at", Time),
    Column("had_groups_claim", Boolean),  # at their last sign-in through the provider
    Column("address_changed_by", Text),  # since their last sign-in through the provider
)

# A person's account at each sign-in provider that they have used.
identities = Table(
    "provider_identities",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("issuer", Text, primary_key=True),
    Column("subject", Text),
    Column("client_id", Text),
    Column("trusted", Boolean, nullable=False),  # false from a recovery by another way
    UniqueConstraint("issuer", "subject"),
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
)

password_guesses = Table(
    "password_guesses",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires_at", Time, nullable=False),
)
