"""A default among a person's accounts, and the account's name in the activity log."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    is_default = sa.Column("is_default", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("connections", is_default)
    # Release 0.1.0 showed the account with this label as "Default account".
    connections = sa.table("connections", sa.column("label"), sa.column("is_default"))
    op.execute(connections.update().where(connections.c.label == "default").values(is_default=True))
    op.add_column("activity", sa.Column("account", sa.Text))
