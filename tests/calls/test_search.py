import asyncio
import functools
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.ports import free_port
from trunkline.errors import Unavailable
from trunkline.search import StoredVectors, ToolSearch, document, semantic
from trunkline.search.keywords import KeywordIndex
from trunkline.search.semantic import KEPT_SECONDS

MODEL = Path(__file__).parents[2] / "build" / "embedding-model"


def tool(connector, name, description="", **properties):
    definition = {"name": name, "description": description}
    return document(name, connector, definition | {"inputSchema": {"properties": properties}})


TOOLS = [
    tool("Gmail", "search_threads", "Finds mail in the inbox."),
    tool("GitHub", "listIssues", "Lists a repository's issues.", state={"enum": ["closed"]}),
    tool("Linear", "list_issues", "Lists a team's issues, and lists issues again."),
    tool("Calendar", "create_event", "Schedules a meeting."),
    tool("Forecast", "get_weather", "Rain and temperature for a city."),
    tool("地图", "route", "规划驾车路线"),
    tool("Bistro", "book", "Réserver une table"),
]


@pytest.fixture
async def searches(monkeypatch, tmp_path, clock):
    """Makes a ToolSearch with TRUNKLINE_EMBEDDING_MODEL set to `model`."""
    made = []

    def make(model="off", store=None):
        if model == MODEL:
            assert MODEL.is_dir(), f"Run: trunkline download-model {MODEL}"
        monkeypatch.setenv("TRUNKLINE_EMBEDDING_MODEL", str(model))
        made.append(ToolSearch(tmp_path / "model", store, clock))
        return made[-1]

    yield make
    for search in made:
        await search.close()


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("searching my THREAD", 0),
        ("github issues", 1),
        ("closed", 1),
        ("listIssues", 1),
        ("Linear issue", 2),
        ("ｍｅｅｔｉｎｇ", 3),
        ("去机场的路线", 5),
        ("reserver", 6),
    ],
)
async def test_keywords_find_a_tool_however_they_are_written(searches, query, best):
    assert await searches().search(query, TOOLS, 1) == [best]


@pytest.mark.parametrize("query", ["", "  ", "the of", "zebra", "?!"])
async def test_a_query_that_matches_nothing_finds_nothing(searches, query):
    assert await searches().search(query, TOOLS, 5) == []


async def test_each_person_searches_their_own_list(searches):
    search = searches()
    for count in range(70):  # More lists than are kept.
        others = [tool("Other", f"tool_{number}") for number in range(count)]
        assert await search.search("weather", [*others, TOOLS[4]], 5) == [count]
        assert await search.search("weather", others, 5) == []


async def test_thirty_people_with_their_own_tools_are_each_indexed_once(searches, monkeypatch):
    built, build = [], KeywordIndex.build
    monkeypatch.setattr(KeywordIndex, "build", lambda tools: built.append(tools) or build(tools))
    search = searches()
    lists = [[tool(f"Own {person}", f"tool_{n}") for n in range(466)] for person in range(30)]
    for own in lists * 3:
        assert await search.search("465", own, 1) == [465]
    assert len(built) == 30


async def test_an_odd_definition_is_still_found(searches):
    odd = {"name": "ping", "description": 4, "annotations": [], "inputSchema": {"properties": 1}}
    assert await searches().search("ping", [document("key", "Net", odd)], 5) == [0]


async def test_indexing_yields_to_other_work_and_survives_a_caller_who_leaves(searches):
    search, many = searches(), [tool("Big", f"tool_{number}") for number in range(2000)]
    leaving, staying = (asyncio.create_task(search.search("1999", many, 1)) for _ in range(2))
    for _ in range(100):
        await asyncio.sleep(0)
    assert leaving.cancel()
    assert await staying == [1999]


async def test_the_model_finds_a_tool_by_meaning_once_it_is_ready(searches):
    search = searches(MODEL)
    assert await search.search("inbox", TOOLS, 5) == [0]
    await search.prepare(TOOLS)
    assert search.status().mode == "semantic"
    assert await searches().search("will I need an umbrella", TOOLS, 1) == []
    assert await search.search("will I need an umbrella", TOOLS, 1) == [4]
    assert len(await search.search("\ud83d", TOOLS, 2)) == 2
    await search.prepare(TOOLS[:1])
    assert await search.search("will I need an umbrella", TOOLS[:1], 5) == [0]


class WatchedVectors(StoredVectors):
    saved = 0
    is_down = False

    async def save(self, model, vectors):
        if self.is_down:
            raise Unavailable("The database is away.")
        self.saved += len(vectors)
        await super().save(model, vectors)


