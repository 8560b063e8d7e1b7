"""Every table of the first release."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "activity",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("surface", sa.Text(), nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("duration_ms", sa.Double(), nullable=False),
        sa.Column("argument_names", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("activity_pk")),
    )
    op.create_index(op.f("activity_at_ix"), "activity", ["at"], unique=False)
    op.create_index(
        op.f("activity_connector_id_id_ix"), "activity", ["connector_id", "id"], unique=False
    )
    op.create_index(op.f("activity_person_id_id_ix"), "activity", ["person_id", "id"], unique=False)
    op.create_table(
        "activity_hours",
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("hour", sa.Integer(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("surface", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("calls", sa.Integer(), nullable=False),
        sa.Column("first_id", sa.BigInteger(), nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint(
            "subject", "hour", "connector_id", "surface", "outcome", name=op.f("activity_hours_pk")
        ),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("activity_hours_hour_ix"), "activity_hours", ["hour"], unique=False)
    op.create_table(
        "activity_rolled",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("last_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("activity_rolled_pk")),
    )
    op.create_table(
        "admin_changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("admin_changes_pk")),
    )
    op.create_index(
        op.f("admin_changes_subject_id_ix"), "admin_changes", ["subject", "id"], unique=False
    )
    op.create_table(
        "apps",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("apps_pk")),
    )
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
        "client_registrations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("redirect_uris", sa.JSON(), nullable=False),
        sa.Column("secret_digest", sa.Text(), nullable=True),
        sa.Column("network", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("client_registrations_pk")),
    )
    op.create_index(
        op.f("client_registrations_expires_at_ix"),
        "client_registrations",
        ["expires_at"],
        unique=False,
    )
    op.create_index(
        op.f("client_registrations_network_ix"), "client_registrations", ["network"], unique=False
    )
    op.create_table(
        "imports",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("added", sa.JSON(), nullable=False),
        sa.Column("outcomes", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("imports_pk")),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("jobs_pk")),
        sa.UniqueConstraint("key", name=op.f("jobs_key_uq")),
    )
    op.create_index(op.f("jobs_kind_due_at_ix"), "jobs", ["kind", "due_at"], unique=False)
    op.create_table(
        "key_check",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("proof", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("key_check_pk")),
    )
    op.create_table(
        "nodes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("key_ids", sa.JSON(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("nodes_pk")),
    )
    op.create_table(
        "password_guesses",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("password_guesses_pk")),
    )
    op.create_table(
        "revisions",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("scope", name=op.f("revisions_pk")),
    )
    op.create_index(op.f("revisions_number_ix"), "revisions", ["number"], unique=False)
    op.create_table(
        "settings",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("settings_pk")),
    )
    op.create_table(
        "tool_vectors",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("made_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("model", "key", name=op.f("tool_vectors_pk")),
    )
    op.create_index(op.f("tool_vectors_made_at_ix"), "tool_vectors", ["made_at"], unique=False)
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
        "people",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("email", sa.Text(), nullable=True),
        sa.Column("app_id", sa.Text(), nullable=True),
        sa.Column("external_id", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["app_id"], ["apps.id"], name=op.f("people_app_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("people_pk")),
        sa.UniqueConstraint("app_id", "external_id", name=op.f("people_app_id_external_id_uq")),
        sa.UniqueConstraint("email", name=op.f("people_email_uq")),
    )
    op.create_index(op.f("people_app_id_ix"), "people", ["app_id"], unique=False)
    op.create_table(
        "teams",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=True),
        sa.Column("external_id", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["app_id"], ["apps.id"], name=op.f("teams_app_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("teams_pk")),
        sa.UniqueConstraint("key", name=op.f("teams_key_uq")),
    )
    op.create_index(op.f("teams_app_id_ix"), "teams", ["app_id"], unique=False)
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=True),
        sa.Column("app_id", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["app_id"], ["apps.id"], name=op.f("api_keys_app_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("api_keys_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("api_keys_pk")),
        sa.UniqueConstraint("digest", name=op.f("api_keys_digest_uq")),
    )
    op.create_index(op.f("api_keys_app_id_ix"), "api_keys", ["app_id"], unique=False)
    op.create_index(op.f("api_keys_person_id_ix"), "api_keys", ["person_id"], unique=False)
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
    op.create_table(
        "browser_sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("browser_sessions_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("digest", name=op.f("browser_sessions_pk")),
    )
    op.create_index(
        op.f("browser_sessions_expires_at_ix"), "browser_sessions", ["expires_at"], unique=False
    )
    op.create_index(
        op.f("browser_sessions_person_id_ix"), "browser_sessions", ["person_id"], unique=False
    )
    op.create_table(
        "chat_codes",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("chat_codes_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", "channel", name=op.f("chat_codes_pk")),
        sa.UniqueConstraint("fingerprint", name=op.f("chat_codes_fingerprint_uq")),
    )
    op.create_index(op.f("chat_codes_person_id_ix"), "chat_codes", ["person_id"], unique=False)
    op.create_table(
        "chat_links",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("account", sa.LargeBinary(), nullable=False),
        sa.Column("linked_at", sa.Double(), nullable=False),
        sa.Column("wrote_at", sa.Double(), nullable=False),
        sa.Column("held_because", sa.Text(), nullable=True),
        sa.Column("dropped", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("chat_links_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("chat_links_pk")),
        sa.UniqueConstraint("fingerprint", name=op.f("chat_links_fingerprint_uq")),
        sa.UniqueConstraint("person_id", "channel", name=op.f("chat_links_person_id_channel_uq")),
    )
    op.create_index(op.f("chat_links_person_id_ix"), "chat_links", ["person_id"], unique=False)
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
        "consents",
        sa.Column("code_digest", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("client_id", sa.Text(), nullable=False),
        sa.Column("client_name", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Text(), nullable=True),
        sa.Column("only_connector", sa.Text(), nullable=True),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("list_all", sa.Boolean(), nullable=False),
        sa.Column("redirect_uri", sa.Text(), nullable=False),
        sa.Column("code_challenge", sa.Text(), nullable=False),
        sa.Column("family_digest", sa.Text(), nullable=True),
        sa.Column("refresh_digest", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("consents_person_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"],
            ["teams.id"],
            name=op.f("consents_workspace_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("code_digest", name=op.f("consents_pk")),
        sa.UniqueConstraint("family_digest", name=op.f("consents_family_digest_uq")),
    )
    op.create_index(op.f("consents_expires_at_ix"), "consents", ["expires_at"], unique=False)
    op.create_index(op.f("consents_person_id_ix"), "consents", ["person_id"], unique=False)
    op.create_index(op.f("consents_workspace_id_ix"), "consents", ["workspace_id"], unique=False)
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
        "import_uploads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("source", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("import_uploads_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("import_uploads_pk")),
    )
    op.create_index(
        op.f("import_uploads_person_id_ix"), "import_uploads", ["person_id"], unique=False
    )
    op.create_table(
        "memberships",
        sa.Column("team_id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("viewer", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("memberships_person_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["team_id"], ["teams.id"], name=op.f("memberships_team_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("team_id", "person_id", name=op.f("memberships_pk")),
    )
    op.create_index(op.f("memberships_person_id_ix"), "memberships", ["person_id"], unique=False)
    op.create_index(op.f("memberships_team_id_ix"), "memberships", ["team_id"], unique=False)
    op.create_table(
        "private_marks",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("private_marks_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("person_id", "context", "source", name=op.f("private_marks_pk")),
    )
    op.create_index(
        op.f("private_marks_person_id_ix"), "private_marks", ["person_id"], unique=False
    )
    op.create_table(
        "private_waivers",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("private_waivers_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("person_id", "context", name=op.f("private_waivers_pk")),
    )
    op.create_index(
        op.f("private_waivers_person_id_ix"), "private_waivers", ["person_id"], unique=False
    )
    op.create_table(
        "sign_in_links",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("sign_in_links_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("digest", name=op.f("sign_in_links_pk")),
    )
    op.create_index(
        op.f("sign_in_links_person_id_ix"), "sign_in_links", ["person_id"], unique=False
    )
    op.create_table(
        "sign_ins",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=True),
        sa.Column("used_provider", sa.Boolean(), nullable=True),
        sa.Column("last_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("sign_ins_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("person_id", name=op.f("sign_ins_pk")),
    )
    op.create_index(op.f("sign_ins_person_id_ix"), "sign_ins", ["person_id"], unique=False)
    op.create_table(
        "tasks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("prompt", sa.LargeBinary(), nullable=False),
        sa.Column("schedule", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("on_event", sa.Text(), nullable=True),
        sa.Column("to_chat", sa.Boolean(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("next_run_at", sa.Double(), nullable=True),
        sa.Column("connectors_used", sa.JSON(), nullable=False),
        sa.Column("warned_at", sa.Double(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("tasks_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("tasks_pk")),
    )
    op.create_index(op.f("tasks_on_event_ix"), "tasks", ["on_event"], unique=False)
    op.create_index(op.f("tasks_person_id_ix"), "tasks", ["person_id"], unique=False)
    op.create_table(
        "tokens",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("client_id", sa.Text(), nullable=False),
        sa.Column("client_name", sa.Text(), nullable=False),
        sa.Column("surface", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Text(), nullable=True),
        sa.Column("conversation", sa.Text(), nullable=True),
        sa.Column("only_connector", sa.Text(), nullable=True),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("list_all", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("tokens_person_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["teams.id"], name=op.f("tokens_workspace_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("digest", name=op.f("tokens_pk")),
    )
    op.create_index(op.f("tokens_expires_at_ix"), "tokens", ["expires_at"], unique=False)
    op.create_index(op.f("tokens_person_id_ix"), "tokens", ["person_id"], unique=False)
    op.create_index(op.f("tokens_workspace_id_ix"), "tokens", ["workspace_id"], unique=False)
    op.create_table(
        "access_reviews",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("had", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("access_reviews_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("access_reviews_pk")),
    )
    op.create_index(
        op.f("access_reviews_connector_id_ix"), "access_reviews", ["connector_id"], unique=False
    )
    op.create_table(
        "api_key_tokens",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["digest"], ["tokens.digest"], name=op.f("api_key_tokens_digest_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["key_id"], ["api_keys.id"], name=op.f("api_key_tokens_key_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("digest", name=op.f("api_key_tokens_pk")),
    )
    op.create_index(op.f("api_key_tokens_digest_ix"), "api_key_tokens", ["digest"], unique=False)
    op.create_index(op.f("api_key_tokens_key_id_ix"), "api_key_tokens", ["key_id"], unique=False)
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
    op.create_table(
        "connections",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.Column("scopes", sa.JSON(), nullable=False),
        sa.Column("demanded", sa.JSON(), nullable=False),
        sa.Column("renewing_until", sa.Double(), nullable=True),
        sa.Column("listing", sa.Text(), nullable=True),
        sa.Column("tools_read_at", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("last_used_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("connections_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("connections_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("connections_pk")),
    )
    op.create_index(op.f("connections_account_ix"), "connections", ["account"], unique=False)
    op.create_index(
        op.f("connections_connector_id_ix"), "connections", ["connector_id"], unique=False
    )
    op.create_index(op.f("connections_person_id_ix"), "connections", ["person_id"], unique=False)
    op.create_index(
        op.f("connections_tools_read_at_ix"), "connections", ["tools_read_at"], unique=False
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
    op.create_table(
        "events",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("inbox_id", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=True),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("events_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("events_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("events_pk")),
    )
    op.create_index(op.f("events_connector_id_ix"), "events", ["connector_id"], unique=False)
    op.create_index(
        op.f("events_inbox_id_received_at_ix"), "events", ["inbox_id", "received_at"], unique=False
    )
    op.create_index(op.f("events_person_id_ix"), "events", ["person_id"], unique=False)
    op.create_index(op.f("events_received_at_ix"), "events", ["received_at"], unique=False)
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
        "imported_connectors",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("import_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("imported_connectors_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["import_id"],
            ["imports.id"],
            name=op.f("imported_connectors_import_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("imported_connectors_pk")),
    )
    op.create_index(
        op.f("imported_connectors_connector_id_ix"),
        "imported_connectors",
        ["connector_id"],
        unique=False,
    )
    op.create_index(
        op.f("imported_connectors_import_id_ix"), "imported_connectors", ["import_id"], unique=False
    )
    op.create_table(
        "oauth_clients",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("oauth_clients_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("oauth_clients_pk")),
    )
    op.create_index(
        op.f("oauth_clients_connector_id_ix"), "oauth_clients", ["connector_id"], unique=False
    )
    op.create_table(
        "oauth_sign_ins",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("browser_id", sa.Text(), nullable=True),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("oauth_sign_ins_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("oauth_sign_ins_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("oauth_sign_ins_pk")),
    )
    op.create_index(
        op.f("oauth_sign_ins_connector_id_ix"), "oauth_sign_ins", ["connector_id"], unique=False
    )
    op.create_index(
        op.f("oauth_sign_ins_expires_at_ix"), "oauth_sign_ins", ["expires_at"], unique=False
    )
    op.create_index(
        op.f("oauth_sign_ins_person_id_ix"), "oauth_sign_ins", ["person_id"], unique=False
    )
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
        "resource_links",
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=True),
        sa.Column("given_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("resource_links_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("resource_links_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("person_id", "fingerprint", name=op.f("resource_links_pk")),
    )
    op.create_index(
        op.f("resource_links_connector_id_ix"), "resource_links", ["connector_id"], unique=False
    )
    op.create_index(
        op.f("resource_links_given_at_ix"), "resource_links", ["given_at"], unique=False
    )
    op.create_index(
        op.f("resource_links_person_id_ix"), "resource_links", ["person_id"], unique=False
    )
    op.create_table(
        "task_runs",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("merged", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("result", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["task_id"], ["tasks.id"], name=op.f("task_runs_task_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("task_runs_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("task_runs_task_id_ix"), "task_runs", ["task_id"], unique=False)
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
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=True),
        sa.Column("person_id", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("topics", sa.JSON(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("target", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("webhooks_person_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["task_id"], ["tasks.id"], name=op.f("webhooks_task_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("webhooks_pk")),
    )
    op.create_index(op.f("webhooks_person_id_ix"), "webhooks", ["person_id"], unique=False)
    op.create_index(op.f("webhooks_task_id_ix"), "webhooks", ["task_id"], unique=False)
    op.create_table(
        "approvals",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("client_id", sa.Text(), nullable=False),
        sa.Column("client_name", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("connection_id", sa.Text(), nullable=True),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connection_id"],
            ["connections.id"],
            name=op.f("approvals_connection_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("approvals_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("approvals_person_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("approvals_pk")),
    )
    op.create_index(
        op.f("approvals_connection_id_ix"), "approvals", ["connection_id"], unique=False
    )
    op.create_index(op.f("approvals_connector_id_ix"), "approvals", ["connector_id"], unique=False)
    op.create_index(op.f("approvals_expires_at_ix"), "approvals", ["expires_at"], unique=False)
    op.create_index(op.f("approvals_fingerprint_ix"), "approvals", ["fingerprint"], unique=False)
    op.create_index(op.f("approvals_person_id_ix"), "approvals", ["person_id"], unique=False)
    op.create_table(
        "event_inboxes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("connection_id", sa.Text(), nullable=True),
        sa.Column("person_id", sa.Text(), nullable=True),
        sa.Column("signature", sa.LargeBinary(), nullable=True),
        sa.Column("per_minute", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connection_id"],
            ["connections.id"],
            name=op.f("event_inboxes_connection_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("event_inboxes_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("event_inboxes_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("event_inboxes_pk")),
        sa.UniqueConstraint("digest", name=op.f("event_inboxes_digest_uq")),
    )
    op.create_index(
        op.f("event_inboxes_connection_id_ix"), "event_inboxes", ["connection_id"], unique=False
    )
    op.create_index(
        op.f("event_inboxes_connector_id_ix"), "event_inboxes", ["connector_id"], unique=False
    )
    op.create_index(
        op.f("event_inboxes_person_id_ix"), "event_inboxes", ["person_id"], unique=False
    )
    op.create_table(
        "task_events",
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("run", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.ForeignKeyConstraint(
            ["event_id"], ["events.id"], name=op.f("task_events_event_id_fk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["task_id"], ["tasks.id"], name=op.f("task_events_task_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("task_id", "event_id", name=op.f("task_events_pk")),
    )
    op.create_index(op.f("task_events_event_id_ix"), "task_events", ["event_id"], unique=False)
    op.create_index(op.f("task_events_task_id_ix"), "task_events", ["task_id"], unique=False)
    op.create_index(
        op.f("task_events_task_id_run_received_at_ix"),
        "task_events",
        ["task_id", "run", "received_at"],
        unique=False,
    )
    op.create_table(
        "webhook_deliveries",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("status", sa.Integer(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("retry_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["webhook_id"],
            ["webhooks.id"],
            name=op.f("webhook_deliveries_webhook_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("webhook_deliveries_pk")),
        sa.UniqueConstraint(
            "webhook_id", "message_id", name=op.f("webhook_deliveries_webhook_id_message_id_uq")
        ),
    )
    op.create_index(
        op.f("webhook_deliveries_created_at_ix"), "webhook_deliveries", ["created_at"], unique=False
    )
    op.create_index(
        op.f("webhook_deliveries_webhook_id_created_at_ix"),
        "webhook_deliveries",
        ["webhook_id", "created_at"],
        unique=False,
    )
    op.create_index(
        op.f("webhook_deliveries_webhook_id_ix"), "webhook_deliveries", ["webhook_id"], unique=False
    )
