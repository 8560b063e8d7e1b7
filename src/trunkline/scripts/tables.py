"""The table of scripts that are running, are paused, or ended with an undelivered outcome."""

from sqlalchemy import JSON, Column, Table, Text

from trunkline.store import Time, metadata, reference, sealed

scripts = Table(
    "scripts",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    Column("context", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),  # of the code
    Column("pending_ids", JSON, nullable=False),  # every approval and elicitation it has waited for
    Column("running_until", Time),  # the lease of the node that runs it; 0 once it has ended
    sealed("state"),
    Column("expires_at", Time, nullable=False),
)
