"""Against the official Python SDK's server and the TypeScript reference server."""

import asyncio
from typing import Annotated

import pytest
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field

from tests.support.mcp_servers import serve_mcp
from tests.support.node import server_everything
from tests.support.ports import free_port
from trunkline.backends import HTTP_SSE, RequestOptions, ServerRefused, ToolCall
from trunkline.protocol import METHOD_NOT_FOUND, MODERN

MODES = {
    "modern-json": (MODERN, {"json_response": True}),
    "modern-stream": (MODERN, {}),
    "legacy-json": ("2025-11-25", {"legacy": True, "json_response": True}),
    "legacy-stream": ("2025-11-25", {"legacy": True}),
    "legacy-stateless": ("2025-11-25", {"legacy": True, "stateless_http": True}),
    "http-sse": (HTTP_SSE, {"http_sse": True}),
}


class Colour(BaseModel):
    colour: str


def notes_server():
    server = MCPServer("notes", title="Notes", instructions="Keep notes.", log_level="CRITICAL")
    server.started, server.cancelled = asyncio.Event(), asyncio.Event()

    @server.tool()
    def echo(text: str) -> str:
        return text

    @server.tool()
    def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool()
    async def count(ctx: Context) -> str:
        for step in (1, 2):
            await ctx.report_progress(step, 2)
        return "counted"

    @server.tool()
    async def hang() -> str:
        server.started.set()
        try:
            await asyncio.Future()
        finally:
            server.cancelled.set()

    @server.tool()
    async def ask(ctx: Context) -> str:
        answer = await ctx.elicit("Which colour?", Colour)
        return answer.data.colour if answer.action == "accept" else answer.action

    return server


async def call(upstream, target, name, arguments=None, **options):
    tool = ToolCall({"name": name}, arguments or {})
    result = await upstream.call(target, tool, RequestOptions(repeatable=False, **options))
    return result["content"][0]["text"]


@pytest.fixture
def notes(start_peer, aim):
    async def notes(mode):
        server = notes_server()
        return server, aim(await start_peer(serve_mcp(server, **MODES[mode][1])))

    return notes


@pytest.mark.parametrize("mode", MODES)
async def test_an_sdk_server_is_described_listed_and_called(upstream, notes, mode):
    _, target = await notes(mode)
    about = await upstream.describe(target)
    assert (about.dialect, about.name, about.title) == (MODES[mode][0], "notes", "Notes")
    assert about.instructions == "Keep notes."
    assert "tools" in about.capabilities
    tools = await upstream.list(target, "tools")
    assert [tool["name"] for tool in tools] == ["echo", "locate", "count", "hang", "ask"]
    texts = [f"é\u2028{number}\r\n" * 20**number for number in range(5)]
    calls = (call(upstream, target, "echo", {"text": text}) for text in texts)
    assert await asyncio.gather(*calls) == texts
    with pytest.raises(ServerRefused) as refused:
        await upstream.request(target, "no/such", {}, RequestOptions(repeatable=True))
    assert (refused.value.code, refused.value.may_have_run) == (METHOD_NOT_FOUND, False)


async def test_marked_arguments_travel_in_headers_that_the_sdk_accepts(upstream, notes):
    _, target = await notes("modern-json")
    definition, cache = (await upstream.list(target, "tools"))[1], {}
    for region in ("Bern", " Zürich\n"):
        arguments = {"region": region}
        tool = ToolCall(definition, arguments, cache)
        result = await upstream.call(target, tool, RequestOptions(repeatable=False))
        assert result["content"][0]["text"] == region
    with pytest.raises(ServerRefused):
        await call(upstream, target, "locate", arguments)


@pytest.mark.parametrize("mode", ["modern-stream", "legacy-stream", "http-sse"])
async def test_progress_is_heard_and_cancellation_reaches_the_tool(upstream, notes, mode):
    server, target = await notes(mode)
    steps = []
    assert await call(upstream, target, "count", on_progress=steps.append) == "counted"
    assert [step["progress"] for step in steps] == [1, 2]
    hanging = asyncio.create_task(call(upstream, target, "hang"))
    await server.started.wait()
    hanging.cancel()
    await server.cancelled.wait()
    assert await call(upstream, target, "echo", {"text": "after"}) == "after"


@pytest.mark.parametrize("mode", ["legacy-stream", "http-sse"])
async def test_a_question_in_mid_stream_is_answered_or_cancelled(upstream, notes, mode):
    _, target = await notes(mode)

    async def answer(params):
        assert params["message"] == "Which colour?"
        return {"action": "accept", "content": {"colour": "teal"}}

    async def fail(params):
        raise RuntimeError

    assert await call(upstream, target, "ask", on_elicitation=answer) == "teal"
    assert await call(upstream, target, "ask", on_elicitation=fail) == "cancel"
    assert await call(upstream, target, "ask") == "cancel"


async def test_a_server_that_restarts_in_any_dialect_is_followed(upstream, aim):
    port = free_port()
    target = aim(f"http://127.0.0.1:{port}/mcp", dialect=HTTP_SSE)
    for legacy in (False, True, True, False):
        async with serve_mcp(notes_server(), port=port, legacy=legacy):
            assert await call(upstream, target, "echo", {"text": "up"}) == "up"


@pytest.mark.parametrize(
    ("peer", "dialect"), [("everything_url", "2025-11-25"), ("everything_sse_url", HTTP_SSE)]
)
async def test_the_reference_server_works_on_both_transports(upstream, aim, request, peer, dialect):
    target = aim(request.getfixturevalue(peer))
    assert (await upstream.describe(target)).dialect == dialect
    assert await call(upstream, target, "echo", {"message": "hi"}) == "Echo: hi"
    assert "PATH" not in await call(upstream, target, "get-env")
    prompts = await upstream.list(target, "prompts")
    assert "simple-prompt" in [prompt["name"] for prompt in prompts]

    steps, questions = [], []
    work = {"duration": 0.02, "steps": 2}
    await call(upstream, target, "trigger-long-running-operation", work, on_progress=steps.append)
    assert [step["progress"] for step in steps] == [1, 2]

    async def decline(params):
        questions.append(params)
        return {"action": "decline"}

    text = await call(upstream, target, "trigger-elicitation-request", on_elicitation=decline)
    assert "declined" in text
    assert "requestedSchema" in questions[0]


@pytest.mark.parametrize("peer", ["everything_url", "everything_sse_url"])
async def test_a_tool_that_runs_only_as_a_task_gives_its_result(upstream, aim, request, peer):
    target = aim(request.getfixturevalue(peer))
    listed = await upstream.list(target, "tools")
    [tool] = [t for t in listed if t.get("execution", {}).get("taskSupport") == "required"]
    asked = ToolCall(tool, {"topic": "otters"})
    result = await upstream.call(target, asked, RequestOptions(repeatable=False))
    assert not result.get("isError")
    assert "otters" in result["content"][0]["text"]


@pytest.mark.parametrize("transport", ["streamableHttp", "sse"])
@pytest.mark.usefixtures("nodejs")
async def test_a_change_goes_through_after_the_reference_server_restarts(upstream, aim, transport):
    port = free_port()
    for _ in range(2):
        with server_everything(transport, port) as url:
            await asyncio.sleep(0.01)  # Starting blocked the loop, which has hang-ups to notice.
            assert await call(upstream, aim(url), "echo", {"message": "hi"}) == "Echo: hi"
