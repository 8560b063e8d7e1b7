"""The four coding agents, each driven by a model that makes the calls that a check asks for."""

import asyncio
import json

from aiohttp import web

from interop.programs import run
from tests.support.model_apis import DIALECTS, Call


class Model:
    """Answers with `calls`, one at a time. `results` gets what the agent then shows the model."""

    def __init__(self, api):
        self.dialect, self.calls, self.results = DIALECTS[api], asyncio.Queue(), asyncio.Queue()
        self.tools, self.has_tools, self.has_called = {}, asyncio.Event(), False

    async def call(self, name, arguments):
        await self.calls.put((name, arguments))
        return await self.results.get()

    async def __call__(self, request):
        body, dialect = json.loads(await request.read() or "{}"), self.dialect()
        if not request.path.endswith(dialect.endpoint):
            return web.Response(status=404)
        wanted = None
        if tools := dict(_tools(body.get("tools", []))):  # without any, it only wants a title
            self.tools = tools
            self.has_tools.set()
            if self.has_called:
                await self.results.put(json.dumps(list(_results(body))[-1]))
            wanted, self.has_called = await self.calls.get(), True
        events = dialect.start()
        if wanted:
            name = next(name for name in tools if name.endswith(wanted[0]))
            events += dialect.call(Call(name, json.dumps(wanted[1])))
            if added := events[-1].get("item"):  # Codex acts only on a finished item
                added |= {"namespace": tools[name]} if tools[name] else {}
                events.append(events[-1] | {"type": "response.output_item.done"})
        else:
            events += dialect.text("Done.")
        stream = "".join(map(_event, events + dialect.end()))
        return web.Response(text=stream, content_type="text/event-stream")


def _event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _tools(declared, namespace=None):
    for each in declared:
        if inner := each.get("tools") or each.get("functionDeclarations"):
            yield from _tools(inner, each.get("name"))
        elif name := each.get("function", each).get("name"):
            yield name, namespace


def _results(value):
    if isinstance(value, dict):
        kind = value.get("type") or value.get("role")
        if kind in ("function_call_output", "tool_result", "tool") or "functionResponse" in value:
            yield value
            return
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _results(inner)


def _write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


def codex_config(home, model, url, *more):
    lines = [
        *('model = "scripted"', 'model_provider = "s"', 'mcp_oauth_credentials_store = "file"'),
        *("[model_providers.s]", 'name = "s"', f'base_url = "{model}/v1"', 'env_key = "DUMMY"'),
        *('wire_api = "responses"', "[mcp_servers.trunkline]", f'url = "{url}"', "required = true"),
        *("startup_timeout_sec = 120", *more),
    ]
    _write(home / ".codex/config.toml", "\n".join(lines))


async def codex(home, model, url, token):
    # Only these two are let through, so reading is shown to need no such setting.
    unasked = [f'tools.{name}.approval_mode = "approve"' for name in ("call_tool", "resume_call")]
    codex_config(home, model, url, *unasked, 'bearer_token_env_var = "TL"' if token else "")
    await run(home, "codex", "exec", "--skip-git-repo-check", "go", DUMMY="x", TL=token or "")


def _headers(token):
    return {"headers": {"Authorization": f"Bearer {token}"}} if token else {}


CLAUDE_CODE = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
    "ENABLE_TOOL_SEARCH": "false",
    "MCP_CONNECTION_NONBLOCKING": 0,
}


def claude_code_config(home, url, token=None):
    server = {"type": "http", "url": url, **_headers(token)}
    _write(home / ".claude.json", {"mcpServers": {"trunkline": server}})


async def claude_code(home, model, url, token):
    claude_code_config(home, url, token)
    command = ["claude", "-p", "go", "--allowedTools", "mcp__trunkline"]
    await run(home, *command, ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL=model, **CLAUDE_CODE)


GEMINI = {"GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}


def gemini_config(home, url, token=None):
    server = {"httpUrl": url, "trust": True, **_headers(token)}
    auth = {"auth": {"selectedType": "gemini-api-key"}}
    _write(home / ".gemini/settings.json", {"security": auth, "mcpServers": {"trunkline": server}})


async def gemini(home, model, url, token):
    gemini_config(home, url, token)
    command = ["gemini", "-m", "gemini-2.5-flash", "-p", "go"]
    await run(home, *command, GOOGLE_GEMINI_BASE_URL=model, **GEMINI)


OPENCODE = {
    "OPENCODE_DISABLE_MODELS_FETCH": 1,
    "OPENCODE_DISABLE_AUTOUPDATE": 1,
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": 1,
    "npm_config_offline": "true",
}


def opencode_config(home, model, url, token=None):
    options = {"baseURL": model + "/v1", "apiKey": "dummy"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": {}}}
    server = {"type": "remote", "url": url, **_headers(token)}
    config = {"model": "s/scripted", "provider": {"s": provider}, "mcp": {"trunkline": server}}
    _write(home / "opencode.json", config)


async def opencode(home, model, url, token):
    opencode_config(home, model, url, token)
    await run(home, "opencode", "run", "go", **OPENCODE)


AGENTS = {
    "codex": (codex, "openai"),
    "claude-code": (claude_code, "anthropic"),
    "gemini": (gemini, "gemini"),
    "opencode": (opencode, "compatible"),
}
