"""The sign-in provider's tokens and groups, pauses, second factors and SCIM."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

OWNERS = {"person_id": "people.id", "team_id": "teams.id"}


def create() -> None:
    _confirmations()
    _provider_groups()
    _second_factors()
    _scim()


def _confirmations() -> None:
    _table_by(
        "person_id",
        "provider_tokens",
        sa.Column("secret", sa.LargeBinary, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("leased_until", sa.Double, nullable=False),
    )
    op.add_column("people", _flag("paused"))
    op.add_column("people", sa.Column("pauses_at", sa.Double))
    op.add_column("sign_ins", sa.Column("confirmed_at", sa.Double))
    # The 14 days start at the upgrade, so that it pauses nobody.
    start = sa.text("UPDATE sign_ins SET confirmed_at = :now WHERE used_provider")
    op.execute(start.bindparams(now=context.config.attributes["now"]))


def _provider_groups() -> None:
    op.add_column("memberships", sa.Column("source", sa.Text))
    op.add_column("teams", sa.Column("claim_name", sa.Text))
    op.create_index("teams_claim_name_ix", "teams", ["claim_name"], unique=True)
    # The claim used to replace all of a person's groups, so all of them count as its own.
    op.execute(
        "UPDATE memberships SET source = 'claim' "
        "WHERE person_id IN (SELECT person_id FROM sign_ins WHERE had_groups_claim) "
        "AND team_id IN (SELECT id FROM teams WHERE kind = 'group')"
    )
    op.execute(  # the key is "group//" and the name in lower case
        "UPDATE teams SET claim_name = substr(key, 8) "
        "WHERE id IN (SELECT team_id FROM memberships WHERE source = 'claim')"
    )
    op.drop_column("sign_ins", "had_groups_claim")


def _second_factors() -> None:
    _table_by(
        "person_id",
        "second_factors",
        sa.Column("secret", sa.LargeBinary, nullable=False),
        sa.Column("last_step", sa.BigInteger, nullable=False),
        sa.Column("recovery_codes", sa.JSON, nullable=False),
    )
    op.add_column("sign_in_links", _flag("resets_second_factor"))


def _scim() -> None:
    for key, name in (("person_id", "scim_users"), ("team_id", "scim_groups")):
        _table_by(
            key,
            name,
            sa.Column("name_key", sa.Text, nullable=False),
            sa.Column("external_id", sa.Text),
            sa.Column("attributes", sa.JSON, nullable=False),
            sa.Column("created_at", sa.Double, nullable=False),
            sa.Column("updated_at", sa.Double, nullable=False),
            *([_flag("deactivated")] if name == "scim_users" else []),
            sa.UniqueConstraint("name_key", name=op.f(f"{name}_name_key_uq")),
        )
        op.create_index(op.f(f"{name}_external_id_ix"), name, ["external_id"])


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _table_by(key: str, name: str, *parts: Any) -> None:
    """Create a table that has at most one row for each person, or for each team."""
    op.create_table(
        name,
        sa.Column(key, sa.Text, nullable=False),
        *parts,
        sa.ForeignKeyConstraint(
            [key], [OWNERS[key]], name=op.f(f"{name}_{key}_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint(key, name=op.f(f"{name}_pk")),
    )
    op.create_index(op.f(f"{name}_{key}_ix"), name, [key])
