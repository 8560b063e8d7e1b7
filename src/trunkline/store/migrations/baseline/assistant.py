"""The first tables of `assistant`."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.create_table(
        "conversations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("title", sa.LargeBinary(), nullable=True),
        sa.Column("workspace_id", sa.Text(), nullable=True),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=True),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("draft", sa.LargeBinary(), nullable=True),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("conversations_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("conversations_pk")),
    )
    op.create_index(
        op.f("conversations_person_id_context_ix"),
        "conversations",
        ["person_id", "context"],
        unique=True,
    )
    op.create_index(
        op.f("conversations_person_id_ix"), "conversations", ["person_id"], unique=False
    )
    op.create_index(op.f("conversations_state_ix"), "conversations", ["state"], unique=False)
    op.create_index(
        op.f("conversations_updated_at_ix"), "conversations", ["updated_at"], unique=False
    )
    op.create_table(
        "conversation_events",
        sa.Column("conversation_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"],
            ["conversations.id"],
            name=op.f("conversation_events_conversation_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("conversation_id", "number", name=op.f("conversation_events_pk")),
    )
    op.create_index(
        op.f("conversation_events_conversation_id_ix"),
        "conversation_events",
        ["conversation_id"],
        unique=False,
    )
