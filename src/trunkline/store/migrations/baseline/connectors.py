"""The first tables of `connectors`."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.create_table(
        "connectors",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("url", sa.LargeBinary(), nullable=False),
        sa.Column("catalog_id", sa.Text(), nullable=True),
        sa.Column("owner_id", sa.Text(), nullable=True),
        sa.Column("auth", sa.JSON(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=True),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("open_web", sa.Boolean(), nullable=False),
        sa.Column("surfaces", sa.JSON(), nullable=False),
        sa.Column("timeout", sa.Double(), nullable=False),
        sa.Column("accept_changes", sa.Boolean(), nullable=False),
        sa.Column("allow_changes", sa.Boolean(), nullable=False),
        sa.Column("checked", sa.Boolean(), nullable=False),
        sa.Column("proven", sa.Boolean(), nullable=False),
        sa.Column("attention", sa.Text(), nullable=True),
        sa.Column("dialect", sa.Text(), nullable=True),
        sa.Column("capabilities", sa.JSON(), nullable=False),
        sa.Column("listing", sa.Text(), nullable=True),
        sa.Column("tools_read_at", sa.Double(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["people.id"], name=op.f("connectors_owner_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("connectors_pk")),
    )
    op.create_index(op.f("connectors_owner_id_ix"), "connectors", ["owner_id"], unique=False)
    op.create_table(
        "app_connectors",
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["app_id"], ["apps.id"], name=op.f("app_connectors_app_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("app_connectors_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("app_id", "connector_id", name=op.f("app_connectors_pk")),
    )
    op.create_index(op.f("app_connectors_app_id_ix"), "app_connectors", ["app_id"], unique=False)
    op.create_index(
        op.f("app_connectors_connector_id_ix"), "app_connectors", ["connector_id"], unique=False
    )
    op.create_table(
        "connector_icons",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("media_type", sa.Text(), nullable=False),
        sa.Column("image", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("connector_icons_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("connector_icons_pk")),
    )
    op.create_index(
        op.f("connector_icons_connector_id_ix"), "connector_icons", ["connector_id"], unique=False
    )
    op.create_table(
        "grants",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=True),
        sa.Column("person_id", sa.Text(), nullable=True),
        sa.Column("team_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["app_id"], ["apps.id"], name=op.f("grants_app_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("grants_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("grants_person_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["team_id"], ["teams.id"], name=op.f("grants_team_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("connector_id", "subject", name=op.f("grants_pk")),
    )
    op.create_index(op.f("grants_app_id_ix"), "grants", ["app_id"], unique=False)
    op.create_index(op.f("grants_connector_id_ix"), "grants", ["connector_id"], unique=False)
    op.create_index(op.f("grants_person_id_ix"), "grants", ["person_id"], unique=False)
    op.create_index(op.f("grants_team_id_ix"), "grants", ["team_id"], unique=False)
    op.create_table(
        "preferences",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("reads", sa.Text(), nullable=False),
        sa.Column("changes", sa.Text(), nullable=False),
        sa.Column("tools_off", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("preferences_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("preferences_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", "connector_id", name=op.f("preferences_pk")),
    )
    op.create_index(
        op.f("preferences_connector_id_ix"), "preferences", ["connector_id"], unique=False
    )
    op.create_index(op.f("preferences_person_id_ix"), "preferences", ["person_id"], unique=False)
    op.create_table(
        "tool_definitions",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.Column("accepted_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("tool_definitions_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", "hash", name=op.f("tool_definitions_pk")),
    )
    op.create_index(
        op.f("tool_definitions_connector_id_ix"), "tool_definitions", ["connector_id"], unique=False
    )
    op.create_table(
        "tool_holds",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("free", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("tool_holds_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("tool_holds_pk")),
    )
    op.create_index(
        op.f("tool_holds_connector_id_ix"), "tool_holds", ["connector_id"], unique=False
    )
    op.create_table(
        "tool_listings",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("hashes", sa.JSON(), nullable=False),
        sa.Column("in_use", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("tool_listings_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", "digest", name=op.f("tool_listings_pk")),
    )
    op.create_index(
        op.f("tool_listings_connector_id_ix"), "tool_listings", ["connector_id"], unique=False
    )
    op.create_table(
        "tool_presets",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("change", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("tool_presets_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", "name", name=op.f("tool_presets_pk")),
    )
    op.create_index(
        op.f("tool_presets_connector_id_ix"), "tool_presets", ["connector_id"], unique=False
    )
    op.create_table(
        "tools",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("exposed_name", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("locked", sa.Boolean(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("ask_first", sa.Boolean(), nullable=False),
        sa.Column("is_new", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("tools_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", "name", name=op.f("tools_pk")),
    )
    op.create_index(op.f("tools_connector_id_ix"), "tools", ["connector_id"], unique=False)
