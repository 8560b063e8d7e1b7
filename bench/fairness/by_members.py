"""Loads that members cause. Each count is multiplied by the scene's size, up to any limit."""

import asyncio
import os
import subprocess
from collections.abc import Awaitable
from contextlib import suppress
from itertools import product

from msgspec import json
from msgspec.structs import replace

from bench.fairness.scene import MB, Json, Scene, call, expect
from bench.fairness.server import MOST_ROWS
from bench.installation import TRUNKLINE
from bench.oauth import Consent
from bench.processes import BenchError
from bench.tools import TOOLSETS
from tests.support import sign_in
from trunkline.assistant import conversations
from trunkline.assistant.events import Answered, Request, Said, Step
from trunkline.calls import Answer, Call, NeedsApproval
from trunkline.connections import connections
from trunkline.connections.oauth import Grant
from trunkline.identity import tokens
from trunkline.store import Tx

OK, IMAGE, ASKS = b'"text":"ok"', b'"image"', b"approval"
BUSY, FULL = b"Too many large requests", b"already wait"


async def unique_items(scene: Scene) -> None:
    message = call(numbers=list(range(2**63, 2**63 + 5000 * scene.size)))
    async with scene.measured():
        expect([await scene.mcp(message)], OK)


def _images() -> list[Json]:
    return [call(megabytes=25) | {"id": number} for number in range(40)]


async def large_answers(scene: Scene) -> None:
    async with scene.measured():
        expect(await scene.many(scene.size, lambda _: scene.mcp(_images())), IMAGE)


async def unread_answers(scene: Scene) -> None:
    headers, url = {"Authorization": f"Bearer {scene.token}"}, f"{scene.url}/mcp"

    async def never_read(_: int) -> bytes:
        async with scene.http.post(url, json=_images(), headers=headers):
            return await asyncio.sleep(600, b"")

    async with scene.measured():
        with suppress(TimeoutError):
            await asyncio.wait_for(scene.many(scene.size, never_read), 3)


async def large_requests(scene: Scene) -> None:
    body = json.encode(call(text="x" * 9 * MB, seconds=0.5))
    async with scene.measured():
        expect(await scene.many(26 * scene.size, lambda _: scene.mcp(body), 100), OK, BUSY)


async def large_approvals(scene: Scene) -> None:
    def ask(number: int) -> Json:
        return call("desk__change", number=number, text=text)

    text = "x" * int(9.5 * MB)
    async with scene.measured():
        replies = await scene.many(100 * scene.size, lambda n: scene.mcp(ask(n)), 10)
        expect(replies, ASKS, BUSY, FULL)


async def backup(scene: Scene) -> None:
    for number in range(40 * scene.size):
        person = await scene.world.person(f"asker{number // 4}")
        asked = Call("desk__change", {"number": number, "text": "x" * int(9.5 * MB)})
        outcome = await scene.own.core.pipeline.call(scene.world.caller(person), asked)
        assert isinstance(outcome, NeedsApproval), outcome

    def run() -> float:
        command = [TRUNKLINE, "backup", scene.installation.folder / "backup"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, env=scene.installation.env, stdout=quiet) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise BenchError("The backup failed.")
        return usage.ru_maxrss * 1024 / 1e6

    async with scene.measured():
        scene.command_megabytes = await asyncio.to_thread(run)


async def slow_calls(scene: Scene) -> None:
    async with scene.measured():
        expect(await scene.many(300 * scene.size, lambda _: scene.mcp(call(seconds=0.5))), OK)


async def screenshots(scene: Scene) -> None:
    """A chat holds 2,000 events, so the larger size has more of them viewed at once."""
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": "QUFB" * 450_000}]}
    chat = await scene.db.write(conversations.create, scene.member.id, "Screenshots")
    for key in map(str, range(300)):
        step = Step(key=key, title="Read", outcome=Answer(result, "desk", "desk"))
        asked = Answered("", (Request(key, key, "desk__read", {}),))
        await scene.db.write(
            conversations.append, chat, [Said("Look"), asked, step, Answered("So")]
        )
    key = await scene.db.write(tokens.create_personal_key, scene.member.id, "Bench")
    path = f"/api/v1/me/conversations/{chat}/messages"
    async with scene.measured():
        views = (scene.view(scene.member.id, f"/chat/{chat}") for _ in range(scene.size))
        await asyncio.gather(*views)
        expect([await scene.send("POST", path, key, {"text": "And now?"})], b"HTTP 20")
        expect([await scene.send("GET", path, key)], IMAGE)


