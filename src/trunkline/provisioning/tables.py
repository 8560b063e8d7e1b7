"""What was imported, for undo, and what access the old setup gave, for review."""

from sqlalchemy import JSON, Column, Table, Text

from trunkline.store import Time, metadata, reference, sealed

imports = Table(
    "imports",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("added", JSON, nullable=False),  # the ids of the people and groups that it made
    Column("outcomes", JSON, nullable=False),
)

# A row goes with its connector, so an undo never deletes a later one of the same id.
imported_connectors = Table(
    "imported_connectors",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    reference("import_id", "imports.id"),
)

access_reviews = Table(
    "access_reviews",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("had", JSON, nullable=False),
)

import_uploads = Table(
    "import_uploads",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    sealed("source"),
    Column("created_at", Time, nullable=False),
)