async def test_a_definition_is_embedded_once_across_lists_and_restarts(searches, db):
    store = WatchedVectors(db)
    first = searches(MODEL, store)
    await asyncio.gather(first.prepare(TOOLS[:5]), first.prepare(TOOLS[2:6]))
    assert store.saved == 6
    restarted = searches(MODEL, store)
    await restarted.prepare(TOOLS)
    assert store.saved == 7
    assert await restarted.search("will I need an umbrella", TOOLS, 1) == [4]


async def test_keywords_serve_through_a_database_outage(searches, db):
    store = WatchedVectors(db)
    search, store.is_down = searches(MODEL, store), True
    await search.prepare(TOOLS)
    assert await search.search("inbox", TOOLS, 5) == [0]
    store.is_down = False
    await search.prepare(TOOLS)
    await search.prepare(TOOLS)  # The first may have joined the failing attempt.
    assert await search.search("will I need an umbrella", TOOLS, 1) == [4]


async def test_vectors_are_kept_by_model_and_old_ones_go(db, clock):
    store = StoredVectors(db)
    await store.save("one", {"a": b"1"})
    assert await store.load("one", ["a", "b"]) == {"a": b"1"}
    assert await store.load("two", ["a"]) == {}
    clock.advance(KEPT_SECONDS + 1)
    await store.save("one", {"b": b"2"})
    assert await store.load("one", ["a", "b"]) == {"b": b"2"}


async def test_a_missing_model_is_explained_and_tried_again_later(searches, tmp_path, clock):
    search = searches(tmp_path / "chosen")
    await search.prepare(TOOLS)
    assert "could not be loaded" in search.status().detail
    (tmp_path / "chosen").symlink_to(MODEL)
    await search.prepare(TOOLS)
    assert search.status().mode == "keyword"
    clock.advance(semantic.RETRY_SECONDS)
    await search.prepare(TOOLS)
    assert search.status().mode == "semantic"


class Hub(http.server.SimpleHTTPRequestHandler):
    """Serves the model's files as the hub would, after refusing the first request."""

    def send_head(self):
        self.server.requests += 1
        if self.server.requests == 1:
            return self.send_error(404)
        self.path = self.path.split("/resolve/")[-1].partition("/")[2]
        return super().send_head()

    def end_headers(self):
        self.send_header("ETag", f'"{len(self.path)}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        super().end_headers()


def run_python(script, **environment):
    prelude = (
        "import asyncio, pathlib, sys\n"
        "from trunkline.search import ToolSearch, document, semantic\n"
        "tools = [document('key', 'Mail', {'name': 'send'})]\n"
    )
    # The hub's client reads its settings on import, so these tests need a process of their own.
    inherited = {k: v for k, v in os.environ.items() if not k.upper().endswith("_PROXY")}
    done = subprocess.run(
        [sys.executable, "-c", prelude + script],
        env=inherited | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_model_is_downloaded_on_first_search_and_again_after_a_failure(tmp_path):
    script = f"""
async def main():
    semantic.RETRY_SECONDS = 0
    search = ToolSearch(pathlib.Path({str(tmp_path / "model")!r}))
    print(await search.search("send", tools, 5))
    for _ in range(2):
        await search.prepare(tools)
        print(search.status().detail)
asyncio.run(main())
"""
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Hub, directory=MODEL)) as hub:
        hub.requests = 0
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            found, failed, ready = run_python(
                script,
                HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
                HF_HOME=str(tmp_path / "home"),
                TRUNKLINE_EMBEDDING_MODEL="",
            )
        finally:
            hub.shutdown()
    assert found == "[0]" and "could not be downloaded" in failed and "by meaning" in ready


def test_the_model_is_downloaded_through_the_proxy_that_is_set(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Hub, directory=MODEL)) as proxy:
        proxy.requests = 1
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        script = f"""
from trunkline import settings
from trunkline.core import open_core
async def main():
    async with open_core(settings.Environment.from_process()) as core:
        await core.db.write(settings.update, {{"proxy": "http://127.0.0.1:{proxy.server_port}"}})
        await core.settings()
        await core.search.prepare(tools)
        print(core.search.status().mode)
asyncio.run(main())
"""
        try:
            assert run_python(
                script,
                HF_ENDPOINT=f"http://127.0.0.1:{free_port()}",
                HF_HOME=str(tmp_path / "home"),
                TRUNKLINE_DATA_DIR=str(tmp_path / "data"),
                TRUNKLINE_EMBEDDING_MODEL="",
            ) == ["semantic"]
        finally:
            proxy.shutdown()


def test_keyword_search_imports_no_heavy_library():
    script = """
print(asyncio.run(ToolSearch(pathlib.Path()).search("send", tools, 5)))
print({"numpy", "onnxruntime", "huggingface_hub"} & sys.modules.keys())
"""
    assert run_python(script) == ["[0]", "set()"]
