"""The activity log's table, and its hourly summary.

The summary stands in for further indexes on the log, which would slow each call.
"""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, Table, Text

from trunkline.store import Serial, Time, metadata

# No foreign keys: a row outlives its connector, and a stale id must not fail a batch insert.
activity = Table(
    "activity",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Time, nullable=False, index=True),
    Column("person_id", Text, nullable=False),
    Column("connector_id", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("surface", Text, nullable=False),
    Column("client", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reason", Text),
    Column("duration_ms", Double, nullable=False),
    Column("argument_names", Text, nullable=False),
    Column("rule", Text),  # the name of the rule on arguments that applied
    Column("account", Text),  # the account's name then; null for a sole, unnamed account
    Index(None, "person_id", "id"),
    Index(None, "connector_id", "id"),
)


ALL, PERSON, CONNECTOR, TOOL = "all", "person:", "connector:", "tool:"
# Each call is counted four times: under "all", "person:<id>", "connector:<id>" and "tool:<name>".
activity_hours = Table(
    "activity_hours",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("hour", Integer, primary_key=True, index=True),  # since the epoch
    Column("connector_id", Text, primary_key=True),  # empty for "all" and "person:<id>"
    Column("surface", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("calls", Integer, nullable=False),
    Column("first_id", BigInteger, nullable=False),
    Column("last_id", BigInteger, nullable=False),
    Index(None, "connector_id", "subject", "hour"),  # whether one connector's tool has been used
    sqlite_with_rowid=False,
)

# One row: how far the summary reaches.
activity_rolled = Table(
    "activity_rolled",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("until", Time, nullable=False),
    Column("last_id", BigInteger, nullable=False),
)
