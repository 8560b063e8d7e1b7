"""Telling a server's dialect when its first answers mislead."""

import asyncio

import pytest
from aiohttp import web

from tests.support.mcp_servers import reply, serve_http
from trunkline.backends import UpstreamError, mcp
from trunkline.protocol import MODERN, UNSUPPORTED_VERSION


async def test_a_modern_server_that_was_waking_up_is_still_recognised(upstream, aim, start_peer):
    methods = []

    async def sleepy(request):
        message = await request.json()
        methods.append(message["method"])
        if len(methods) == 1:
            return web.Response(status=503)
        if message["method"] == "server/discover":
            return web.json_response(reply(message, {"supportedVersions": [MODERN]}))
        error = {"code": UNSUPPORTED_VERSION, "message": "", "data": {"supported": [MODERN]}}
        return web.json_response({"id": message["id"], "error": error}, status=400)

    about = await upstream.describe(aim(await start_peer(serve_http(sleepy))))
    assert about.dialect == MODERN
    assert methods == ["server/discover", "initialize", "server/discover"]


async def test_a_silent_stream_does_not_hide_a_refused_handshake(
    upstream, aim, start_peer, monkeypatch
):
    monkeypatch.setattr(mcp, "_PROBE_SECONDS", 0.05)

    async def unknown_revision(request):
        if request.method == "POST":
            return web.json_response(reply(await request.json(), {"protocolVersion": "2023-01-01"}))
        await web.StreamResponse(headers={"Content-Type": "text/event-stream"}).prepare(request)
        return await asyncio.Future()

    with pytest.raises(UpstreamError, match="no revision"):
        await upstream.describe(aim(await start_peer(serve_http(unknown_revision)), timeout=20))


async def test_a_site_that_takes_no_posts_gets_the_hint_about_the_path(upstream, aim, start_peer):
    async def site(request):
        return web.Response(status=200 if request.method == "GET" else 405, text="<html>")

    with pytest.raises(UpstreamError, match="often ends in /mcp"):
        await upstream.describe(aim(await start_peer(serve_http(site))))
