"""Track whether the database accepts writes, so that a node sends no call that it cannot record.

A failed or stalled write sets `in_doubt`. Only a test write that commits clears it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic

from trunkline.errors import Unavailable

STALL_SECONDS = 4.0
PROBE_SECONDS = 3.0
# How long a successful test write is reused, since anyone can call `/healthz`.
TRUSTED_SECONDS = 1.0
CANNOT_USE = "Trunkline cannot use its database at the moment. Try again shortly."


class Health:
    def __init__(self, test_write: Callable[[], Awaitable[object]]) -> None:
        self.in_doubt = False
        self.stalls_at = inf  # when the activity insert under way will count as stalled
        self._test_write = test_write
        self._probe: asyncio.Task[bool] | None = None
        self._probed_at = -inf

    async def confirm(self) -> None:
        """Raise `Unavailable` unless writes work. Concurrent callers share one test write."""
        now = monotonic()
        if now > self.stalls_at:
            self.in_doubt = True
            raise Unavailable(CANNOT_USE)
        if self._probe is None or (
            self._probe.done() and (self.in_doubt or now > self._probed_at + TRUSTED_SECONDS)
        ):
            self._probe, self._probed_at = asyncio.create_task(self._try_writing()), now
        probe = self._probe
        await asyncio.wait([probe], timeout=max(self._probed_at + PROBE_SECONDS - now, 0))
        if not (probe.done() and probe.result()):
            self.in_doubt = True
            raise Unavailable(CANNOT_USE)

    async def _try_writing(self) -> bool:
        try:
            await self._test_write()
        except Unavailable:
            return False
        self.in_doubt = False
        return True
