"""Real servers give the same results through Trunkline as they do directly."""

import shutil
from contextlib import asynccontextmanager

import pytest

from interop.programs import INSTALLED, SDK1, SDK2, listening, run, running
from tests.support.mcp_clients import sdk_client
from tests.support.ports import free_port


@asynccontextmanager
async def compared(trunkline, home, port, *command, **variables):
    """Starts a server, and yields a function that makes a call both ways and compares them."""
    url = f"http://localhost:{port}/mcp"
    async with running(home, *command, **variables) as process:
        await listening(process, port)
        await trunkline.connector("real", url)
        async with (
            sdk_client(url, "dummy", "legacy") as direct,
            sdk_client(trunkline.url + "/real", trunkline.bearer) as through,
        ):
            theirs = {tool.name: tool.input_schema for tool in (await direct.list_tools()).tools}

            async def same(name, **arguments):
                ours = {tool.name: tool.input_schema for tool in (await through.list_tools()).tools}
                assert ours[name] == theirs[name]
                first, second = [await c.call_tool(name, arguments) for c in (direct, through)]
                assert not first.is_error and not second.is_error, (first, second)
                assert _comparable(second.content[:-1]) == _comparable(first.content)
                assert second.structured_content == first.structured_content

            same.direct, same.through = direct, through
            yield same


def _comparable(blocks):
    return [block.model_dump() for block in blocks]


def bridged(trunkline, home, command):
    port = free_port()
    options = ["--outputTransport", "streamableHttp", "--stateful", "--port", port]
    return compared(trunkline, home, port, "supergateway", "--stdio", command, *options)


async def test_filesystem(trunkline, tmp_path):
    (note := tmp_path / "note.txt").write_text("Grüße\n")
    async with bridged(trunkline, tmp_path, f"mcp-server-filesystem {tmp_path}") as same:
        await same("read_text_file", path=str(note))
        await same("read_multiple_files", paths=[str(note)])


async def test_git(trunkline, tmp_path):
    await run(tmp_path, "git", "init", "--quiet", "repo")
    async with bridged(trunkline, tmp_path, f"{SDK1}/mcp-server-git") as same:
        await trunkline.tool("real", "git_status", enabled=True)
        await same("git_status", repo_path=str(tmp_path / "repo"))


async def test_grafana(trunkline, tmp_path):
    port = free_port()
    command = [SDK2 / "mcp-grafana", "-t", "streamable-http", "--address", f"localhost:{port}"]
    nowhere = f"http://127.0.0.1:{free_port()}"
    async with compared(trunkline, tmp_path, port, *command, GRAFANA_URL=nowhere) as same:
        await trunkline.trust(trunkline.member, "real", "generate_deeplink")
        await same("generate_deeplink", resourceType="dashboard", dashboardUid="abc")


async def test_playwright(trunkline, tmp_path):
    port = free_port()
    browser = ["--executable-path", shutil.which("chromium"), "--headless", "--no-sandbox"]
    command = ["playwright-mcp", "--port", port, "--isolated", *browser]
    async with compared(trunkline, tmp_path, port, *command) as same:
        await same("browser_snapshot")
        shots = [await c.call_tool("browser_take_screenshot") for c in (same.direct, same.through)]
        direct, through = ([b.data for b in s.content if b.type == "image"] for s in shots)
        assert direct and direct == through  # with `scale` left out: it is required, with a default


@pytest.mark.parametrize("path", ["", "/real"])
async def test_an_app(trunkline, tmp_path, path):
    port = free_port()
    script = INSTALLED / "node_modules/@modelcontextprotocol/server-basic-vanillajs/dist/index.js"

    async def page(client):
        [tool] = [t for t in (await client.list_tools()).tools if t.name.endswith("get-time")]
        [part] = (await client.read_resource(tool.meta["ui"]["resourceUri"])).contents
        assert "time" in (await client.call_tool("get-time")).structured_content
        return part.text, part.mime_type, part.meta

    async with (
        compared(trunkline, tmp_path, port, "node", script, PORT=port) as same,
        sdk_client(trunkline.url + path, trunkline.bearer) as through,
    ):
        await trunkline.trust(trunkline.member, "real", "get-time")
        direct = await page(same.direct)
        assert len(direct[0]) > 200_000 and await page(through) == direct
