"""Signed identity, clients that an admin registers, service accounts and the audit stream."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.add_column("connectors", _flag("send_identity"))
    op.add_column("client_registrations", _flag("by_admin"))
    op.add_column("people", sa.Column("owner_id", sa.Text))
    op.create_index("people_owner_id_ix", "people", ["owner_id"])
    op.add_column("tokens", sa.Column("only", sa.JSON))
    _audit_stream()


def _audit_stream() -> None:
    op.create_table(
        "security_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("person_id", sa.Text),
        sa.Column("details", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("security_events_pk")),
    )
    op.create_index("security_events_at_ix", "security_events", ["at"])
    op.create_table(
        "audit_streams",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("collector", sa.LargeBinary, nullable=False),
        sa.Column("cursor", sa.JSON, nullable=False),
        sa.Column("delivered_at", sa.Double),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.PrimaryKeyConstraint("id", name=op.f("audit_streams_pk")),
    )


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
