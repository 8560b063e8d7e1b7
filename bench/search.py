"""Tool search: how fast it is through /mcp, how often it is right, and how much prompt it saves."""

import asyncio
import hashlib
import json
import os
import re
import time
from collections.abc import Awaitable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import uvloop

from bench import search_prior
from bench.load import Connection, Operation, measure
from bench.plan import Plan
from bench.processes import ROOT, BenchError
from bench.report import NO_DEARER, Row, Target
from bench.scripts.conversation import compact
from bench.stage import staged
from bench.tools import MODERN, TOOLSETS
from bench.turns import Load, growth, take_turns
from bench.workloads import Client, Endpoint
from trunkline.calls.search_results import MORE, Reply, in_brief, in_full, joined
from trunkline.calls.visible_tools import MOST_LIKELY
from trunkline.connectors.naming import exposed_name
from trunkline.search import ToolSearch, document

MODEL = ROOT / "build" / "embedding-model"
QUERY_TIME = Target("under", 5, " ms")
# For hit@5 with the model, by the name of the set's folder.
ACCURACY = {"mcpzero": Target("at least", 90, "%"), "livemcp": Target("at least", 69, "%")}
NAMED = {"mcpzero": Target("at least", 96, "%"), "livemcp": Target("at least", 80, "%")}
REPLY_SIZE = Target("at most", 1.2)
Json = dict[str, Any]


def run(plan: Plan) -> Iterator[Row]:
    modes = {"keyword": "off"}
    if MODEL.is_dir():
        modes["semantic"] = str(MODEL)
    else:
        yield Row(f"Search by meaning needs the model in {MODEL.relative_to(ROOT)}", {}, QUERY_TIME)
    for mode, model in modes.items():
        yield from through_mcp(plan, mode, model)
    with patch.dict(os.environ, TRUNKLINE_EMBEDDING_MODEL="off"):
        yield asyncio.run(own_tools())
    if plan.data is None:
        yield Row("Accuracy needs --data", {}, ACCURACY["mcpzero"])
        return
    if not (files := sorted(plan.data.glob("*/queries.jsonl"))):
        raise BenchError(f"No folder in {plan.data} holds a queries.jsonl.")
    for file in files:
        for mode, model in modes.items():
            with patch.dict(os.environ, TRUNKLINE_EMBEDDING_MODEL=model):
                rows = asyncio.run(accuracy(file.parent, mode))
            yield from rows


def through_mcp(plan: Plan, mode: str, model: str) -> Iterator[Row]:
    def searching(endpoint: Endpoint, toolset: str, connection: Connection) -> Awaitable[Operation]:
        return Client(connection, replace(endpoint, path="/mcp"), MODERN).searching(toolset)

    with staged() as stage, plan.installation(stage) as installation:
        installation.env["TRUNKLINE_EMBEDDING_MODEL"] = model
        with installation.gateway(["some", "most"]) as gateway:
            loads = {}
            for name, (child, endpoint) in gateway.items():
                load = Load(child, partial(searching, endpoint, name), connections=1)
                loads[f"{len(TOOLSETS[name]):,} tools"] = load
                uvloop.run(measure(*load, seconds=0))  # the first search starts the indexing
            child.wait_until_idle()
            samples = take_turns(plan, loads)
            title = f"search_tools by {mode} in ms, and the cost of a tool"
            yield growth(title, samples, work=10, figure="median_ms")
            yield Row("Memory afterwards in MB", {mode: child.megabytes()})


async def own_tools() -> Row:
    """What a query costs when 30 people take turns, each with 466 tools that nobody else has."""
    search, tools = ToolSearch(MODEL), TOOLSETS["some"][:466]
    lists = [[document(each["name"], f"own {n}", each) for each in tools] for n in range(30)]
    for own in lists:
        await search.prepare(own)
    spent = {"1 person": 0.0, "30 people": 0.0}
    for tool in tools[:20]:
        for who, turns in zip(spent, (lists[:1] * 30, lists), strict=True):
            started = time.process_time()
            for own in turns:
                await search.search(tool["title"], own, 5 + MORE)
            spent[who] += (time.process_time() - started) * 1000 / (20 * 30)
    await search.close()
    ratio = spent["30 people"] / spent["1 person"]
    return Row("CPU a query by keyword in ms, with each one's own tools", spent, NO_DEARER, ratio)


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def prompt_size(tools: list[Json]) -> int:
    fields = ("name", "description", "inputSchema")
    shown = [{field: tool.get(field) for field in fields} for tool in tools]
    return size(shown)


