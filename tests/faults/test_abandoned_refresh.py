import asyncio
import gc

import pytest
from aiohttp import web

from tests.support import sign_in
from tests.support.provider import Gate, Provider


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_refresh_that_fails_after_its_caller_left_logs_no_traceback(
    node, world, clock, caplog
):
    provider, gate, ben = await Provider().start(), Gate(), await world.person()

    async def fail_late(_):
        await gate()
        return web.Response(status=503)

    try:
        await world.settings(public_url="https://trunkline.example.com")
        await world.connector("desk", provider.url, auth={"kind": "oauth"})
        await sign_in.connect(node, ben, "desk", provider)
        provider.before[provider.token_path] = fail_late
        clock.advance(provider.lifetime)
        call = asyncio.create_task(world.call(ben, "desk__whoami"))
        await gate.wait()
        call.cancel()
        await node.core.pipeline.close(grace=0)
        gate.opened.set()
        while node.core.credentials._refresher._running:
            await asyncio.sleep(0.01)
    finally:
        await provider.stop()
    del call
    gc.collect()
    assert "never retrieved" not in caplog.text
