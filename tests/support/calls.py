"""The shortest MCP client there is, for tests that are not about the protocol."""

import httpx2


async def call_tool(origin, token, name, **arguments):
    message = {"name": name, "arguments": arguments}
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, verify=False) as http:
        reply = await http.post(
            origin + "/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": message},
        )
    return reply.json()["result"]