def size(value: Any) -> int:
    return len(compact(value))


def reply_sizes(ranked: list[Json]) -> dict[str, tuple[int, int]]:
    """The characters in each part of a reply, now and in 0.1.0.

    That sent `tools` alone, as structured content and again as JSON text. A connector's id is its
    server's name.
    """
    tools, more = [], []
    for place, tool in enumerate(ranked):
        connector = re.sub("[^a-z0-9]+", "-", tool["server"].lower())[:32]
        name = exposed_name(connector, tool["name"], ())
        if place < 5:
            tools.append(in_full(connector, tool["name"], tool | {"name": name}))
        else:
            more.append(in_brief(name, tool))
    now = joined(tools, more)
    only_tools = {"tools": now.structured["tools"]}
    first = Reply(only_tools, compact(only_tools))
    return {
        "text": (len(now.text), len(first.text)),
        "structured content": (size(now.structured), size(first.structured)),
        "whole result": (size(_result(now)), size(_result(first))),
    }


def _result(reply: Reply) -> Json:
    return {
        "content": [{"type": "text", "text": reply.text}],
        "structuredContent": reply.structured,
    }


async def accuracy(folder: Path, mode: str) -> list[Row]:
    tools, queries = read_lines(folder / "tools.jsonl"), read_lines(folder / "queries.jsonl")
    documents = [
        document(hashlib.sha256(json.dumps(tool).encode()).hexdigest(), tool["server"], tool)
        for tool in tools
    ]
    search, started = ToolSearch(MODEL), time.process_time()
    await search.prepare(documents)
    indexed = time.process_time()
    if search.status().mode != mode:
        raise BenchError(search.status().detail)
    found = [await search.search(query["query"], documents, 5 + MORE) for query in queries]
    milliseconds = (time.process_time() - indexed) * 1000 / len(queries)
    await search.close()

    ids = [f"{tool['server']}/{tool['name']}" for tool in tools]
    hits = [[ids[n] in q["gold"] for n in best] for q, best in zip(queries, found, strict=True)]
    first, five = (100 * mean(any(row[:depth]) for row in hits) for depth in (1, 5))
    sent = mean(prompt_size([tools[n] for n in best[:5]]) for best in found)
    figures = {"hit@1 %": first, "hit@5 %": five, "characters sent": sent}
    figures["of"] = prompt_size(tools)
    title = f"{folder.name}, {len(tools):,} tools, by {mode}"
    target = ACCURACY.get(folder.name) if mode == "semantic" else None
    named = 100 * mean(map(any, hits))
    sizes = [reply_sizes([tools[n] for n in best]) for best in found]
    rows = [
        Row(f"{title}: hit@5", figures, target, five),
        Row(f"{title}: named in the reply", {"%": named}, target and NAMED[folder.name], named),
        Row(f"{title}: CPU a query", {"s to index": indexed - started}, QUERY_TIME, milliseconds),
    ]
    for part in sizes[0]:
        now, before = (mean(each[part][side] for each in sizes) for side in (0, 1))
        figures = {"now": now, "0.1.0": before}
        rows.append(
            Row(f"{title}: characters of {part}", figures, target and REPLY_SIZE, now / before)
        )
    if mode == "semantic":
        gold = [{n for n, each in enumerate(ids) if each in q["gold"]} for q in queries]
        rows += search_prior.rows(title, [tool["server"] for tool in tools], gold, found)
        requests = [
            (wanted, set(best[:MOST_LIKELY]))
            for query, wanted, best in zip(queries, gold, found, strict=True)
            if query.get("kind") == "task"
        ]
        if requests:
            figures = {"requests": len(requests)}
            figures["all their tools, %"] = 100 * mean(w <= given for w, given in requests)
            figures["at least one, %"] = 100 * mean(bool(w & given) for w, given in requests)
            rows.append(Row(f"{title}: found from the person's own request", figures))
    return rows
