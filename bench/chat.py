"""The chat: real tool definitions through each provider's client, and the wait for a first token.

The tests' scripted model applies each API's rules to tools and answers at once. So the time
from posting a message to reading its first token from the stream is what Trunkline adds, plus
the little that this process spends as the model and the browser.
"""

import asyncio
import json
import re
import statistics
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack

import aiohttp

from bench.processes import BenchError
from bench.report import Row, Target
from bench.search import read_lines
from bench.tools import TOOLSETS
from tests.support.desk import READS, Desk, tool
from tests.support.scripted_model import ScriptedModel
from tests.support.world import World
from trunkline.assistant import Assistant, ModelFailed, model_choice
from trunkline.core import open_core
from trunkline.identity import sessions
from trunkline.policy import Surface

TARGET, ALL = Target("under", 50, " ms"), Target("at least", 100, "%")
PER_CONNECTOR = 100  # under every API's limit, so that naming a connector gives all its tools
MESSAGES_A_ROUND = 5


async def add_connectors(world, stack, definitions):
    """All are labelled as reading, so that policy withholds none. Returns tool counts by id."""
    by_server, counts = defaultdict(list), {}
    for each in definitions:
        described = {"description": each.get("description") or ""}
        by_server[each["server"]].append(
            tool(each["name"], READS, each["inputSchema"], **described)
        )
    for tools in by_server.values():
        for start in range(0, len(tools), PER_CONNECTOR):
            desk, connector_id = Desk(), f"s{len(counts)}"
            desk.tools = tools[start : start + PER_CONNECTOR]
            await stack.enter_async_context(desk.serving())
            await world.connector(connector_id, desk.url)
            counts[connector_id] = len(desk.tools)
    return counts


async def accepted_tools(core, model, caller, counts):
    assistant, accepted = Assistant(core), 0
    for connector_id in counts:
        try:
            await assistant.ask(caller, f"@{connector_id} hello")
        except ModelFailed as failure:
            print(f"{connector_id}: {failure.message} {failure.detail}", file=sys.stderr)
        else:
            accepted += sum(n.startswith(f"{connector_id}__") for n in model.requests[-1].tools)
    return accepted


async def first_token_ms(browser, model, text):
    rest = asyncio.Event()
    model.will(["Hello", rest])
    started, waited = time.perf_counter(), None
    async with browser.post("/chat", data={"text": text}) as posted:
        chat_id = (await posted.json())["id"]
    async with browser.get(f"/chat/{chat_id}/events") as stream:
        async for line in stream.content:
            if waited is None and line.strip() and json.loads(line[5:])["draft"]:
                waited = (time.perf_counter() - started) * 1000
                rest.set()
    if waited is None:
        raise BenchError("The model's first token never arrived.")
    return waited


async def waits(installation, model, cookie, texts, messages):
    """Against a fresh `trunkline serve`, whose chat page was opened a little earlier."""
    headers = {"Cookie": f"trunkline_session={cookie}", "Accept": "application/json"}
    with installation.serving() as child:
        url = f"http://127.0.0.1:{child.port}"
        async with aiohttp.ClientSession(url, headers=headers) as browser:
            page = await (await browser.get("/chat")).text()
            browser.headers["X-CSRF-Token"] = re.search(r'token" content="(\w+)"', page)[1]
            await asyncio.to_thread(child.wait_until_idle)  # the model's libraries are imported
            figures = {"first message": await first_token_ms(browser, model, "Hi")}
            for name, text in texts.items():
                times = [await first_token_ms(browser, model, text) for _ in range(messages)]
                figures[name] = statistics.median(times)
        return figures | {"MB": child.megabytes()}


async def measure(plan, installation, definitions):
    async with AsyncExitStack() as stack:
        core = await stack.enter_async_context(open_core(installation.where))
        model, world = await stack.enter_async_context(ScriptedModel().serving()), World(core)
        counts = await add_connectors(world, stack, definitions)
        person = await world.person()
        cookie = await core.db.write(sessions.start, person.id)
        largest, rows = max(counts, key=counts.get), []
        texts = {"plain": "Hi", f"naming {counts[largest]} tools": f"@{largest} hi"}
        for api in model_choice.PROVIDERS:
            await core.db.write(model_choice.save, model.choice(api))
            if plan.data:
                caller = world.caller(person, Surface.TASK)
                share = 100 * await accepted_tools(core, model, caller, counts) / len(definitions)
                rows.append(Row(f"{api}: real tools accepted", {}, ALL, share))
            ms = await waits(installation, model, cookie, texts, MESSAGES_A_ROUND * plan.rounds)
            title = f"{api}: ms to the first token, {len(definitions)} tools granted"
            rows.append(Row(title, ms, TARGET, ms["plain"]))
        return rows


def run(plan):
    if plan.data:
        file = plan.data / "real-tools.jsonl"
        if len(definitions := read_lines(file) if file.is_file() else []) < 500:
            raise BenchError(f"{file} must hold at least 500 tools.")
    else:
        definitions = [each | {"server": "generated"} for each in TOOLSETS["some"]]
        yield Row("Whether real tools are accepted needs --data", {}, ALL)
    with plan.installation() as installation:
        yield from asyncio.run(measure(plan, installation, definitions))
