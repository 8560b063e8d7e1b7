import asyncio
import threading

from tests.support.mcp_servers import until
from trunkline.calls import Answer, inbox, pipeline

NOTE = {"text": "hello"}


async def test_a_change_cancelled_before_it_is_sent_keeps_its_approval(world, desk, monkeypatch):
    ben = await world.person()
    await world.tool("desk", "write", enabled=True)
    asked = await world.call(ben, "desk__write", NOTE)
    await world.db.write(inbox.approve, asked.id, ben.id)
    entered, may_go_on, recorded = threading.Event(), threading.Event(), []

    pass_gate = pipeline._use

    def clear_slowly(*arguments):
        entered.set()
        may_go_on.wait(30)
        return pass_gate(*arguments)

    monkeypatch.setattr(pipeline, "_use", clear_slowly)
    world.core.pipeline.observers.append(lambda entry, _: recorded.append(entry))
    calling = asyncio.create_task(world.call(ben, "desk__write", NOTE))
    await until(entered.is_set)
    calling.cancel()
    for _ in range(10):
        await asyncio.sleep(0)
    may_go_on.set()
    await until(lambda: recorded and not world.core.pipeline._in_flight)
    await world.db.write(lambda tx: None)

    assert [row.reason for row in (await world.activity())[1:]] == ["cancelled"]
    assert isinstance(await world.call(ben, "desk__write", NOTE), Answer)
    assert desk.called("write") == [NOTE]
