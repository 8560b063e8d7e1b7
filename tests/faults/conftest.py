import aiohttp
import pytest

from soak.client import call_tool


class Endpoint:
    """Ben's MCP client, at a real `trunkline serve`."""

    def __init__(self, served, http, token):
        self.pid, self.url, self.log = served.process.pid, served.url, served.log
        self.http, self.token = http, token

    async def call(self, name, **arguments):
        return await call_tool(self.http, self.url, self.token, name, arguments)

    async def post(self, path, body, **headers):
        headers = {"authorization": f"Bearer {self.token}"} | headers
        headers.setdefault("content-type", "application/json")
        async with self.http.post(self.url + path, data=body, headers=headers) as response:
            return response.status, await response.text()

    async def health(self):
        async with self.http.get(self.url + "/healthz") as response:
            return response.status


@pytest.fixture
async def endpoint(processes, world):
    token = await world.token(await world.person("ben"))
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60)) as http:
        yield Endpoint(await processes.serve(), http, token)
