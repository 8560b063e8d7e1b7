"""What the second release adds to the first one's tables."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _time_zones()
    _tools_that_tasks_use()


def _tools_that_tasks_use() -> None:
    op.add_column("tasks", sa.Column("tools_used", sa.JSON, nullable=False, server_default="[]"))


def _time_zones() -> None:
    op.add_column("people", sa.Column("time_zone", sa.Text))
