"""The bars of the chart of calls and errors."""

import math
from bisect import bisect_right
from datetime import datetime, tzinfo
from typing import NamedTuple

from trunkline import activity
from trunkline.clock import DAY, HOUR
from trunkline.store import Tx

MOST_BARS = 120


class Chart(NamedTuple):
    step: int
    bars: dict[int, activity.Count]  # by start, oldest first, with no gaps
    zone: tzinfo

    def local(self, start: int) -> datetime:
        return datetime.fromtimestamp(start, self.zone)

    @property
    def total(self) -> activity.Count:
        return activity.Count(*map(sum, zip(*self.bars.values(), strict=True)))

    @property
    def top(self) -> int:
        """A round, even number that no bar exceeds."""
        highest = max(2, *(count.calls for count in self.bars.values()))
        unit = 2 * 10 ** max(len(str(highest)) - 2, 0)
        return int(math.ceil(highest / unit) * unit)


def read(tx: Tx, wanted: activity.Filter, zone: tzinfo) -> Chart:
    """Days in a zone differ in length, so each bar's start is looked up and not calculated."""
    end = wanted.until or tx.now
    step = HOUR if wanted.since is not None and end - wanted.since < 2 * DAY else DAY
    counts = activity.over_time(tx, wanted, step, zone)
    first = activity.start_of(wanted.since or min([*counts, end - 6 * DAY]), step, zone)
    moments = [*range(first, math.ceil(end), step // 4), max(first, math.ceil(end) - 1)]
    starts = sorted({activity.start_of(moment, step, zone) for moment in moments})
    per_bar = math.ceil(len(starts) / MOST_BARS)
    starts = starts[::per_bar]
    bars = dict.fromkeys(starts, activity.Count())
    for at, count in counts.items():
        bar = starts[bisect_right(starts, at) - 1]
        bars[bar] = bars[bar].plus(*count)
    return Chart(step * per_bar, bars, zone)
