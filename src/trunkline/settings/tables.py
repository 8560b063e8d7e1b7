"""Stored settings."""

from sqlalchemy import Column, Table, Text

from trunkline.store import metadata, sealed

# Every section is sealed whole, so no section has to remember which of its fields are secret.
sections = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    sealed("value"),
)
