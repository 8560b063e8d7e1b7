"""The tables of imports, their uploaded previews, and the access reviews that they open."""

from sqlalchemy import JSON, Column, Table, Text

from trunkline.store import Time, metadata, reference, sealed

imports = Table(
    "imports",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("added", JSON, nullable=False),  # the ids of the people and groups it created
    Column("outcomes", JSON, nullable=False),
)

# A row is deleted with its connector, so an undo never deletes a later connector of the same id.
imported_connectors = Table(
    "imported_connectors",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    reference("import_id", "imports.id"),
)

# One row for each open review. `had` holds the tools that each grantee had in the old setup.
access_reviews = Table(
    "access_reviews",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("had", JSON, nullable=False),
)

# A file uploaded on the import page, with its preview. It is sealed because it may hold keys.
import_uploads = Table(
    "import_uploads",
    metadata,
    Column("id", Text, primary_key=True),
    reference("person_id", "people.id"),
    sealed("source"),
    Column("created_at", Time, nullable=False),
)
