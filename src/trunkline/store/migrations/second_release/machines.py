"""Signed identity, clients that an admin registers, service accounts and the audit stream."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.add_column("connectors", _flag("send_identity"))
    op.add_column("client_registrations", _flag("by_admin"))


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
