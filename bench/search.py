"""Tool search: how often it finds the right tool, how fast, and how much prompt it saves.

    python bench/search.py DATA [--model FOLDER]

Each folder in DATA holds `tools.jsonl` (MCP definitions, each with its `server`) and
`queries.jsonl` (`query`, and `gold`, a list of "server/name"). Any gold tool makes a hit.
"""

import argparse
import asyncio
import hashlib
import json
import os
import statistics
import time
from pathlib import Path

from trunkline.broker.search import ToolSearch, document


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def prompt_size(tools):
    fields = ("name", "description", "inputSchema")
    shown = [{field: tool.get(field) for field in fields} for tool in tools]
    return len(json.dumps(shown, ensure_ascii=False, separators=(",", ":")))


async def measure(folder, mode, model):
    tools, queries = read_lines(folder / "tools.jsonl"), read_lines(folder / "queries.jsonl")
    documents = [
        document(hashlib.sha256(json.dumps(tool).encode()).hexdigest(), tool["server"], tool)
        for tool in tools
    ]
    os.environ["TRUNKLINE_EMBEDDING_MODEL"] = "off" if mode == "keyword" else ""
    search = ToolSearch(model)
    started = time.process_time()
    await search.prepare(documents)
    indexed = time.process_time()
    if search.status().mode != mode:
        raise SystemExit(search.status().detail)
    found = [await search.search(query["query"], documents, 5) for query in queries]
    milliseconds = (time.process_time() - indexed) * 1000 / len(queries)
    await search.close()

    ids = [f"{tool['server']}/{tool['name']}" for tool in tools]
    hits = [[ids[n] in q["gold"] for n in best] for q, best in zip(queries, found, strict=True)]
    first, five = (statistics.mean(any(row[:depth]) for row in hits) for depth in (1, 5))
    sent = statistics.mean(prompt_size(tools[n] for n in best) for best in found)
    whole = prompt_size(tools)
    print(
        f"| {folder.name} | {len(tools):,} | {mode} | {first:.1%} | {five:.1%} "
        f"| {milliseconds:.2f} | {indexed - started:.1f} "
        f"| {sent:,.0f} of {whole:,} ({1 - sent / whole:.1%} saved) |"
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, default=Path("build/embedding-model"))
    options = parser.parse_args()
    folders = sorted(path.parent for path in options.data.glob("*/queries.jsonl"))
    if not folders:
        parser.error(f"no folder in {options.data} holds a queries.jsonl")
    print("| Set | Tools | Mode | hit@1 | hit@5 | CPU ms a query | CPU s to index | Characters |")
    print("|---" * 8 + "|")
    for folder in folders:
        for mode in ("keyword", "semantic"):
            await measure(folder, mode, options.model)


if __name__ == "__main__":
    asyncio.run(main())
