"""The gateway's tables. They hold what a later request needs, since it may reach any node.

Consents and tokens belong to `identity`, because they end with their person's access.
"""

from sqlalchemy import JSON, Boolean, Column, Table, Text, false

from trunkline.store import Time, metadata, reference

# The OAuth clients that have registered dynamically (RFC 7591). A client with a metadata document
# has no row here, and a public client has no `secret_digest`.
client_registrations = Table(
    "client_registrations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("redirect_uris", JSON, nullable=False),
    Column("secret_digest", Text),
    Column("network", Text, index=True),  # where it registered from, until a person allows it
    Column("by_admin", Boolean, nullable=False, server_default=false()),
    Column("expires_at", Time, nullable=False, index=True),
)

# Which account gave each resource link, so that a client on `/mcp` can read it.
resource_links = Table(
    "resource_links",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("fingerprint", Text, primary_key=True),  # of the URI, which is part of a result
    reference("connector_id", "connectors.id"),
    Column("account", Text),
    Column("given_at", Time, nullable=False, index=True),
)

# A legacy client's cancellation, kept briefly for the node that runs its request.
cancellations = Table(
    "cancellations",
    metadata,
    Column("digest", Text, primary_key=True),  # of the client, its session and the request's id
    Column("sent_at", Time, nullable=False),
)
