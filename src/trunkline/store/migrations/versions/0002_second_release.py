"""What the second release adds to the first one's tables."""

import msgspec
import sqlalchemy as sa
from alembic import context, op

from trunkline.store.migrations.second_release import (
    chat_files,
    default_accounts,
    machines,
    notices,
    openapi,
    rules,
    signin,
)

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _elicitations_apart_from_approvals()
    _time_zones()
    _account_recovery()
    _tools_that_tasks_use()
    _events_that_runs_repeat()
    _tools_that_stay_off()
    _failover()
    _replays_of_signed_events()
    _deleted_connectors()
    _use_of_tools()
    machines.create()
    signin.create()
    openapi.create()
    rules.create()
    notices.create()
    default_accounts.create()
    chat_files.create()


def _use_of_tools() -> None:
    columns = ["connector_id", "subject", "hour"]
    op.create_index("activity_hours_connector_id_subject_hour_ix", "activity_hours", columns)


def _deleted_connectors() -> None:
    op.create_table(
        "deleted_connectors",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("deleted_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("deleted_connectors_pk")),
    )
    op.execute(
        "INSERT INTO deleted_connectors (id, name, deleted_at) "
        "SELECT subject, subject, max(at) FROM admin_changes "
        "WHERE action = 'deleted the connector' GROUP BY subject"
    )


def _replays_of_signed_events() -> None:
    op.add_column("events", sa.Column("signed_digest", sa.Text))
    op.create_index("events_signed_digest_ix", "events", ["signed_digest"], unique=True)


def _tools_that_tasks_use() -> None:
    op.add_column("tasks", sa.Column("tools_used", sa.JSON, nullable=False, server_default="[]"))


def _events_that_runs_repeat() -> None:
    repeated = sa.Column("repeated_events", sa.JSON, nullable=False, server_default="[]")
    op.add_column("task_runs", repeated)


def _time_zones() -> None:
    op.add_column("people", sa.Column("time_zone", sa.Text))


def _tools_that_stay_off() -> None:
    turned_off = sa.Column("turned_off", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("tools", turned_off)
    op.create_table(
        "tool_restrictions",
        sa.Column("connector_id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("off", sa.Boolean, nullable=False),
        sa.Column("ask_first", sa.Boolean, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("tool_restrictions_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", "name", name=op.f("tool_restrictions_pk")),
    )
    op.create_index(
        op.f("tool_restrictions_connector_id_ix"), "tool_restrictions", ["connector_id"]
    )


def _failover() -> None:
    op.create_table(
        "revision_stamps",
        sa.Column("number", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("revision_stamps_pk")),
    )
    op.create_table(
        "appended_batches",
        sa.Column("appender", sa.Text, nullable=False),
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("appender", name=op.f("appended_batches_pk")),
    )
    op.add_column("jobs", sa.Column("lease", sa.Text))


def _account_recovery() -> None:
    def person_id(table: str) -> tuple[sa.Column[str], sa.ForeignKeyConstraint]:
        name = op.f(f"{table}_person_id_fk")
        return sa.Column("person_id", sa.Text, nullable=False), sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=name, ondelete="CASCADE"
        )

    op.add_column("sign_ins", sa.Column("address_changed_by", sa.Text))
    op.add_column("sign_in_links", sa.Column("made_by", sa.Text))
    op.create_table(
        "provider_identities",
        *person_id("provider_identities"),
        sa.Column("issuer", sa.Text, nullable=False),
        sa.Column("subject", sa.Text),
        sa.Column("client_id", sa.Text),
        sa.Column("trusted", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("person_id", "issuer", name=op.f("provider_identities_pk")),
        sa.UniqueConstraint(
            "issuer", "subject", name=op.f("provider_identities_issuer_subject_uq")
        ),
    )
    op.create_table(
        "account_recoveries",
        sa.Column("id", sa.Text, nullable=False),
        *person_id("account_recoveries"),
        sa.Column("way", sa.Text, nullable=False),
        sa.Column("arranged_by", sa.Text),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("account_recoveries_pk")),
    )
    for table in ("provider_identities", "account_recoveries"):
        op.create_index(op.f(f"{table}_person_id_ix"), table, ["person_id"])
    # A provider that has been removed is no way in.
    op.execute(
        "UPDATE sign_ins SET used_provider = false "
        "WHERE NOT EXISTS (SELECT 1 FROM settings WHERE name = 'sign_in_provider')"
    )
    # The rest are matched by email once more. An empty issuer stands for the saved provider's.
    op.execute(
        "INSERT INTO provider_identities (person_id, issuer, trusted) "
        "SELECT person_id, '', true FROM sign_ins JOIN people ON people.id = person_id "
        "WHERE used_provider AND email IS NOT NULL"
    )


def _elicitations_apart_from_approvals() -> None:
    texts = ("id", "state", "person_id", "context", "client_id", "client_name", "connector_id")
    owners = {"person_id": "people", "connector_id": "connectors", "connection_id": "connections"}
    elicitations = op.create_table(
        "elicitations",
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in (*texts, "tool", "title", "fingerprint")
        ),
        sa.Column("connection_id", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("live", sa.Boolean, nullable=False),
        sa.Column("body", sa.LargeBinary),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        *(
            sa.ForeignKeyConstraint(
                [name], [f"{owner}.id"], name=op.f(f"elicitations_{name}_fk"), ondelete="CASCADE"
            )
            for name, owner in owners.items()
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("elicitations_pk")),
    )
    for name in (*owners, "fingerprint", "expires_at"):
        op.create_index(op.f(f"elicitations_{name}_ix"), "elicitations", [name])
    connection, vault = op.get_bind(), context.config.attributes["vault"]
    approvals = sa.Table("approvals", sa.MetaData(), autoload_with=connection, resolve_fks=False)
    is_question = approvals.c.kind == "question"
    for row_id in connection.scalars(sa.select(approvals.c.id).where(is_question)).all():
        row = dict(connection.execute(approvals.select().filter_by(id=row_id)).mappings().one())
        del row["kind"]
        if row["body"]:  # a sealed value is bound to its table
            body = vault.open(approvals.c.body, row_id, row["body"], msgspec.Raw)
            row["body"] = vault.seal(elicitations.c.body, row_id, body)
        connection.execute(elicitations.insert(), row)
    connection.execute(approvals.delete().where(is_question))
    op.drop_column("approvals", "kind")
