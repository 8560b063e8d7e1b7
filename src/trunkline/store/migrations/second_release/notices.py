"""Where each person wants notices, and which waiting calls they know of."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    _table_of_people("notice_preferences", (), sa.Column("turned_off", sa.JSON, nullable=False))
    _table_of_people(
        "noticed_requests",
        ("request_id",),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("seen", sa.Boolean, nullable=False),
        sa.Column("sent_at", sa.Double),
        sa.Column("expires_at", sa.Double, nullable=False),
    )


def _table_of_people(name: str, key: tuple[str, ...], *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("person_id", sa.Text, nullable=False),
        *columns,
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f(f"{name}_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", *key, name=op.f(f"{name}_pk")),
    )
    op.create_index(op.f(f"{name}_person_id_ix"), name, ["person_id"])
