"""The bound on a connector's calls in flight."""

from types import SimpleNamespace

import pytest

from trunkline.calls.call import Cause, Stop
from trunkline.calls.limits import Slots
from trunkline.fairness import Memory, Usage, current_usage


async def test_a_full_connector_times_out_its_queue_and_holds_up_no_other():
    slots = Slots()
    slow, fast = (SimpleNamespace(id=name, name=name, timeout=0.01) for name in ("slow", "fast"))
    held = []
    for person in range(100):
        current_usage.set(Usage(Memory(), str(person)))
        held.append(await slots.take(slow))
    current_usage.set(Usage(Memory(), "late"))
    assert (await slots.take(fast)).waited == 0
    with pytest.raises(Stop) as raised:
        await slots.take(slow)
    assert raised.value.outcome.reason == Cause.TIMEOUT
    held[0].release()
    assert (await slots.take(slow)).waited == 0
