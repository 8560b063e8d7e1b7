"""Rules on arguments, allowances, tools that ask every time, and paused scripts."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.create_table(
        "argument_rules",
        sa.Column("connector_id", sa.Text, nullable=False),
        sa.Column("rules", sa.JSON, nullable=False),
        _reference("argument_rules", "connector_id", "connectors"),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("argument_rules_pk")),
    )
    op.create_index(op.f("argument_rules_connector_id_ix"), "argument_rules", ["connector_id"])
    op.add_column("activity", sa.Column("rule", sa.Text))
    for table in ("tools", "tool_restrictions"):
        column = sa.Column("ask_every_time", sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column(table, column)
    owners = {"person_id": "people", "connector_id": "connectors", "connection_id": "connections"}
    texts = ("id", "person_id", "context", "client_name", "connector_id", "tool", "title", "stamp")
    op.create_table(
        "allowances",
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        sa.Column("connection_id", sa.Text),
        sa.Column("terms", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        *(_reference("allowances", name, owner) for name, owner in owners.items()),
        sa.PrimaryKeyConstraint("id", name=op.f("allowances_pk")),
    )
    for name in owners:
        op.create_index(op.f(f"allowances_{name}_ix"), "allowances", [name])
    _paused_scripts()


def _paused_scripts() -> None:
    texts = ("id", "person_id", "context", "fingerprint")
    op.create_table(
        "scripts",
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        sa.Column("pending_ids", sa.JSON, nullable=False),
        sa.Column("running_until", sa.Double),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        _reference("scripts", "person_id", "people"),
        sa.PrimaryKeyConstraint("id", name=op.f("scripts_pk")),
    )
    op.create_index(op.f("scripts_person_id_ix"), "scripts", ["person_id"])


def _reference(table: str, column: str, owner: str) -> sa.ForeignKeyConstraint:
    name = op.f(f"{table}_{column}_fk")
    return sa.ForeignKeyConstraint([column], [f"{owner}.id"], name=name, ondelete="CASCADE")
