"""Times every page in the route table, for a large company. `python -m bench.pages --help`"""

import argparse
import asyncio
import re
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench import large_company, report
from bench.installation import TRUNKLINE, scratch_database
from bench.large_company import ADMIN, BIG, IN_REVIEW, MEMBER, PERSONAL
from bench.processes import BenchError, Child, environment, listening
from trunkline.app.node import open_node
from trunkline.settings import Environment

TARGET = report.Target("under", 150, " ms")
VISITS = 5
EVER = "period=all"
OF_CALLS = [
    "period=1",
    EVER,
    f"{EVER}&before=1000",
    f"{EVER}&outcome=unknown",
    f"{EVER}&surface=whatsapp&outcome=failed",
    f"{EVER}&tool=tool_4999",
    f"{EVER}&tool=tool_0",
    f"{EVER}&tool=none",
]
# The queries to try on a path. A path that is not here is visited with none.
QUERIES = {
    "/admin/activity": [
        "",
        *OF_CALLS,
        f"{EVER}&connector=service-199&outcome=failed",
        f"{EVER}&person=p9999",
        f"{EVER}&person={ADMIN}",
        f"{EVER}&person={ADMIN}&connector={BIG}&outcome=unknown",
    ],
    "/settings/activity": ["", *OF_CALLS],
    "/admin/connectors/{connector_id}/activity": ["", *OF_CALLS],
    "/admin/connectors/{connector_id}/tools": ["", "page=100", "q=kind+4999", "show=changed"],
    "/admin/connectors/{connector_id}/access": ["", "page=400", "q=person+9999"],
    "/admin/connectors/{connector_id}/connections": ["", "page=180", "q=p8999", "show=missing"],
    "/admin/people": ["", "page=200", "q=person+9999", "show=invited"],
    "/admin/why": [f"person={MEMBER}&connector={BIG}&tool=Tool+4999"],
    "/why": ["", f"connector={BIG}&tool=tool_4999"],
} | {
    f"/{area}/connectors/{{connector_id}}/tools/{page}": ["name=tool_1"]
    for area in ("admin", "settings")
    for page in ("one", "try")
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="a PostgreSQL server to make a scratch database on")
    parser.add_argument("--only", default="", help="time only the addresses that hold this text")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="trunkline-bench-")))
        database = f"sqlite:///{folder / 'trunkline.db'}"
        if options.database_url:
            database = stack.enter_context(scratch_database(options.database_url))
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        print("Filling the database, which takes a few minutes.")
        paths, ids = asyncio.run(_prepare(Environment(folder, database), port))
        env = environment(TRUNKLINE_DATA_DIR=str(folder), TRUNKLINE_DATABASE_URL=database)
        server = stack.enter_context(listening("pages", [TRUNKLINE, "serve"], env))
        chosen = [address for address in _addresses(paths, ids) if options.only in address]
        rows = [_measure(server, address, ids) for address in chosen]
    if not rows:
        raise BenchError(f"No address holds {options.only}.")
    rows.sort(key=lambda row: row.result or 0)
    report.show(rows)
    report.save("pages", rows)
    return int(any(row.verdict == "missed" for row in rows))


async def _prepare(where: Environment, port: int) -> tuple[list[str], dict[str, str]]:
    async with open_node(where) as node:
        ids = await large_company.fill(node.core, f"http://127.0.0.1:{port}/mcp")
        routes = node.doors[""].state.page_routes  # type: ignore[attr-defined]
        return [route.path for route in routes if "GET" in route.methods], ids


def _addresses(paths: list[str], ids: dict[str, str]) -> Iterator[str]:
    if stale := QUERIES.keys() - paths:
        raise BenchError(f"These are no longer pages: {', '.join(stale)}")
    yield f"/admin/connectors/{IN_REVIEW}/access"
    for path in paths:
        values = ids | {"connector_id": BIG, "entry_id": "gmail", "person_id": MEMBER}
        if path.startswith("/settings/connectors/"):
            values["connector_id"] = PERSONAL
        if "/workspaces/" in path:
            values["team_id"] = ids["workspace_id"]
        address = path
        for placeholder, name in re.findall(r"(\{(\w+)[^}]*\})", path):
            address = address.replace(placeholder, values.get(name, "none"))
        for query in QUERIES.get(path, [""]):
            yield f"{address}?{query}".rstrip("?")


def _measure(server: Child, address: str, ids: dict[str, str]) -> report.Row:
    """The first visit also compiles templates and fills caches, so it is shown apart."""
    session = ids["admin" if address.startswith("/admin") else "member"]
    status, first = _visit(server.port, address, session)
    cpu_before = server.cpu_seconds()
    took = median(_visit(server.port, address, session)[1] for _ in range(VISITS))
    cpu = (server.cpu_seconds() - cpu_before) * 1000 / VISITS
    if status >= 500:
        raise BenchError(f"{address} answered {status}. See build/bench/pages.log.")
    figures = {"status": status, "first ms": first, "CPU ms": cpu}
    # A refusal says nothing of how long the page itself would take.
    return report.Row(address, figures, TARGET, took if status < 400 else None)


def _visit(port: int, address: str, session: str) -> tuple[int, float]:
    """Milliseconds to the end of a page, or to the start of a stream."""
    headers = {"Cookie": f"trunkline_session={session}", "Accept": "text/html"}
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        started = time.perf_counter()
        connection.request("GET", address, headers=headers)
        response = connection.getresponse()
        if not response.chunked:
            response.read()
        return response.status, (time.perf_counter() - started) * 1000


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
