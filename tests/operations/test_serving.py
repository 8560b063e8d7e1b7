import asyncio
import json
import logging

import httpx2
import psutil
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.calls import call_tool
from tests.support.inspecting_proxy import inspecting_proxy, secured
from tests.support.mcp_servers import serve_http, until
from tests.support.world import World
from trunkline.calls.call import Answer
from trunkline.core import open_core
from trunkline.errors import Problem
from trunkline.operations import logs, nodes
from trunkline.server.serving import register_url
from trunkline.settings import Environment

MARKER = "marker-51c0de"


async def until_nodes(core, count):
    while len(alive := await core.db.read(nodes.alive)) < count:
        await asyncio.sleep(0.05)
    return alive


@pytest.mark.parametrize("database_kind", ["postgres"])
async def test_workers_share_a_port_and_metrics_and_are_replaced(core, world, desk, processes):
    token = await world.token(await world.person())
    served = await processes.serve("--workers", "2", TRUNKLINE_METRICS_TOKEN="m")
    first, _ = await until_nodes(core, 2)
    await asyncio.gather(*(call_tool(served.url, token, "desk__whoami") for _ in range(20)))
    await call_tool(served.url, token, f"{MARKER}__tool")
    async with httpx2.AsyncClient(base_url=served.url) as http:
        assert (await http.get("/metrics")).status_code == 401
        shown = (await http.get("/metrics", headers={"Authorization": "Bearer m"})).text
    assert 'calls_total{connector="desk",outcome="answer",reason="",surface="agent"} 20.0' in shown
    assert MARKER not in shown

    children = psutil.Process(served.process.pid).children()
    next(child for child in children if f"process {child.pid})" in first.name).kill()
    await until_nodes(core, 3)
    children = psutil.Process(served.process.pid).children()
    await served.kill()
    await until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_stop_finishes_its_calls_and_flushes_its_traces(world, desk, processes, start_peer):
    spans = []

    async def collect(request):
        exported = ExportTraceServiceRequest.FromString(await request.read())
        spans.extend(exported.resource_spans[0].scope_spans[0].spans)
        return web.Response()

    collector = await start_peer(serve_http(collect))
    processes.forked = False
    served = await processes.serve(
        OTEL_EXPORTER_OTLP_ENDPOINT=collector, TRUNKLINE_LOG_FORMAT="json"
    )
    token = await world.token(await world.person())
    calling = asyncio.create_task(call_tool(served.url, token, "desk__wait", text=MARKER))
    await until(lambda: desk.calls)
    served.process.terminate()
    await until(
        lambda: all(
            c.status != "LISTEN" for c in psutil.Process(served.process.pid).net_connections()
        )
    )
    desk.release.set()
    assert (await calling)["content"][0]["text"] == MARKER
    assert await served.process.wait() == 0
    assert [span.name for span in spans] == ["execute_tool wait"]
    assert MARKER not in str(spans)
    assert json.loads(served.log.read_text().splitlines()[0])["level"] == "info"


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_traces_go_through_the_proxy_and_trust_its_ca(world, processes, start_peer):
    exports = []

    async def collect(request):
        exports.append(await request.read())
        return web.Response()

    collector = secured(await start_peer(serve_http(collect)))
    served = await processes.serve(OTEL_EXPORTER_OTLP_ENDPOINT=collector)
    async with inspecting_proxy() as network:
        await world.settings(**network)
        await call_tool(served.url, await world.token(await world.person()), "no__tool")
        served.process.terminate()
        await served.process.wait()
    assert [b"execute_tool" in export for export in exports] == [True]


async def test_the_rate_limit_counts_other_nodes_calls(world, desk, environment, clock):
    await world.settings(calls_per_minute=20)
    ben = await world.person()
    for _ in range(18):
        await world.call(ben, "desk__whoami")
    async with open_core(environment, clock) as other:
        for _ in range(2):
            assert isinstance(await World(other).call(ben, "desk__whoami"), Answer)
        await other.pipeline._rate_limit._recent[ben.id].looking  # it counts in the background
        refused = await World(other).call(ben, "desk__whoami")
    assert refused.reason == "rate_limited"


@pytest.mark.parametrize("formatter", [logs.TextFormatter(), logs.JsonFormatter()])
def test_a_log_line_holds_no_exceptions_text_and_cannot_be_forged(formatter):
    try:
        raise ValueError(MARKER)
    except ValueError as error:
        failure = (ValueError, error, error.__traceback__)
    record = logging.LogRecord("trunkline", logging.ERROR, "", 0, "%s", ("a\nforged",), failure)
    line = formatter.format(record)
    assert "ValueError" in line
    assert MARKER not in line
    assert "\nforged" not in line


@pytest.mark.parametrize("database_kind", ["sqlite"])
@pytest.mark.parametrize("workers", ["1", "2"])
async def test_a_node_that_cannot_start_says_why_and_not_that_it_runs(processes, tmp_path, workers):
    (tmp_path / "missing" / "opentelemetry" / "exporter").mkdir(parents=True)
    (tmp_path / "missing/opentelemetry/exporter/__init__.py").write_text("raise ImportError")
    without_extra = {"PYTHONPATH": str(tmp_path / "missing"), "OTEL_EXPORTER_OTLP_ENDPOINT": "x"}
    processes.forked = False
    with pytest.raises(AssertionError, match="`traces` extra") as failure:
        await processes.serve("--workers", workers, **without_extra)
    assert "is running" not in str(failure.value)


async def test_only_its_owner_can_read_a_new_database(tmp_path):
    async with open_core(Environment(tmp_path, f"sqlite:///{tmp_path}/db", None)):
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.glob("db*")}
    assert modes == {"db": 0o600, "db-wal": 0o600, "db-shm": 0o600}


async def test_a_second_machine_needs_a_public_url(core, world, monkeypatch):
    async with nodes.announced(core, "http://127.0.0.1:8400"):
        await core.db.write(register_url, "http://127.0.0.1:8400")
        monkeypatch.setattr(nodes.socket, "gethostname", lambda: "another-machine")
        with pytest.raises(Problem, match="public_url must be set"):
            await core.db.write(register_url, "http://127.0.0.1:8400")
        await world.settings(public_url="https://trunkline.example.com")
        url, _ = await core.db.write(register_url, "http://127.0.0.1:8400")
    assert url == "https://trunkline.example.com"
