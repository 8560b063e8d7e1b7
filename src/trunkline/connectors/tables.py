"""Connectors, who may use them, and what is known of their tools."""

from sqlalchemy import JSON, Boolean, Column, Double, LargeBinary, Table, Text, false

from trunkline.store import Time, metadata, reference, sealed

connectors = Table(
    "connectors",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("description", Text, nullable=False),
    sealed("url"),  # some providers put the key in the address
    Column("catalog_id", Text),
    reference("owner_id", "people.id", nullable=True),
    Column("auth", JSON, nullable=False),
    sealed("secret", nullable=True),
    sealed("openapi", nullable=True),
    Column("enabled", Boolean, nullable=False),
    Column("open_web", Boolean, nullable=False),
    Column("surfaces", JSON, nullable=False),
    Column("timeout", Double, nullable=False),
    Column("accept_changes", Boolean, nullable=False),
    Column("allow_changes", Boolean, nullable=False),
    Column("send_identity", Boolean, nullable=False, server_default=false()),
    Column("checked", Boolean, nullable=False),
    Column("proven", Boolean, nullable=False),
    Column("attention", Text),
    Column("dialect", Text),
    Column("capabilities", JSON, nullable=False),
    Column("listing", Text),
    Column("tools_read_at", Time),
    Column("created_at", Time, nullable=False),
)

argument_rules = Table(
    "argument_rules",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("rules", JSON, nullable=False),  # a list of `policy.rules.Rule`
)

icons = Table(
    "connector_icons",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("media_type", Text, nullable=False),
    Column("image", LargeBinary, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("subject", Text, primary_key=True),  # a person's id, a team's, or `everyone_of(...)`
    reference("app_id", "apps.id", nullable=True),
    reference("person_id", "people.id", nullable=True),
    reference("team_id", "teams.id", nullable=True),
)

# The connectors that an admin lets each app grant to its people.
app_connectors = Table(
    "app_connectors",
    metadata,
    reference("app_id", "apps.id", primary_key=True),
    reference("connector_id", "connectors.id", primary_key=True),
)

preferences = Table(
    "preferences",
    metadata,
    reference("person_id", "people.id", primary_key=True),
    reference("connector_id", "connectors.id", primary_key=True),
    Column("enabled", Boolean, nullable=False),
    Column("reads", Text, nullable=False),
    Column("changes", Text, nullable=False),
    Column("tools_off", JSON, nullable=False),
)

# When each connector id was last deleted, so that older calls in the activity log are not
# attributed to a new connector with the same id.
deleted_connectors = Table(
    "deleted_connectors",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("deleted_at", Time, nullable=False),
)

tools = Table(
    "tools",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("name", Text, primary_key=True),
    Column("exposed_name", Text, nullable=False),
    Column("label", Text, nullable=False),  # the class that the server last gave it
    Column("kind", Text, nullable=False),  # the class that policy uses
    Column("locked", Boolean, nullable=False),
    Column("enabled", Boolean, nullable=False),
    Column("ask_first", Boolean, nullable=False),
    Column("ask_every_time", Boolean, nullable=False, server_default=false()),
    Column("is_new", Boolean, nullable=False),
    # Whether an admin turned the tool off. False if it is off only because of `tool_holds`.
    Column("turned_off", Boolean, nullable=False, server_default=false()),
)

# Restrictions carried over from a connector's previous server. Each is kept until the current
# server lists its tool.
tool_restrictions = Table(
    "tool_restrictions",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("name", Text, primary_key=True),
    Column("off", Boolean, nullable=False),
    Column("ask_first", Boolean, nullable=False),
    Column("ask_every_time", Boolean, nullable=False, server_default=false()),
    Column("kind", Text, nullable=False),
)

# Choices made for a tool before any account has listed it.
tool_presets = Table(
    "tool_presets",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("name", Text, primary_key=True),
    Column("change", JSON, nullable=False),
)

# While an imported connector awaits Review access, every tool that is not `free` stays off.
tool_holds = Table(
    "tool_holds",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("free", JSON, nullable=False),
)

definitions = Table(
    "tool_definitions",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("hash", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("body", JSON, nullable=False),
    Column("accepted_at", Time),
)

# The definitions that an account has returned. Accounts with the same list share a row.
listings = Table(
    "tool_listings",
    metadata,
    reference("connector_id", "connectors.id", primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("hashes", JSON, nullable=False),
    Column("in_use", Boolean, nullable=False),
)
