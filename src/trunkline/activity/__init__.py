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
from trunkline.activity.usage import any_answered, count_callers, unused_tools, usage_period

__all__ = [
    "ANY_ERROR",
    "DELETED",
    "ERRORS",
    "OUTCOMES",
    "Count",
    "Filter",
    "Record",
    "any_answered",
    "as_csv",
    "batches",
    "by_connector",
    "count_callers",
    "deleted_with_calls",
    "forget_person",
    "over_time",
    "recent",
    "roll_up",
    "start_of",
    "unused_tools",
    "usage_period",
]
