"""The chat: real tool definitions through each provider's client, and the wait for a first token.

    python -m bench.chat DATA

DATA holds `real-tools.jsonl`: at least 500 MCP definitions, each with its `server`. The model is
the tests' scripted one, which applies each API's rules to tools and answers at once. So the time
from posting a message to reading its first token from the stream is what Trunkline adds, plus
the little that this process spends as the model and the browser.
"""

import argparse
import asyncio
import json
import re
import statistics
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from secrets import token_urlsafe
from tempfile import TemporaryDirectory

import aiohttp
import psutil

from tests.support.desk import READS, Desk, tool
from tests.support.processes import Processes
from tests.support.scripted_model import ScriptedModel
from tests.support.world import World
from trunkline.assistant import Assistant, ModelFailed, model_choice
from trunkline.core import open_core
from trunkline.people.signin import sessions
from trunkline.policy import Surface
from trunkline.settings import Environment

TARGET_MS = 50
PER_CONNECTOR = 100  # under every API's limit, so that naming a connector gives all its tools
MESSAGES = 30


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
        raise SystemExit("The model's first token never arrived.")
    return waited


async def waits(environment, model, cookie, texts):
    """Against a fresh `trunkline serve`, whose chat page was opened a little earlier."""
    processes = Processes(environment)
    try:
        served = await processes.serve()
        process = psutil.Process(served.process.pid)
        headers = {"Cookie": f"trunkline_session={cookie}", "Accept": "application/json"}
        async with aiohttp.ClientSession(served.url, headers=headers) as browser:
            page = await (await browser.get("/chat")).text()
            browser.headers["X-CSRF-Token"] = re.search(r'token" content="(\w+)"', page)[1]
            while await asyncio.to_thread(process.cpu_percent, 1) > 5:
                pass  # the model's libraries are being imported
            first = await first_token_ms(browser, model, texts[0])
            rounds = []
            for text in texts:
                before = sum(process.cpu_times()[:2])
                times = [await first_token_ms(browser, model, text) for _ in range(MESSAGES)]
                cpu = (sum(process.cpu_times()[:2]) - before) * 1000 / MESSAGES
                rounds.append((statistics.median(times), cpu))
        return first, rounds, process.memory_info().rss / 1e6
    finally:
        await processes.stop_all()


async def measure(definitions, folder, stack):
    environment = Environment(folder, f"sqlite:///{folder}/trunkline.db", token_urlsafe(32))
    core = await stack.enter_async_context(open_core(environment))
    model, world = await stack.enter_async_context(ScriptedModel().serving()), World(core)
    counts = await add_connectors(world, stack, definitions)
    person = await world.person()
    cookie = await core.db.write(sessions.start, person.id)
    largest, met = max(counts, key=counts.get), True
    print(f"{len(definitions)} tools granted. Median ms to the first token (CPU ms a whole turn).")
    print(f"| API | Accepted | Plain | Naming {counts[largest]} tools | First message | MB |")
    print("|---" * 6 + "|")
    for api in model_choice.PROVIDERS:
        await core.db.write(model_choice.save, model.choice(api))
        accepted = await accepted_tools(core, model, world.caller(person, Surface.TASK), counts)
        first, rounds, memory = await waits(environment, model, cookie, ["Hi", f"@{largest} hi"])
        cells = " | ".join(f"{median:.0f} ({cpu:.0f})" for median, cpu in rounds)
        print(f"| {api} | {accepted} | {cells} | {first:.0f} | {memory:.0f} |", flush=True)
        met &= accepted == len(definitions) and rounds[0][0] < TARGET_MS
    print(
        f"All tools accepted, and a plain message under {TARGET_MS} ms:", "met" if met else "missed"
    )
    return met


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    file = parser.parse_args().data / "real-tools.jsonl"
    lines = file.read_bytes().splitlines() if file.is_file() else []
    definitions = [json.loads(line) for line in lines if line.strip()]
    if len(definitions) < 500:
        parser.error(f"{file} must hold at least 500 tools")
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        return await measure(definitions, folder, stack)


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else 1)
