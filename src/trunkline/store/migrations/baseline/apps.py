"""The first tables of `apps`."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.create_table(
        "app_return_urls",
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["app_id"], ["apps.id"], name=op.f("app_return_urls_app_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("app_id", "url", name=op.f("app_return_urls_pk")),
    )
    op.create_index(op.f("app_return_urls_app_id_ix"), "app_return_urls", ["app_id"], unique=False)
    op.create_table(
        "app_connect_tickets",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["app_id"], ["apps.id"], name=op.f("app_connect_tickets_app_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("app_connect_tickets_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("app_connect_tickets_pk")),
    )
    op.create_index(
        op.f("app_connect_tickets_app_id_ix"), "app_connect_tickets", ["app_id"], unique=False
    )
    op.create_index(
        op.f("app_connect_tickets_expires_at_ix"),
        "app_connect_tickets",
        ["expires_at"],
        unique=False,
    )
    op.create_index(
        op.f("app_connect_tickets_person_id_ix"), "app_connect_tickets", ["person_id"], unique=False
    )
