"""Lists tools, then makes the call on each line of input, through one of three Python libraries.

This runs in the library's own environment. Usage: library_client.py LIBRARY URL TOKEN
"""

import asyncio
import json
import sys

LIBRARY, URL, TOKEN = sys.argv[1:]
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


async def converse(tools, call):
    print(json.dumps([tool.name for tool in tools]), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            result = await call(*json.loads(line))
        except Exception as error:  # some raise a tool's error, which their model is then shown
            result = error
        print(json.dumps(str(result)), flush=True)


async def openai_agents():
    from agents.mcp import MCPServerStreamableHttp

    async with MCPServerStreamableHttp({"url": URL, "headers": HEADERS}) as server:
        await converse(await server.list_tools(), server.call_tool)


async def langchain():
    from langchain_mcp_adapters.client import MultiServerMCPClient

    server = {"transport": "streamable_http", "url": URL, "headers": HEADERS}
    tools = {t.name: t for t in await MultiServerMCPClient({"trunkline": server}).get_tools()}
    await converse(tools.values(), lambda name, arguments: tools[name].ainvoke(arguments))


async def fastmcp():
    from fastmcp import Client

    async with Client(URL, auth=TOKEN) as client:
        await converse(await client.list_tools(), client.call_tool)


libraries = {"openai-agents": openai_agents, "langchain": langchain, "fastmcp": fastmcp}
asyncio.run(libraries[LIBRARY]())