async def expiring_tokens(scene: Scene) -> None:
    provider = f"http://{scene.stage.host_port}"
    auth = {"kind": "oauth", "client_id": "bench", "token_endpoint": f"{provider}/token"}
    auth["authorization_endpoint"] = f"{provider}/authorize"
    await scene.world.connector("mail", scene.stage.url("mail"), auth=auth)
    await sign_in.connect(scene.own, scene.member, "mail", Consent(), "ana")

    def copy_expired(tx: Tx) -> list[str]:
        [first] = connections.where(tx, connector_id="mail")
        grant = replace(first.open(tx.vault, Grant), token="expired", expires_at=tx.now - 1)
        ids = scene.add_people(tx, 2500 * scene.size)
        scene.add_accounts(tx, "mail", dict.fromkeys(ids, first.listing or ""), grant)
        return ids

    held = await scene.tokens_of(await scene.db.write(copy_expired))
    async with scene.measured():
        expect(await scene.many(len(held), lambda n: scene.mcp(call("mail__read"), held[n])), OK)


async def searches(scene: Scene) -> None:
    def add(tx: Tx) -> list[str]:
        ids = scene.add_people(tx, 30 * scene.size)
        for each in ids:
            tools = [tool | {"title": each} for tool in TOOLSETS["some"][:466]]
            scene.add_connector(tx, f"own-{each}", tools, owner_id=each)
        return ids

    await scene.world.settings(custom_connectors="everyone")
    held = await scene.tokens_of(await scene.db.write(add)) * 3
    search = {"query": "export billing invoices"}

    def send(number: int) -> Awaitable[bytes]:
        return scene.send("POST", "/api/v1/tools/search", held[number], search)

    async with scene.measured():
        expect(await scene.many(len(held), send, 4), b"HTTP 200")


async def refused_calls(scene: Scene) -> None:
    await scene.usual_rate_limit()
    batch = [call("desk__missing") | {"id": number} for number in range(100)]
    async with scene.measured():
        replies = await scene.many(100 * scene.size, lambda _: scene.mcp(batch), 4)
        expect(replies, b"Try again in", b"no_access")


async def dense_requests(scene: Scene) -> None:
    body = json.encode(call(values=[1.5] * 2_000_000, seconds=0.3))
    async with scene.measured():
        expect(await scene.many(8 * scene.size, lambda _: scene.mcp(body)), OK, BUSY)


async def medium_answers(scene: Scene) -> None:
    async with scene.measured():
        expect(await scene.many(300 * scene.size, lambda _: scene.mcp(call(megabytes=1.5))), IMAGE)


async def answers_for_many(scene: Scene) -> None:
    held = await scene.tokens_of(await scene.db.write(scene.add_people, 20 * scene.size))
    async with scene.measured():
        replies = await scene.many(len(held), lambda n: scene.mcp(call(megabytes=25), held[n]), 20)
        expect(replies, IMAGE)


async def large_rest_requests(scene: Scene) -> None:
    body = json.encode({"name": "desk__read", "arguments": {"text": "x" * 9 * MB, "seconds": 0.2}})

    def send(_: int) -> Awaitable[bytes]:
        return scene.send("POST", "/api/v1/calls", scene.token, body)

    async with scene.measured():
        expect(await scene.many(20 * scene.size, send, 100), OK, BUSY)


async def many_changes(scene: Scene) -> None:
    await scene.world.trust(scene.member, "desk", "change")
    async with scene.measured():
        replies = await scene.many(600 * scene.size, lambda _: scene.mcp(call("desk__change")), 300)
        expect(replies, OK)


async def waiting_calls(scene: Scene) -> None:
    caller = await tokens.authenticate(scene.own.core.cache, scene.token, 0)
    asked = [await scene.world.call(caller, "desk__change", {"n": n}) for n in range(100)]
    resumes = [call("resume_call", id=each.id) for each in asked] * 3 * scene.size
    async with scene.measured():
        with suppress(TimeoutError):
            waits = scene.many(len(resumes), lambda n: scene.mcp(resumes[n]))
            raise BenchError(f"The calls did not wait: {(await asyncio.wait_for(waits, 3))[0]!r}")


async def long_lists(scene: Scene) -> None:
    await scene.db.write(scene.add_connector, "most", TOOLSETS["most"])
    [token] = await scene.tokens_of([scene.member.id], list_all=True)
    batch = [{"jsonrpc": "2.0", "id": number, "method": "tools/list"} for number in range(50)]
    async with scene.measured():
        expect(await scene.many(scene.size, lambda _: scene.mcp(batch, token)), b"inputSchema")


