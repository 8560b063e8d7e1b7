"""Tables of connections, of each connector's OAuth client, and of sign-ins in progress."""

from sqlalchemy import JSON, Boolean, Column, Table, Text, false

from trunkline.store import Time, metadata, reference, sealed

# A slot is an account's stable id: reconnecting creates a new connection in the same slot. Data
# that must not pass to another account, such as an approval, references the connection. Data that
# should last until the person disconnects references the slot.
slots = Table("connection_slots", metadata, Column("id", Text, primary_key=True))

connections = Table(
    "connections",
    metadata,
    Column("id", Text, primary_key=True),
    reference("slot_id", "connection_slots.id"),
    reference("connector_id", "connectors.id"),
    reference("person_id", "people.id", nullable=True),  # empty for a sign-in shared by all
    Column("label", Text, nullable=False),
    Column("account", Text, index=True),  # its name at the provider
    Column("is_default", Boolean, nullable=False, server_default=false()),
    Column("state", Text, nullable=False),
    sealed("secret"),
    Column("scopes", JSON, nullable=False, default=()),  # as asked for at sign-in
    # Scopes from the server's challenges, to request at the next sign-in.
    Column("demanded", JSON, nullable=False, default=()),
    # When the lease on token refresh ends. `renewing_until` is a stored name.
    Column("renewing_until", Time),
    Column("listing", Text),
    Column("tools_read_at", Time, nullable=False, index=True),
    Column("created_at", Time, nullable=False),
    Column("last_used_at", Time),
)


oauth_clients = Table(
    "oauth_clients",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    sealed("secret"),
)

# Sign-ins in progress. Each awaits either the OAuth callback in one browser, or activation.
sign_ins = Table(
    "oauth_sign_ins",
    metadata,
    Column("id", Text, primary_key=True),  # the digest of the `state`, or of the pending code
    reference("connector_id", "connectors.id"),
    reference("person_id", "people.id"),
    Column("browser_id", Text),  # empty once the provider has answered
    sealed("secret"),
    Column("expires_at", Time, nullable=False, index=True),
)
