"""The activity log of calls: writing it, and reading it as filtered pages, counts and CSV."""

from trunkline.activity.counts import Count, by_connector, over_time, start_of
from trunkline.activity.history import (
    ANY_ERROR,
    DELETED,
    ERRORS,
    OUTCOMES,
    Filter,
    Record,
    as_csv,
    batches,
    deleted_with_calls,
    recent,
)
from trunkline.activity.rollup import forget_person, roll_up

__all__ = [
    "ANY_ERROR",
    "DELETED",
    "ERRORS",
    "OUTCOMES",
    "Count",
    "Filter",
    "Record",
    "as_csv",
    "batches",
    "by_connector",
    "deleted_with_calls",
    "forget_person",
    "over_time",
    "recent",
    "roll_up",
    "start_of",
]
