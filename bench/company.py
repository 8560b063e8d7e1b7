"""Fills a database with a company: its people, connectors and three months of calls."""

import random
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from sqlalchemy import Table, select

from bench.installation import Installation
from bench.processes import free_port
from trunkline import settings
from trunkline.app.assembly import open_node
from trunkline.assistant import conversations
from trunkline.broker import Call, NeedsApproval, activity, history
from trunkline.broker.history.tables import activity_hours, activity_rolled
from trunkline.broker.tables import activity as activity_table
from trunkline.connections import registry as connections
from trunkline.connections.tables import connections as connections_table
from trunkline.connectors import (
    Auth,
    AuthKind,
    Connector,
    Credential,
    grants,
    icons,
    listings,
    registry,
    review,
)
from trunkline.connectors.classes import ToolChange
from trunkline.people import Caller, audit, teams, tokens
from trunkline.people.signin import sessions
from trunkline.people.tables import memberships, people
from trunkline.people.tables import tokens as tokens_table
from trunkline.policy import Surface
from trunkline.provisioning import access_review
from trunkline.store import Tx

SIZES = (1000, 10_000)
PEOPLE_A_TEAM = PEOPLE_A_CONNECTOR = 50
CALLS_A_PERSON, USUAL_TOOLS = 100, 25
SPELLS, SPELL_HOURS, HOUR = 11, 8 * 24, 3600  # 88 days, so that no call is due for deletion
ADMIN, MEMBER = "p0", "p1"  # the two busiest people
BIG, IN_REVIEW, PERSONAL = "service-0", "service-1", "personal"


@dataclass
class Company:
    installation: Installation
    people: int
    ids: dict[str, str]  # two session secrets, and the ids that pages take
    pages: list[str]


async def fill(installation: Installation, size: int) -> Company:
    async with open_node(installation.where) as node:
        core, never_called = node.core, f"http://127.0.0.1:{free_port()}/mcp"
        ids = await core.db.write(_people, size)
        await core.db.write(_connectors, size, never_called, ids["team_id"])
        calls = _first_spell(size, core.clock.now())
        await core.db.write(Tx.insert, activity_table, calls)
        await history.roll_up(core.db)
        await core.db.write(_repeat_the_spell, len(calls))
        caller = Caller(person_id=MEMBER, surface=Surface.AGENT, client_id="b", client_name="Bench")
        waiting = await core.broker.call(caller, Call(f"{BIG}__tool_0", {"query": "hello"}))
        assert isinstance(waiting, NeedsApproval), waiting
        routes = node.doors[""].state.page_routes  # type: ignore[attr-defined]
        pages = [route.path for route in routes if "GET" in route.methods]
        return Company(installation, size, ids | {"approval_id": waiting.id}, pages)


def _people(tx: Tx, size: int) -> dict[str, str]:
    count = size // PEOPLE_A_TEAM
    settings.update(tx, {"custom_connectors": "everyone", "approval_minutes": 600})
    usual = {"active": True, "created_at": tx.now}
    rows = [
        {"id": f"p{n}", "email": f"p{n}@example.com", "name": f"Person {n}", **usual}
        | {"role": "member" if n else "admin"}
        for n in range(size)
    ]
    tx.insert(people, rows)
    everybody = teams.ensure(tx, "group", "Everybody")
    small = [teams.ensure(tx, ("group", "workspace")[n % 2], f"Team {n}") for n in range(count)]
    joined = [(team, f"p{n}") for n in range(size) for team in (everybody, small[n % count])]
    tx.insert(memberships, [{"team_id": t, "person_id": p, "viewer": False} for t, p in joined])
    for n in range(size):
        audit.record(tx, "added the member", f"p{n}@example.com")
    tokens.create(tx, MEMBER, "Bench")
    chats = [conversations.create(tx, MEMBER, f"Question {n}") for n in range(200)]
    return {
        "admin": sessions.start(tx, ADMIN),
        "member": sessions.start(tx, MEMBER),
        "team_id": everybody,
        "workspace_id": small[1],
        "chat_id": chats[0],
        "client_id": tx.first(tokens_table.select()).client_id,
    }


