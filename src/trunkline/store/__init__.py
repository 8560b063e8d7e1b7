"""The database: transactions, migrations, the revision cache and the job queue."""

from trunkline.store.batching import Appender, Grouped
from trunkline.store.cache import Cache
from trunkline.store.database import Database, Tx
from trunkline.store.schema import (
    Serial,
    Time,
    all_tables,
    as_struct,
    has_words,
    metadata,
    new_id,
    reference,
    sealed,
)

__all__ = [
    "Appender",
    "Cache",
    "Database",
    "Grouped",
    "Serial",
    "Time",
    "Tx",
    "all_tables",
    "as_struct",
    "has_words",
    "metadata",
    "new_id",
    "reference",
    "sealed",
]
