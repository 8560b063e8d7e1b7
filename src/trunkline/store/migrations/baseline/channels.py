"""The first tables of `channels`."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.create_table(
        "channel_health",
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("heard_at", sa.Double(), nullable=True),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("channel", name=op.f("channel_health_pk")),
    )
    op.create_table(
        "chat_tallies",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("times", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("chat_tallies_pk")),
    )
    op.create_index(
        op.f("chat_tallies_expires_at_ix"), "chat_tallies", ["expires_at"], unique=False
    )
    op.create_table(
        "chat_inbox",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("link_id", sa.Text(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("message", sa.LargeBinary(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["link_id"], ["chat_links.id"], name=op.f("chat_inbox_link_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("chat_inbox_pk")),
    )
    op.create_index(op.f("chat_inbox_link_id_ix"), "chat_inbox", ["link_id"], unique=False)
    op.create_table(
        "chat_outbox",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("link_id", sa.Text(), nullable=False),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["link_id"], ["chat_links.id"], name=op.f("chat_outbox_link_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("chat_outbox_pk")),
    )
    op.create_index(op.f("chat_outbox_link_id_ix"), "chat_outbox", ["link_id"], unique=False)
