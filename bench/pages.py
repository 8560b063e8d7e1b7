"""Every page in the route table, for a company and one ten times its size."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from bench import report, stopwatch
from bench.company import Company
from bench.company.connectors import BIG, IN_REVIEW, OWN_CONNECTION, PEOPLE_A_CONNECTOR, PERSONAL
from bench.company.staff import ADMIN, MEMBER
from bench.plan import Plan
from bench.processes import BenchError, Child

EVER = "period=all"
OF_CALLS = [
    "period=1",
    EVER,
    f"{EVER}&before=1000",
    f"{EVER}&outcome=unknown",
    f"{EVER}&surface=whatsapp&outcome=failed",
    f"{EVER}&tool=tool_{{tool}}",
    f"{EVER}&tool=tool_0",
    f"{EVER}&tool=none",
]
# The queries to try on a path. A path that is not here is visited with none.
QUERIES = {
    "/admin/activity": [
        "",
        *OF_CALLS,
        f"{EVER}&connector=service-{{connector}}&outcome=failed",
        f"{EVER}&person=p{{person}}",
        f"{EVER}&person={ADMIN}",
        f"{EVER}&person={ADMIN}&connector={BIG}&outcome=unknown",
    ],
    "/settings/activity": ["", *OF_CALLS],
    "/admin/connectors/{connector_id}/activity": ["", *OF_CALLS],
    "/admin/connectors/{connector_id}/tools": [
        "",
        "page={tool_page}",
        "q=kind+{tool}",
        "show=changed",
        "show=unused",
    ],
    "/admin/connectors/{connector_id}/access": ["", "page={access_page}", "q=person+{person}"],
    "/admin/connectors/{connector_id}/connections": [
        "",
        "page={connected_page}",
        "q=p{connected}",
        "show=missing",
    ],
    "/admin/connectors/{connector_id}/operations/edit": ["name=listOrders"],
    "/settings/connectors/{connector_id}/operations/edit": ["name=listOrders"],
    "/admin/people": ["", "page={people_page}", "q=person+{person}", "show=invited"],
    "/admin/why": [f"person={MEMBER}&connector={BIG}&tool=Tool+{{tool}}"],
    "/admin/webhooks/{webhook_id}": ["", "page={delivery_page}", "failed=1"],
    "/authorize": ["{consent}"],
    "/chat": ["", "page=4"],
    "/chat/{chat_id}/earlier": ["before=240"],
    "/chat/{chat_id}/events": ["cursor={last_turn}"],
    "/tasks/{task_id}": ["", "page=10"],
    "/why": ["", f"connector={BIG}&tool=tool_{{tool}}"],
} | {
    f"/{area}/connectors/{{connector_id}}/tools/{page}": ["name=tool_1"]
    for area in ("admin", "settings")
    for page in ("one", "try")
}
# By how a path starts: the placeholder that means something else there, and the id that it takes.
OWN_IDS = {
    "/admin/connectors/{connector_id}/operations": ("connector_id", "rest_api_id"),
    "/admin/people/workspaces/": ("team_id", "workspace_id"),
    "/app-connect/": ("secret", "connect_link"),
    "/invitation/": ("secret", "invitation"),
    "/settings/connectors/": ("connector_id", "personal_id"),
    "/setup/": ("secret", "first_admin_link"),
}
FOR_STRANGERS = ("/app-connect/", "/invitation/", "/setup/", "/signin")
# In real use these wait for a provider or a registry, so their refusal is what is timed.
EXPECTED_REFUSALS = {
    "/connectors/callback": 422,
    "/signin/provider/callback": 403,
    "/admin/connectors/new/registry/add": 403,
}


def run(plan: Plan) -> Iterator[report.Row]:
    for company in plan.companies():
        with company.installation.serving() as server:
            rows = [measure(server, at, company.ids, plan.rounds) for at in addresses(company)]
            megabytes = server.megabytes()
        yield from stopwatch.summary("pages", company.people, rows, megabytes)


def addresses(company: Company) -> Iterator[str]:
    paths, size = company.pages, company.people
    ids = company.ids | {
        "connection_id": OWN_CONNECTION,
        "connector_id": BIG,
        "entry_id": "gmail",
        "issuer": "any",
        "name": "telegram",
        "person_id": MEMBER,
        "personal_id": PERSONAL,
        "rest_api_id": IN_REVIEW,
    }
    last = {
        "person": size - 1,
        "connected": size * 9 // 10 - 1,
        "tool": size // 2 - 1,
        "connector": size // PEOPLE_A_CONNECTOR - 1,
        "tool_page": size // 100,
        "access_page": size // 25,
        "connected_page": size * 9 // 500,
        "people_page": size // 50,
        "delivery_page": size // 25,
    }
    if stale := QUERIES.keys() - paths:
        raise BenchError(f"These are no longer pages: {', '.join(stale)}")
    yield f"/admin/connectors/{IN_REVIEW}/access"
    yield "/admin/channels/whatsapp"
    yield f"/approvals/{ids['approval_of_a_document']}"
    for path in paths:
        own = (pair for start, pair in OWN_IDS.items() if path.startswith(start))
        values = ids | {name: ids[meant] for name, meant in own}
        address = path
        for placeholder, name in re.findall(r"(\{(\w+)[^}]*\})", path):
            address = address.replace(placeholder, values.get(name, "none"))
        for query in QUERIES.get(path, [""]):
            yield f"{address}?{query.format(**last, **ids)}".rstrip("?")


def measure(server: Child, address: str, ids: dict[str, str], visits: int) -> report.Row:
    """The first visit also fills caches and imports libraries, so it is shown apart."""
    session = ids["admin" if address.startswith("/admin") else "member"]
    if address.startswith(FOR_STRANGERS):
        session = ""
    status, first = _visit(server.port, address, session)
    cpu_before = server.own_cpu_seconds()
    took = median(_visit(server.port, address, session)[1] for _ in range(visits))
    cpu = (server.own_cpu_seconds() - cpu_before) * 1000 / visits
    # Any other refusal says nothing of how long the page itself would take.
    if status >= 400 and status != EXPECTED_REFUSALS.get(address.removesuffix("/any")):
        raise BenchError(
            f"{address} answered {status}. Give the company what it shows, "
            "or see build/bench/trunkline.log."
        )
    figures = {"status": status, "first ms": first, "CPU ms": cpu}
    return report.Row(address, figures, stopwatch.TARGET, took)


def _visit(port: int, address: str, session: str) -> tuple[int, float]:
    """Milliseconds to the end of a page, or to the start of a download."""
    headers = {"Cookie": f"__Host-trunkline_session={session}", "Accept": "text/html"}
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        started = time.perf_counter()
        connection.request("GET", address, headers=headers)
        response = connection.getresponse()
        if not response.getheader("content-disposition"):
            response.read()
        return response.status, (time.perf_counter() - started) * 1000
