"""Where an OpenAPI connector's document is, and what was chosen from it."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.add_column("connectors", sa.Column("openapi", sa.LargeBinary))
