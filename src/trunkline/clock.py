"""The current time, behind an object that tests can replace, and common durations in seconds."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

MINUTE, HOUR, DAY = 60, 3600, 86_400


class Clock:
    # Seconds since the epoch, the form in which every time is stored.
    now: Callable[[], float] = staticmethod(time.time)


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
