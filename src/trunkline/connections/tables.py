"""Tables of connections, of each connector's OAuth client, and of sign-ins in progress."""

from sqlalchemy import JSON, Boolean, Column, Table, Text, false

from trunkline.store import Time, metadata, reference, sealed

# Reconnecting makes a new connection in the old one's slot. What must not pass to another account,
# such as an approval, refers to the connection. What should last until a disconnection refers here.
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
    Column("demanded", JSON, nullable=False, default=()),  # by the server, for the next sign-in
    Column("renewing_until", Time),  # the lease on refreshing its tokens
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

# A row waits either for the provider's answer, in one browser, or to be activated.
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
