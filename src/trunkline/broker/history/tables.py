"""An hourly summary of the activity log, which stands in for indexes that would slow each call."""

from sqlalchemy import BigInteger, Column, Integer, Table, Text

from trunkline.store import Time, metadata

# Each call is counted four times: under "all", "person:<id>", "connector:<id>" and "tool:<name>".
activity_hours = Table(
    "activity_hours",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("hour", Integer, primary_key=True, index=True),  # since the epoch
    Column("connector_id", Text, primary_key=True),  # empty under the first two
    Column("surface", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("calls", Integer, nullable=False),
    Column("first_id", BigInteger, nullable=False),
    Column("last_id", BigInteger, nullable=False),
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
