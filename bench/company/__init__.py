"""Fills a database with a company, and with something for each of its pages to show."""

from dataclasses import dataclass

from bench.company import approvals, automations, calls, chats, connectors, links, staff
from bench.installation import Installation
from bench.processes import free_port
from bench.stopwatch import Route
from trunkline import settings
from trunkline.server.node import open_node

SIZES = (1000, 10_000)
SETTINGS = {
    "public_url": "https://trunkline.invalid",  # there is no client metadata without https
    "custom_connectors": "everyone",
    "approval_minutes": 600,
}


@dataclass
class Company:
    installation: Installation
    people: int
    port: int  # of every connector's server, which only `bench.peers` starts
    ids: dict[str, str]  # two session secrets, and the ids that pages take
    pages: list[str]
    forms: list[Route]


async def fill(installation: Installation, size: int) -> Company:
    async with open_node(installation.where) as node:
        core, port = node.core, free_port()
        await core.db.write(settings.update, SETTINGS)
        ids = await core.db.write(staff.add, size)
        await core.db.write(connectors.add, size, f"http://127.0.0.1:{port}/mcp", ids["team_id"])
        await calls.add(core, size)
        ids |= await core.db.write(chats.add, size)
        ids |= await core.db.write(automations.add, size)
        ids |= await approvals.add(core, size)
        ids |= await links.add(core, size)
        routes = node.endpoints[""].state.page_routes  # type: ignore[attr-defined]
        pages = [route.path for route in routes if "GET" in route.methods]
        forms = [Route("POST", r.path, r.endpoint) for r in routes if "POST" in r.methods]
        return Company(installation, size, port, ids, pages, forms)
