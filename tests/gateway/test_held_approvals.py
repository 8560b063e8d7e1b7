from trunkline.calls import inbox, pending
from trunkline.calls.inbox import State


async def test_an_approval_lasts_while_its_call_waits_on_a_question(
    world, ben, start_library, clock
):
    await start_library(legacy=True, on=["reserve"])
    asked = await world.call(ben, "library__reserve")
    await world.db.write(inbox.approve, asked.id, ben.id)
    clock.advance(290)
    question = await world.call(ben, "library__reserve")
    clock.advance(290)
    await world.db.write(pending.sweep)
    assert await world.db.read(inbox.state, asked.id, ben.id) is State.RUNNING

    answer = {"action": "accept", "content": {"name": "Ben"}}
    await world.db.write(inbox.answer, question.id, ben.id, {"question": answer})
    await world.core.pipeline.resume(world.caller(ben), question.id)
    assert await world.db.read(inbox.state, asked.id, ben.id) is State.DONE
