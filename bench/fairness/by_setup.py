"""Loads that an admin causes by setting up a large company: files, imports and commands."""

import asyncio
from collections.abc import Callable

from msgspec import json

from bench.fairness.scene import Json, Scene
from bench.fairness.server import TOOLS
from bench.processes import BenchError
from trunkline.connections import connections
from trunkline.store import Tx

PEOPLE, GROUP_SIZE, SERVERS = 10_000, 20, 20
PATIENCE_SECONDS = 600


def _company(scene: Scene, more: Callable[[int], Json] = lambda _: {}) -> Json:
    """Return a setup file of 10,000 people in 500 groups. `more` changes a person's entry."""
    people = [
        {"email": f"u{n}@example.com", "name": f"User {n}", "groups": [f"g{n // GROUP_SIZE}"]}
        | more(n)
        for n in range(PEOPLE * scene.size)
    ]
    groups = sorted({group for person in people for group in person["groups"]})
    wiki = {"id": "wiki", "url": scene.stage.url("wiki"), "access": {"groups": groups}}
    return {"people": people, "connectors": [wiki]}


async def _run(scene: Scene, *arguments: str) -> None:
    await asyncio.to_thread(scene.installation.run, *arguments)


async def _apply(scene: Scene, setup: Json) -> None:
    await _run(scene, "apply", scene.installation.setup_file(setup))


async def apply_command(scene: Scene) -> None:
    async with scene.measured():
        await _apply(scene, _company(scene))


async def apply_over_rest(scene: Scene) -> None:
    file = {"text": json.encode(_company(scene)).decode()}
    async with scene.measured():
        await scene.manage("POST", "/apply", file)


async def move_everyone(scene: Scene) -> None:
    await _apply(scene, _company(scene))
    async with scene.measured():
        await _apply(scene, _company(scene, lambda n: {"groups": [f"g{n % 500}"]}))


async def deactivate_everyone(scene: Scene) -> None:
    await _apply(scene, _company(scene))
    async with scene.measured():
        await _apply(scene, _company(scene, lambda _: {"active": False}))


async def apply_connectors(scene: Scene) -> None:
    """One file adds twenty connectors."""
    added = [{"id": f"s{n}", "url": scene.stage.url(f"s{n}")} for n in range(SERVERS * scene.size)]
    async with scene.measured():
        await _apply(scene, {"connectors": added})


async def import_and_undo(scene: Scene) -> None:
    """A CSV of 10,000 rows, each for a new person, is imported over REST and undone by command."""
    servers = {f"server{n}": {"url": scene.stage.url(f"server{n}")} for n in range(SERVERS)}
    rows = (f"u{n}@example.com,server{n % SERVERS},read" for n in range(PEOPLE * scene.size))
    sheet = "\n".join(["user or group,server,tool", *rows])
    file = {"text": json.encode({"mcpServers": servers}).decode(), "access_csv": sheet}
    async with scene.measured():
        await scene.manage("POST", "/imports", file)
        await _run(scene, "import", "--undo")


async def invite_command(scene: Scene) -> None:
    async with scene.measured():
        for batch in range(scene.size):
            emails = (f"new{batch}-{number}@example.com" for number in range(500))
            await _run(scene, "invite", "--group", "New", *emails)


async def apply_sign_in(scene: Scene) -> None:
    """A file changes how a connector with 5,000 accounts signs in, until all of them are gone."""

    def add(tx: Tx) -> None:
        listing = scene.add_connector(tx, "mail", TOOLS, per_person=True)
        scene.add_accounts(
            tx, "mail", dict.fromkeys(scene.add_people(tx, 5000 * scene.size), listing)
        )

    await scene.db.write(add)
    async with scene.measured():
        await _apply(scene, {"connectors": [{"id": "mail", "auth": {"kind": "none"}}]})
        for _ in range(PATIENCE_SECONDS):
            if not await scene.db.read(connections.where, connector_id="mail", limit=1):
                return
            await asyncio.sleep(1)
        raise BenchError("The accounts were not ended.")


LOADS = (
    *(apply_command, apply_over_rest, move_everyone, deactivate_everyone, apply_connectors),
    *(import_and_undo, invite_command, apply_sign_in),
)
