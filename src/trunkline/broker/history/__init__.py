"""Reading the activity log: filtered pages, counts over time, and CSV."""

from trunkline.broker.history.counts import Count, by_connector, over_time, start_of
from trunkline.broker.history.export import as_csv
from trunkline.broker.history.filters import ANY_ERROR, ERRORS, OUTCOMES, Filter
from trunkline.broker.history.records import Record, batches, recent
from trunkline.broker.history.rollup import forget_person, roll_up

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
