"""Tables for cache revisions, batched inserts, the key check and jobs."""

from sqlalchemy import JSON, BigInteger, Column, Index, Integer, Table, Text

from trunkline.store.schema import Time, metadata, sealed

# The number of the last change to each scope. The row with an empty scope is the counter.
revisions = Table(
    "revisions",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("number", BigInteger, nullable=False, index=True),
)

# A random stamp for each recent revision. A failover or restore can take the counter back, and the
# same number then comes round again, but never with the same stamp.
revision_stamps = Table(
    "revision_stamps",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("stamp", Text, nullable=False),
)

# The last batch that each `Appender` committed to PostgreSQL, so that a retry adds nothing twice.
# On SQLite, the names of the spool files that have been inserted but not yet deleted.
appended_batches = Table(
    "appended_batches",
    metadata,
    Column("appender", Text, primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("at", Time, nullable=False),
)

# The key for fingerprints, sealed. A wrong secret key fails to open it at start.
key_check = Table(
    "key_check",
    metadata,
    Column("id", Text, primary_key=True),
    sealed("proof"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("key", Text, unique=True),
    Column("owner", Text),  # whose share of a node's slots it takes
    Column("payload", JSON, nullable=False),
    sealed("secret", nullable=True),
    # While a job runs, this is the end of its lease: if its node dies, it falls due again.
    Column("due_at", Time, nullable=False),
    Column("attempts", Integer, nullable=False),
    # Random for each claim. `attempts` cannot identify a claim, since a failover can roll it back.
    Column("lease", Text),
    Index(None, "kind", "due_at"),
)
