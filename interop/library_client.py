"""Lists tools, then makes the call on each line of input, through one of three Python libraries.

This runs in the library's own environment. Usage: library_client.py LIBRARY URL [TOKEN]
With no token, the library signs in.
"""

import asyncio
import json
import sys
import webbrowser
from urllib.parse import parse_qs, urlsplit

LIBRARY, URL, TOKEN = [*sys.argv[1:], None][:3]


async def converse(tools, call):
    print(json.dumps([tool.name for tool in tools]), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            result = await call(*json.loads(line))
        except Exception as error:  # some raise a tool's error, which their model is then shown
            result = error
        print(json.dumps(str(result)), flush=True)


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def credentials():
    """For the two libraries that take the MCP SDK's OAuth provider from their caller."""
    if TOKEN:
        return {"headers": {"Authorization": f"Bearer {TOKEN}"}}
    from mcp.client.auth import OAuthClientProvider
    from mcp.shared.auth import OAuthClientMetadata

    answers = asyncio.Queue()

    async def callback(reader, writer):
        if line := (await reader.readline()).decode():
            query = parse_qs(urlsplit(line.split()[1]).query)
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nSigned in.")
            if "code" in query:
                answers.put_nowait((query["code"][0], query["state"][0]))
        writer.close()

    async def redirect(address):
        webbrowser.open(address)

    port = (await asyncio.start_server(callback, "127.0.0.1")).sockets[0].getsockname()[1]
    about = OAuthClientMetadata(client_name=LIBRARY, redirect_uris=[f"http://127.0.0.1:{port}/"])
    return {"auth": OAuthClientProvider(URL, about, Storage(), redirect, answers.get)}


async def openai_agents():
    from agents.mcp import MCPServerStreamableHttp

    # The person signs in during the handshake, which by default is given up after 5 seconds.
    patience = {} if TOKEN else {"client_session_timeout_seconds": 120}
    async with MCPServerStreamableHttp({"url": URL, **await credentials()}, **patience) as server:
        await converse(await server.list_tools(), server.call_tool)


async def langchain():
    from langchain_mcp_adapters.client import MultiServerMCPClient

    server = {"transport": "streamable_http", "url": URL, **await credentials()}
    tools = {t.name: t for t in await MultiServerMCPClient({"trunkline": server}).get_tools()}
    await converse(tools.values(), lambda name, arguments: tools[name].ainvoke(arguments))


async def fastmcp():
    from fastmcp import Client

    async with Client(URL, auth=TOKEN or "oauth") as client:
        await converse(await client.list_tools(), client.call_tool)


libraries = {"openai-agents": openai_agents, "langchain": langchain, "fastmcp": fastmcp}
asyncio.run(libraries[LIBRARY]())
