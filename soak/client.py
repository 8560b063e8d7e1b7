"""A tool call over `/mcp`, where no reply at all is one more way for it to end."""

from typing import Any, NamedTuple

import aiohttp

from bench.tools import MODERN
from bench.workloads import MODERN_META


class Reply(NamedTuple):
    reason: str | None  # None for an answer
    text: str = ""
    approval: str | None = None


async def call_tool(
    http: aiohttp.ClientSession, url: str, token: str, name: str, arguments: dict[str, Any]
) -> Reply:
    params = {"name": name, "arguments": arguments, "_meta": MODERN_META}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {
        "authorization": f"Bearer {token}",
        "accept": "application/json",
        "mcp-protocol-version": MODERN,
        "mcp-method": "tools/call",
        "mcp-name": name,
    }
    try:
        async with http.post(f"{url}/mcp", json=message, headers=headers) as response:
            if response.status != 200:
                return Reply(f"HTTP {response.status}", await response.text())
            reply = await response.json()
    except (aiohttp.ClientError, TimeoutError):
        return Reply("no reply")
    if "error" in reply:
        return Reply("internal_error", reply["error"]["message"])
    meta, text = reply["result"].get("_meta", {}), reply["result"]["content"][0]["text"]
    return Reply(meta.get("trunkline/reason"), text, meta.get("trunkline/approval"))
