"""Trunkline's identity at each provider, and sign-ins that are under way."""

from sqlalchemy import Column, Table, Text

from trunkline.store import Time, metadata, reference, sealed

clients = Table(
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
