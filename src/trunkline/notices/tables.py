"""Tables of where each person wants notices, and of the waiting calls that they know of."""

from sqlalchemy import JSON, Boolean, Column, Table, Text

from trunkline.store import Time, metadata, reference

# Only disabled destinations are stored, so that a chat app that is linked later starts enabled.
preferences = Table(
    "notice_preferences",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("turned_off", JSON, nullable=False),
)

# One row for each approval request or elicitation that its person has seen or been sent notice of.
noticed = Table(
    "noticed_requests",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    Column("request_id", Text, primary_key=True),
    Column("seen", Boolean, nullable=False),
    Column("sent_at", Time),
    Column("expires_at", Time, nullable=False),
)
