"""The activity log of calls: writing it, and reading it as filtered pages, counts and CSV."""

from trunkline.activity.counts import Count, by_connector, over_time, start_of
from trunkline.activity.history import (
    ANY_ERROR,
    ERRORS,
    OUTCOMES,
    Filter,
    Record,
    as_csv,
    batches,
    recent,
)
from trunkline.activity.rollup import forget_person, roll_up

__all__ = [
    "ANY_ERROR",
    "ERRORS",
    "OUTCOMES",
    "Count",
    "Filter",
    "Record",
    "as_csv",
    "batches",
    "by_connector",
    "forget_person",
    "over_time",
    "recent",
    "roll_up",
    "start_of",
]
