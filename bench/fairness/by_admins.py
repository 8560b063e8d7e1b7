"""Loads that an admin causes. Each count is multiplied by the scene's size, up to any limit."""

import asyncio
from contextlib import AsyncExitStack

from msgspec import json
from sqlalchemy import text

from bench.fairness.scene import Scene
from bench.fairness.server import TOOLS
from bench.processes import BenchError
from bench.tools import TOOLSETS
from tests.scim.requests import entra_user, new_group
from trunkline.connectors import listings, review
from trunkline.identity import accounts, scim_token
from trunkline.store import Tx

PATIENCE_SECONDS = 10


async def _connect(scene: Scene, name: str, count: int) -> None:
    def add(tx: Tx) -> None:
        listing = scene.add_connector(tx, name, TOOLS, per_person=True)
        scene.add_accounts(tx, name, dict.fromkeys(scene.add_people(tx, count), listing))

    await scene.db.write(add)


async def revoke_all(scene: Scene) -> None:
    await _connect(scene, "mail", 5000 * scene.size)
    async with scene.measured():
        await scene.manage("DELETE", "/connectors/mail/connections")


async def delete_connector(scene: Scene) -> None:
    await _connect(scene, "mail", 5000 * scene.size)
    async with scene.measured():
        await scene.manage("DELETE", "/connectors/mail")


async def switch_tools(scene: Scene) -> None:
    names = [tool["name"] for tool in TOOLSETS["most"]]
    await scene.db.write(scene.add_connector, "most", TOOLSETS["most"])
    async with scene.measured():
        for enabled in (False, True) * scene.size:
            change = {"names": names, "change": {"enabled": enabled}}
            await scene.manage("PATCH", "/connectors/most/tools", change)


async def invite(scene: Scene) -> None:
    async with scene.measured():
        for batch in range(scene.size):
            emails = [f"new{batch}-{number}@example.com" for number in range(500)]
            await scene.manage("POST", "/invitations", {"emails": emails})


async def queue_reads(scene: Scene) -> None:
    await _connect(scene, "mail", 25_000 * scene.size)
    async with scene.measured():
        await scene.manage("POST", "/connectors/mail/tools/read")


async def import_preview(scene: Scene) -> None:
    servers = {f"server{n}": {"url": scene.stage.url(f"server{n}")} for n in range(20)}
    rows = (f"user{n}@example.com,server{n % 20},read" for n in range(2000 * scene.size))
    sheet = "\n".join(["user or group,server,tool", *rows])
    file = {"text": json.encode({"mcpServers": servers}).decode(), "access_csv": sheet}
    async with scene.measured():
        await scene.manage("POST", "/imports", file | {"dry_run": True})


async def changed_tab(scene: Scene) -> None:
    def add(tx: Tx) -> None:
        tools = TOOLSETS["some"][:5]
        first = scene.add_connector(tx, "mail", tools, per_person=True)
        listed = {}
        for each in scene.add_people(tx, 3000 * scene.size):
            theirs = [tool | {"title": each} for tool in tools]
            listed[each] = listings.record(tx, "mail", theirs, first)
            if len(listed) == 500 and not scene.db.is_sqlite:
                tx.execute(text("ANALYZE"))  # as autovacuum would, were this not one transaction
        scene.add_accounts(tx, "mail", listed)

    await scene.db.write(add)
    async with scene.measured():
        await scene.view(scene.admin.id, "/admin/connectors/mail/tools?show=changed")


async def open_streams(scene: Scene) -> None:
    """A tool is switched, and the person who is deactivated next must soon lose their stream."""
    await scene.db.write(scene.add_connector, "some", TOOLSETS["some"])
    ids = await scene.db.write(scene.add_people, 1000 * scene.size)
    async with AsyncExitStack() as stack:
        for number, token in enumerate(await scene.tokens_of(ids)):
            headers = {"Authorization": f"Bearer {token}", "Accept": "text/event-stream"}
            headers["Mcp-Session-Id"] = f"session{number}"
            opening = scene.http.get(f"{scene.url}/mcp", headers=headers, raise_for_status=True)
            last = await stack.enter_async_context(opening)
        async with scene.measured():
            tool = TOOLSETS["some"][0]["name"]
            await scene.manage("PATCH", f"/connectors/some/tools/{tool}", {"enabled": False})
            await asyncio.sleep(1)
            await scene.db.write(accounts.update, ids[-1], active=False)
            await asyncio.wait_for(last.read(), 3)


async def hanging_server(scene: Scene) -> None:
    def add_working(tx: Tx) -> None:
        listing = scene.add_connector(tx, "mail", TOOLS[:1], per_person=True)
        scene.add_accounts(tx, "mail", {scene.member.id: listing})

    await _connect(scene, "hanging", 500 * scene.size)
    await scene.db.write(add_working)
    async with scene.measured():
        for name in ("hanging", "mail"):
            await scene.manage("POST", f"/connectors/{name}/tools/read")
        for _ in range(PATIENCE_SECONDS * 10):
            if len(await scene.db.read(review.tool_names, "mail")) == len(TOOLS):
                return
            await asyncio.sleep(0.1)
        raise BenchError("The other connector's tools were not read.")


async def export(scene: Scene) -> None:
    await _connect(scene, "mail", 5000 * scene.size)
    await scene.db.write(scene.add_connector, "most", TOOLSETS["most"])
    async with scene.measured():
        await scene.manage("GET", "/export")


async def change_sign_in(scene: Scene) -> None:
    await _connect(scene, "mail", 5000 * scene.size)
    async with scene.measured():
        await scene.manage("PATCH", "/connectors/mail", {"auth": {"kind": "none"}})


async def provisioning(scene: Scene) -> None:
    """An identity provider sends 10,000 people in 500 groups over SCIM, four requests at a time."""
    headers = {"Authorization": f"Bearer {await scene.db.write(scim_token.create)}"}

    async def create(kind: str, resource: object) -> bytes:
        url = f"{scene.url}/scim/v2/{kind}"
        async with scene.http.post(url, json=resource, headers=headers) as reply:
            if reply.status != 201:
                raise BenchError(f"SCIM answered {reply.status}: {await reply.text()}")
            return str((await reply.json())["id"]).encode()

    async with scene.measured():
        made = await scene.many(
            10_000 * scene.size, lambda n: create("Users", entra_user(f"u{n}")), 4
        )
        ids = [each.decode() for each in made]
        groups = [new_group(f"g{at}", *ids[at : at + 20]) for at in range(0, len(ids), 20)]
        await scene.many(len(groups), lambda n: create("Groups", groups[n]), 4)


LOADS = (
    *(revoke_all, delete_connector, switch_tools, invite, queue_reads, import_preview),
    *(changed_tab, open_streams, hanging_server, export, change_sign_in, provisioning),
)
