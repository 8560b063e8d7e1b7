"""Tables for apps, their return URLs and their connect links."""

from sqlalchemy import Column, Table, Text

from trunkline.store import Time, metadata, reference, sealed

# A host product. Its people and teams carry its id, and are known by the host's own ids.
apps = Table(
    "apps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("created_at", Time, nullable=False),
)

return_urls = Table(
    "app_return_urls",
    metadata,
    reference("app_id", "apps.id", primary_key=True),
    Column("url", Text, primary_key=True),
)

# A row is a connect link that has not been opened, or a code that the host has not confirmed. Used
# links, and the OAuth states of their sign-ins, are kept for a while so that an error page can link
# back to the app.
tickets = Table(
    "app_connect_tickets",
    metadata,
    Column("id", Text, primary_key=True),  # the digest of the link's secret, or of the code
    reference("app_id", "apps.id"),
    reference("person_id", "people.id"),
    Column("stage", Text, nullable=False),
    sealed("secret"),
    Column("expires_at", Time, nullable=False, index=True),
)
