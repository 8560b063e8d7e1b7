"""The current time, behind an object that tests can replace, and common durations in seconds."""

import time
from datetime import UTC, datetime

MINUTE, HOUR, DAY = 60, 3600, 86_400


class Clock:
    def now(self) -> float:
        """Return seconds since the epoch, the form in which every time is stored."""
        return time.time()


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
