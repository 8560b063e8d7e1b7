"""The database: transactions, migrations, the revision cache, batched writes and the job queue.

A query is a plain function whose first argument is a `Tx`, and `Database.read` or `Database.write`
runs it on a thread. A write that outdates cached data calls `Tx.touch`, and every node's `Cache`
sees that on its next refresh. An effect outside the database is queued with `jobs.enqueue` in the
same transaction, so it happens only if the change commits.
"""

from trunkline.store.batching import Appender, Grouped
from trunkline.store.cache import Cache
from trunkline.store.database import Database, Deferred, Tx
from trunkline.store.schema import (
    Serial,
    Time,
    all_tables,
    as_struct,
    has_words,
    in_chunks,
    metadata,
    new_id,
    reference,
    rows_at_once,
    sealed,
)
from trunkline.store.statements import matching

__all__ = [
    "Appender",
    "Cache",
    "Database",
    "Deferred",
    "Grouped",
    "Serial",
    "Time",
    "Tx",
    "all_tables",
    "as_struct",
    "has_words",
    "in_chunks",
    "matching",
    "metadata",
    "new_id",
    "reference",
    "rows_at_once",
    "sealed",
]
