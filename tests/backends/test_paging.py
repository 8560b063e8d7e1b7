"""Lists that come in pages."""

import asyncio

import pytest
from aiohttp import web
from msgspec.structs import replace

from trunkline.backends import UpstreamError, mcp


async def test_pages_are_joined(upstream, scripted):
    async def pages(request, message):
        page = int(message["params"].get("cursor", 0))
        return {"tools": [{"name": page}], "nextCursor": str(page + 1) if page < 2 else None}

    _, target = await scripted(pages)
    assert await upstream.list(target, "tools") == [{"name": n} for n in range(3)]


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (lambda n: {"tools": [], "nextCursor": str(n)}, "too_large"),
        (lambda n: {"tools": [{}] * 11}, "too_large"),
        (lambda n: {"tools": [{"name": "x" * 2**24}], "nextCursor": str(n)}, "too_large"),
        (lambda n: {"tools": ["name"]}, "bad_answer"),
        (lambda n: {}, "bad_answer"),
    ],
)
async def test_a_list_without_end_or_sense_is_refused(upstream, scripted, monkeypatch, page, cause):
    monkeypatch.setattr(mcp, "MAX_LISTED", 10)

    async def pages(request, message):
        return page(message["id"])

    _, target = await scripted(pages)
    with pytest.raises(UpstreamError) as raised:
        await upstream.list(target, "tools")
    assert raised.value.cause == cause


def page(name, cursor=None):
    return {"tools": [{"name": name}] if name else [], "nextCursor": cursor}


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        pytest.param([page("a", ""), page("b")], "ab", id="an empty cursor leads on"),
        pytest.param([page("a", "x"), page("b", "x"), page("c")], "abc", id="so does the same one"),
        pytest.param([page("a", "x"), page("b", ""), page("a", "y")], "ab", id="it starts over"),
        pytest.param([page("a", "x"), page("b", "x"), page("b", "x")], "ab", id="the last repeats"),
        pytest.param([page("a", "x"), page("a", "x")], "a", id="it ignores its cursor"),
        pytest.param([page(None, ""), page(None, "")], "", id="it starts over with nothing"),
        pytest.param([page("a", ""), None], "a", id="it refuses its own empty cursor"),
    ],
)
async def test_a_cursor_is_opaque_and_no_item_is_lost_or_doubled(upstream, scripted, pages, names):
    async def next_page(request, message):
        refusal = {"id": message["id"], "error": {"code": -32602, "message": "Invalid cursor"}}
        return pages[len(server.calls) - 1] or web.json_response(refusal)

    server, target = await scripted(next_page)
    assert await upstream.list(target, "tools") == [{"name": n} for n in names]
    sent = [call["params"].get("cursor") for call in server.calls]
    assert sent == [None, *(each["nextCursor"] for each in pages[:-1])]


async def test_a_list_that_stalls_names_the_whole_time_limit(upstream, scripted):
    async def stall(request, message):
        return await asyncio.Future() if message["params"] else page("a", "x")

    _, target = await scripted(stall)
    with pytest.raises(UpstreamError, match=r"within 1 second\."):
        await upstream.list(replace(target, timeout=1), "tools")