def _connectors(tx: Tx, size: int, url: str, everybody: str) -> None:
    for n in range(size // PEOPLE_A_CONNECTOR):
        auth = Auth(kind=AuthKind.NONE if n % 2 else AuthKind.TOKEN)
        connector = Connector(id=f"service-{n}", name=f"Service {n}", url=url, auth=auth)
        registry.insert(tx, connector)
        tools = [_tool(number) for number in range(USUAL_TOOLS if n else size // 2)]
        listing = listings.record(tx, connector.id, tools, None)
        if n % 10 == 0:  # the server rewrites one tool in five
            tools[1::5] = [tool | {"title": "Renamed"} for tool in tools[1::5]]
            listing = listings.record(tx, connector.id, tools, listing)
        if auth.uses_connections:
            _connect(tx, connector, listing, 200 if n else size * 9 // 10)
        else:
            registry.update(tx, connector.id, listing=listing)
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
    registry.insert(tx, own)
    listing = listings.record(tx, own.id, map(_tool, range(USUAL_TOOLS)), None)
    registry.update(tx, own.id, listing=listing)


def _tool(number: int) -> dict[str, Any]:
    """About 1 KB, as real definitions are."""
    text = {"type": "string", "description": "What to look for, in the service's syntax. " * 2}
    return {
        "name": f"tool_{number}",
        "description": f"Finds records of kind {number}, newest first, with their owners. " * 5,
        "inputSchema": {"properties": dict.fromkeys(("query", "owner", "since", "sort"), text)},
        "annotations": {"readOnlyHint": number % 3 > 0},
    }


def _connect(tx: Tx, connector: Connector, listing: str, count: int) -> None:
    usual = {"connector_id": connector.id, "label": "default", "listing": listing}
    times = {"tools_read_at": tx.now, "created_at": tx.now, "last_used_at": tx.now}
    rows = [
        {
            "id": f"{connector.id}-{n}",
            "person_id": f"p{n}",
            "account": f"account{n}@example.com",
            "state": "needs_reconnecting" if n % 100 == 99 else "working",
            "secret": connections.seal(tx, f"{connector.id}-{n}", Credential("", token="unused")),
            **usual,
            **times,
        }
        for n in range(count)
    ]
    tx.insert(connections_table, rows)


def _first_spell(size: int, now: float) -> list[dict[str, Any]]:
    """Use falls off by rank: the busiest person makes a tenth of all calls."""
    dice, calls = random.Random(0), size * CALLS_A_PERSON // SPELLS + 1
    start = (now // HOUR - SPELLS * SPELL_HOURS) * HOUR

    def by_rank(count: int) -> list[int]:
        weights = list(accumulate(1 / rank for rank in range(1, count + 1)))
        return dice.choices(range(count), cum_weights=weights, k=calls)

    columns = zip(
        by_rank(size),
        by_rank(size // PEOPLE_A_CONNECTOR),
        by_rank(size // 2),
        dice.choices(list(Surface), [40, 40, 10, 9, 1, 0.002], k=calls),
        dice.choices(history.OUTCOMES, [900, 20, 10, 0.02, 30, 30, 10, 1], k=calls),
        strict=True,
    )
    return [
        activity.Entry(
            at=start + SPELL_HOURS * HOUR * n / calls,
            person_id=f"p{person}",
            connector_id=f"service-{connector}",
            tool=f"tool_{tool % USUAL_TOOLS if connector else tool}",
            surface=surface,
            client="Claude Code",
            outcome=outcome,
            reason="tool_off" if outcome == "refused" else None,
            duration_ms=dice.expovariate(1 / 300),
            argument_names="query, sort",
        )._asdict()
        for n, (person, connector, tool, surface, outcome) in enumerate(columns)
    ]


def _repeat_the_spell(tx: Tx, calls: int) -> None:
    """Copying the calls and their hourly sums is many times quicker than making them afresh."""

    def copy(table: Table, which: Any, order: Any, **shifts: int) -> None:
        columns = [column for column in table.c if column.name != "id"]
        shifted = (c + shifts[c.name] if c.name in shifts else c for c in columns)
        rows = select(*shifted).where(which).order_by(*order)
        tx.execute(table.insert().from_select(columns, rows))

    if tx.connection.dialect.name == "sqlite":
        tx.connection.exec_driver_sql("PRAGMA cache_size=-1000000")  # KB, to hold every index
    call, summed = activity_table.c, activity_hours.c
    for spell in range(1, SPELLS):
        hours, ids = spell * SPELL_HOURS, spell * calls
        copy(activity_table, call.id <= calls, [call.id], at=hours * HOUR)
        copy(activity_hours, summed.last_id <= calls, [], hour=hours, first_id=ids, last_id=ids)
    tx.execute(activity_rolled.update().values(last_id=SPELLS * calls))
