"""The time of day, passed in so that tests can move it."""

import time


class Clock:
    def now(self) -> float:
        """Seconds since the epoch, the form in which every time is stored."""
        return time.time()