async def long_prose(scene: Scene) -> None:
    """The caller holds private content, so every address in the text has to be found."""
    expect([await scene.mcp(call())], OK)
    lines = (
        f"Ask p{n}@example.org about it, or see https://example.org/{n}." for n in range(140_000)
    )
    body = json.encode(call("desk__change", text=" ".join(lines)))
    async with scene.measured():
        expect(await scene.many(scene.size, lambda _: scene.mcp(body)), ASKS, BUSY, FULL)


async def dense_answers(scene: Scene) -> None:
    held = await scene.tokens_of(await scene.db.write(scene.add_people, 3 * scene.size))
    async with scene.measured():
        replies = await scene.many(
            len(held), lambda n: scene.mcp(call(rows=MOST_ROWS), held[n]), 10
        )
        expect(replies, b"This answer was cut")


async def long_series(scene: Scene) -> None:
    """Millions of numbers are cut, passed on in `_meta`, and handed to a script."""
    await scene.world.settings(scripts=True)
    in_meta = {"name": "desk__read", "arguments": {"series": "_meta"}}
    code = 'len((await call("desk__read", series="structuredContent"))["values"])'
    async with scene.measured():
        for _ in range(scene.size):
            expect([await scene.mcp(call(series="structuredContent"))], b"This answer was cut")
            expect([await scene.mcp(call(series="_meta"))], b"1.5,1.5")
            expect([await scene.send("POST", "/api/v1/calls", scene.token, in_meta)], b"HTTP 200")
            expect([await scene.mcp(call("run_script", code=code))], b"MemoryError")


async def script_answers(scene: Scene) -> None:
    """Scripts hand the node huge values. One is small in the sandbox, since its parts repeat."""
    await scene.world.settings(scripts=True)
    codes = [
        '"é" * 30_000_000',
        "[1.5] * 500_000",
        "[1.5] * 1_000_000",
        "[[[0] * 999] * 999] * 999",
        "for _ in range(5):\n  try:\n    unknown([1.5] * 500_000)\n  except NameError:\n    pass",
    ]
    async with scene.measured():
        scripts = [call("run_script", code=code) for code in codes] * scene.size
        replies = await scene.many(len(scripts), lambda n: scene.mcp(scripts[n]), 4)
        expect(replies, b"This answer was cut", b"The answer is over", b'"text":"null"')


async def script_calls(scene: Scene) -> None:
    """Eight people's scripts gather huge arguments and huge results."""
    await scene.world.settings(scripts=True)
    gathered = 'len(await asyncio.gather(*[call("desk__read", {}) for _ in range({})]))'
    codes = [
        'text = "x" * 9_000_000\n' + gathered.format("text=text", 500),
        gathered.format("values=[1.5] * 400_000", 2),
        gathered.format("rows=10_000", 30),
    ]
    held = await scene.tokens_of(await scene.db.write(scene.add_people, 8))
    work = list(product(codes * scene.size, held))

    def send(number: int) -> Awaitable[bytes]:
        return scene.mcp(call("run_script", code=work[number][0]), work[number][1])

    async with scene.measured():
        replies = await scene.many(len(work), send, 16)
        expect(replies, b'"text":"2"', b'"text":"30"', b"at a time")


async def _large_approval(scene: Scene) -> str:
    caller = await tokens.authenticate(scene.own.core.cache, scene.token, 0)
    return (await scene.world.call(caller, "desk__change", {"text": "x" * int(9.5 * MB)})).id


async def viewed_approvals(scene: Scene) -> None:
    path = f"/approvals/{await _large_approval(scene)}"
    async with scene.measured():
        await scene.many(10 * scene.size, lambda _: scene.view(scene.member.id, path), 20)


async def many_pages(scene: Scene) -> None:
    async with scene.measured():
        await scene.many(
            300 * scene.size, lambda _: scene.view(scene.member.id, "/settings/activity")
        )


async def resumed_approvals(scene: Scene) -> None:
    resume = call("resume_call", id=await _large_approval(scene), wait=0)
    async with scene.measured():
        expect(await scene.many(20 * scene.size, lambda _: scene.mcp(resume), 100), ASKS, BUSY)


async def many_requests(scene: Scene) -> None:
    async with scene.measured():
        expect(await scene.many(3000 * scene.size, lambda _: scene.mcp(call())), OK)


LOADS = (
    *(unique_items, large_answers, unread_answers, large_requests, large_approvals, backup),
    *(slow_calls, screenshots, expiring_tokens, searches, refused_calls, dense_requests),
    *(medium_answers, answers_for_many, large_rest_requests, many_changes, waiting_calls),
    *(long_lists, long_prose, dense_answers, resumed_approvals, many_requests),
    *(viewed_approvals, many_pages, long_series, script_answers, script_calls),
)
