"""A list of offers is remembered, and still follows every change at once."""

from trunkline.calls import visible_tools
from trunkline.connectors import connectors


async def test_offers_follow_the_person_the_tool_and_the_connector(world, desk):
    async def offered(person):
        menu = await visible_tools.tool_list(await world.core.pipeline.open(world.caller(person)))
        return {offer.tool.rules.name: offer.connector.name for offer in menu.direct}

    ana, ben = await world.person("ana"), await world.person("ben")
    assert "echo" in await offered(ben)

    await world.prefer(ben, "desk", tools={"echo": False})
    assert "echo" not in await offered(ben)
    assert "echo" in await offered(ana)

    await world.db.write(connectors.update, "desk", name="Front desk")
    assert (await offered(ana))["echo"] == "Front desk"

    await world.tool("desk", "echo", enabled=False)
    assert "echo" not in await offered(ana)
