"""The company's connectors, with their tools, grants and connections."""

import json
from typing import Any

from bench.company.staff import MEMBER
from tests.support.rest_api import SHOP
from trunkline.backends.openapi_source import OpenApiSource, compressed
from trunkline.connections import connections
from trunkline.connections.tables import connections as connections_table
from trunkline.connections.tables import slots
from trunkline.connectors import (
    Auth,
    AuthKind,
    Connector,
    Credential,
    connectors,
    grants,
    icons,
    listings,
    review,
)
from trunkline.connectors.tool_rules import ToolChange
from trunkline.provisioning import access_review
from trunkline.store import Tx

PEOPLE_A_CONNECTOR, USUAL_TOOLS = 50, 25
BIG, IN_REVIEW, PERSONAL = "service-0", "service-1", "personal"
OWN_CONNECTION = f"{BIG}-1"  # the member's


def add(tx: Tx, size: int, url: str, everybody: str) -> None:
    for n in range(size // PEOPLE_A_CONNECTOR):
        auth = Auth(kind=AuthKind.NONE if n % 2 else AuthKind.TOKEN)
        connector = Connector(id=f"service-{n}", name=f"Service {n}", url=url, auth=auth)
        connectors.insert(tx, connector)
        tools = [definition(number) for number in range(USUAL_TOOLS if n else size // 2)]
        listing = listings.record(tx, connector.id, tools, None)
        if n % 10 == 0:  # the server rewrites one tool in five
            tools[1::5] = [tool | {"title": "Renamed"} for tool in tools[1::5]]
            listing = listings.record(tx, connector.id, tools, listing)
        if auth.uses_connections:
            _connect(tx, connector, listing, 200 if n else size * 9 // 10)
        else:
            connectors.update(tx, connector.id, listing=listing)
        by_name = frozenset(f"p{number}" for number in range(20 if n else size))
        grants.replace(
            tx, connector.id, grants.Grants(people=by_name, teams=frozenset([everybody]))
        )
    review.change(tx, BIG, "tool_0", ToolChange(enabled=True))
    icons.keep(tx, BIG, icons.Icon("image/svg+xml", b"<svg xmlns='http://www.w3.org/2000/svg'/>"))
    access_review.begin(tx, IN_REVIEW, {})
    own = Connector(
        id=PERSONAL, name="Own", url=url, auth=Auth(kind=AuthKind.NONE), owner_id=MEMBER
    )
    connectors.insert(tx, own)
    listing = listings.record(tx, own.id, map(definition, range(USUAL_TOOLS)), None)
    connectors.update(tx, own.id, listing=listing)
    source = OpenApiSource(upload=compressed(json.dumps(SHOP).encode()))
    for rest_api in (IN_REVIEW, PERSONAL):  # for the Operations tab
        connectors.update(tx, rest_api, openapi=source)


def definition(number: int) -> dict[str, Any]:
    """About 1 KB, as real definitions are."""
    text = {"type": "string", "description": "What to look for, in the service's syntax. " * 2}
    properties = dict.fromkeys(("query", "owner", "since", "sort"), text)
    return {
        "name": f"tool_{number}",
        "description": f"Finds records of kind {number}, newest first, with their owners. " * 5,
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": number % 3 > 0},
    }


def _connect(tx: Tx, connector: Connector, listing: str, count: int) -> None:
    usual = {"connector_id": connector.id, "label": "default", "listing": listing}
    times = {"tools_read_at": tx.now, "created_at": tx.now, "last_used_at": tx.now}
    rows = [
        {
            "id": f"{connector.id}-{n}",
            "slot_id": f"{connector.id}-{n}",
            "person_id": f"p{n}",
            "account": f"account{n}@example.com",
            "state": "needs_reconnecting" if n % 100 == 99 else "working",
            "secret": connections.seal(tx, f"{connector.id}-{n}", Credential("", token="unused")),
            **usual,
            **times,
        }
        for n in range(count)
    ]
    tx.insert(slots, [{"id": row["slot_id"]} for row in rows])
    tx.insert(connections_table, rows)
