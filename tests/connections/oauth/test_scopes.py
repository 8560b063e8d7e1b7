"""A server's demand for more scope."""

import pytest

from trunkline.calls.call import Failed, NeedsConnection
from trunkline.connections import SignInFailed, connections

BEN = "ben@example.com"


async def test_a_demand_becomes_a_card_for_old_and_new_scopes_while_other_calls_work(connected):
    connected.provider.needs["archive"] = "archive"
    card = await connected.call("archive")
    assert isinstance(card, NeedsConnection)
    assert card.url.endswith(f"connection={connected.connection.id}")
    assert await connected.call() == BEN
    assert connections.needs_more_scopes(
        await connected.connector(), *await connected.connections()
    )

    connected.provider.resource_metadata["scopes_supported"] = []
    again = await connected.connect(connection_id=connected.connection.id)
    assert connected.provider.asked[-1]["scope"] == "read archive"
    assert await connected.call("archive") == BEN
    assert not connections.needs_more_scopes(await connected.connector(), again)


async def test_a_scope_is_asked_for_once(connected):
    connected.provider.needs["archive"] = "archive"
    await connected.call("archive")
    await connected.connect()
    connected.provider.grants[-1].scopes.remove("archive")
    outcome = await connected.call("archive")
    assert (type(outcome), outcome.reason) == (Failed, "needs_scope")
    assert await connected.call() == BEN


async def test_a_demand_while_connecting_is_followed_a_bounded_number_of_times(scene):
    await scene.add()
    start, rounds = {}, 0
    while start is not None:
        rounds += 1
        scene.provider.needs["tools/list"] = f"more-{rounds}"
        with pytest.raises(SignInFailed) as failure:
            await scene.connect(**start)
        again = failure.value.again
        start = again and {"demanded": again.demanded, "round": again.round}
    assert [asked["scope"] for asked in scene.provider.asked] == [
        "read",
        "read more-1",
        "read more-1 more-2",
    ]
