"""The first tables of `broker`."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.create_table(
        "activity",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("surface", sa.Text(), nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("duration_ms", sa.Double(), nullable=False),
        sa.Column("argument_names", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("activity_pk")),
    )
    op.create_index(op.f("activity_at_ix"), "activity", ["at"], unique=False)
    op.create_index(
        op.f("activity_connector_id_id_ix"), "activity", ["connector_id", "id"], unique=False
    )
    op.create_index(op.f("activity_person_id_id_ix"), "activity", ["person_id", "id"], unique=False)
    op.create_table(
        "activity_hours",
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("hour", sa.Integer(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("surface", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("calls", sa.Integer(), nullable=False),
        sa.Column("first_id", sa.BigInteger(), nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint(
            "subject", "hour", "connector_id", "surface", "outcome", name=op.f("activity_hours_pk")
        ),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("activity_hours_hour_ix"), "activity_hours", ["hour"], unique=False)
    op.create_table(
        "activity_rolled",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("activity_rolled_pk")),
    )
    op.create_table(
        "tool_vectors",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("made_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("model", "key", name=op.f("tool_vectors_pk")),
    )
    op.create_index(op.f("tool_vectors_made_at_ix"), "tool_vectors", ["made_at"], unique=False)
    op.create_table(
        "private_marks",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("private_marks_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("person_id", "context", "source", name=op.f("private_marks_pk")),
    )
    op.create_index(
        op.f("private_marks_person_id_ix"), "private_marks", ["person_id"], unique=False
    )
    op.create_table(
        "private_waivers",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("private_waivers_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("person_id", "context", name=op.f("private_waivers_pk")),
    )
    op.create_index(
        op.f("private_waivers_person_id_ix"), "private_waivers", ["person_id"], unique=False
    )
    op.create_table(
        "approvals",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("client_id", sa.Text(), nullable=False),
        sa.Column("client_name", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("connection_id", sa.Text(), nullable=True),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connection_id"],
            ["connections.id"],
            name=op.f("approvals_connection_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("approvals_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("approvals_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("approvals_pk")),
    )
    op.create_index(
        op.f("approvals_connection_id_ix"), "approvals", ["connection_id"], unique=False
    )
    op.create_index(op.f("approvals_connector_id_ix"), "approvals", ["connector_id"], unique=False)
    op.create_index(op.f("approvals_expires_at_ix"), "approvals", ["expires_at"], unique=False)
    op.create_index(op.f("approvals_fingerprint_ix"), "approvals", ["fingerprint"], unique=False)
    op.create_index(op.f("approvals_person_id_ix"), "approvals", ["person_id"], unique=False)
