"""The sign-in provider's tokens."""

from typing import Any

import sqlalchemy as sa
from alembic import op


def create() -> None:
    _table_of_people(
        "provider_tokens",
        sa.Column("secret", sa.LargeBinary, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("leased_until", sa.Double, nullable=False),
    )


def _table_of_people(name: str, *parts: Any) -> None:
    """Create a table that has at most one row for each person."""
    op.create_table(
        name,
        sa.Column("person_id", sa.Text, nullable=False),
        *parts,
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f(f"{name}_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", name=op.f(f"{name}_pk")),
    )
    op.create_index(op.f(f"{name}_person_id_ix"), name, ["person_id"])
