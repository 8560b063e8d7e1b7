"""Files as Codex, Gemini and Claude Code write them, and the bridge for their stdio entries."""

import json
import shlex

import pytest
import yaml

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.node import NODE_MODULES, node_command, node_server
from tests.support.ports import free_port
from tests.support.provider import Provider
from trunkline.connectors import connectors
from trunkline.connectors.tool_rules import ToolNames
from trunkline.errors import Problem
from trunkline.provisioning import documents, import_formats, importing, stdio_bridge
from trunkline.provisioning.import_formats import Entry, Filler
from trunkline.provisioning.tables import imports

URL = "https://mcp.example.com/mcp"
CODEX = f"""# my settings
model = "a-model"

[mcp_servers.tracker]
url = "{URL}"
bearer_token_env_var = "TRACKER"
http_headers = {{ "X-Tenant" = "north" }}
env_http_headers = {{ "X-Project" = "PROJECT" }}
enabled_tools = ["search"]
tool_timeout_sec = 45

[mcp_servers.wiki]
url = "{URL}"
scopes = ["read"]
enabled = false

[mcp_servers.files]
command = "uvx"
args = ["files", "/my notes", "--api-key", "hunter2", "postgres://ana:hunter2@db/x"]

[mcp_servers.files.env]
FILES_TOKEN = "hunter2"
"""


@pytest.fixture
def database_kind():
    return "sqlite"


def server(entry, **answers):
    return import_formats.read_server("s", Entry(entry), Filler(answers, {}))


def run(core, text):
    text = text if isinstance(text, str) else json.dumps({"mcpServers": text})
    return importing.run(core, importing.Source("pasted", text.encode()))


@pytest.mark.parametrize("name", ["config.toml", "pasted"])
def test_codexs_toml(name):
    found = import_formats.servers_in(documents.parse(name, CODEX.encode()))
    tracker, wiki, files = (server(entry.data, TRACKER="k", PROJECT="p") for _, entry in found)
    sent = {"X-Tenant": "north", "X-Project": "p", "Authorization": "Bearer k"}
    assert (tracker.auth.headers, tracker.timeout, tracker.obstacles) == (sent, 45, [])
    assert tracker.tools == ToolNames(frozenset(["search"]))
    assert (wiki.auth.kind, wiki.auth.scopes, wiki.enabled) == ("oauth", ("read",), False)
    assert files.program.variables == ["FILES_TOKEN"]


def test_broken_toml_names_its_line_and_quotes_nothing():
    with pytest.raises(Problem) as raised:
        documents.parse("config.toml", b"[mcp_servers.a]\nkey = hunter2\n")
    message = raised.value.message
    assert message.startswith("config.toml:2: ") and "TOML" in message
    assert "hunter" not in message and "mcp_servers" not in message


@pytest.mark.parametrize(
    ("written", "bearer"), [("$CODE_TOKEN", "k"), ("pa$SWORD", "pa$SWORD"), ("$2b$1x", "$2b$1x")]
)
def test_geminis_bare_variable_is_asked_for(written, bearer):
    entry = {"httpUrl": URL, "headers": {"Authorization": f"Bearer {written}"}}
    assert server(entry, CODE_TOKEN="k").auth.bearer == bearer
    assert bool(server(entry).obstacles) == (written != bearer)


@pytest.mark.parametrize(
    ("path", "issuer"),
    [
        ("/a/.well-known/openid-configuration", "https://id.example/a"),
        ("/.well-known/oauth-authorization-server/a", "https://id.example/a"),
        ("/metadata.json", None),
    ],
)
def test_claude_codes_metadata_url_becomes_the_issuer_or_is_named(path, issuer):
    read = server({"url": URL, "oauth": {"authServerMetadataUrl": "https://id.example" + path}})
    assert (read.auth.issuer, bool(read.obstacles)) == (issuer, issuer is None)


HANDSHAKE = ("server/discover", "initialize", "notifications/initialized", "tools/list")


@pytest.mark.parametrize(
    ("anonymous", "headers", "kind"),
    [
        (HANDSHAKE, None, "oauth"),
        ((), {"X-Tenant": "north"}, "oauth"),
        ((), {"X-Api-Key": "wrong"}, "shared"),
    ],
)
async def test_a_server_that_signs_people_in_is_set_up_so(core, world, anonymous, headers, kind):
    provider = await Provider().start()
    try:
        provider.anonymous_methods = anonymous
        await world.allow(provider.url)
        await run(core, {"desk": {"url": provider.url, "headers": headers}})
    finally:
        await provider.stop()
    saved = await core.db.read(connectors.get, "desk")
    assert (saved.auth.kind, saved.enabled) == (kind, kind == "oauth")
    assert saved.fixed_headers == (headers or {} if kind == "oauth" else {})


async def test_a_bridge_names_secrets_and_holds_none(core):
    [outcome] = (
        await run(core, "[mcp_servers.files]" + CODEX.split("[mcp_servers.files]")[1])
    ).outcomes
    bridge = outcome.bridge
    assert "hunter2" not in str(bridge)
    service = yaml.safe_load(bridge.compose)["mcp-files"]
    assert list(service["environment"]) == ["FILES_TOKEN", "API_KEY", "ARGUMENT_5"]
    assert "ports" not in service
    line = """uvx files '/my notes' --api-key "${API_KEY}" "${ARGUMENT_5}" """.strip()
    assert line in shlex.split(bridge.command)
    assert line.replace("$", "$$") in service["command"]
    assert "uvx" not in str(await core.db.read(lambda tx: tx.all(imports.select())))


async def test_the_preview_shows_the_bridge(world, open_page):
    page = await open_page(await world.person("ana", admin=True), "/admin/connectors/import")
    entry = {"command": "npx", "args": ["-y", "<b>files</b>"], "env": {"FILES_TOKEN": "x"}}
    await page.get_by_label("Or paste it").fill(json.dumps({"mcpServers": {"files": entry}}))
    await page.get_by_role("button", name="Preview").click()
    assert "<b>files</b>" in await page.locator(".copy pre").first.inner_text()
    await assert_accessible(page)
    await screenshot(page, "import-bridge")


async def test_the_printed_command_serves_a_real_stdio_server(core, world, nodejs):
    script = NODE_MODULES / "@modelcontextprotocol/server-everything/dist/index.js"
    command, *arguments = node_command(script, "stdio")
    program, port = server({"command": command, "args": arguments}).program, free_port()
    [outcome] = (await run(core, {"all": {"command": command, "args": arguments}})).outcomes
    assert outcome.state == "off"
    bridge = stdio_bridge.bridge(program, "all", port)
    npx, _, package, *options = shlex.split(bridge.command)
    installed = json.loads((NODE_MODULES / "supergateway/package.json").read_text())
    assert (npx, package) == ("npx", f"supergateway@{installed['version']}")
    with node_server(NODE_MODULES / "supergateway/dist/index.js", *options, port=port):
        await world.allow(bridge.url)
        await world.edit("all", url=bridge.url, enabled=True)
        ana = await world.person("ana", admin=True)
        answer = await world.call(ana, "all__echo", {"message": "hi"})
        await core.upstream.close()
    assert answer.result["content"][0]["text"] == "Echo: hi"
