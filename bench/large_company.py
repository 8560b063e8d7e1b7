"""Fills a database to the size at which every page must still be quick."""

import random
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from trunkline import settings
from trunkline.assistant import conversations
from trunkline.broker import Call, NeedsApproval, activity, history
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
from trunkline.core import Core
from trunkline.people import Caller, audit, teams, tokens
from trunkline.people.signin import sessions
from trunkline.people.tables import memberships, people
from trunkline.people.tables import tokens as tokens_table
from trunkline.policy import Surface
from trunkline.provisioning import access_review
from trunkline.store import Tx

PEOPLE, TEAMS, CONNECTORS, CALLS = 10_000, 200, 200, 1_000_000
MOST_TOOLS, USUAL_TOOLS = 5000, 25
DAYS, DAY = 89, 86_400
ADMIN, MEMBER = "p0", "p1"  # the two busiest people
BIG, IN_REVIEW, PERSONAL = "service-0", "service-1", "personal"


async def fill(core: Core, url: str) -> dict[str, str]:
    """Returns two session secrets and the ids that pages take. `url` is never called."""
    ids = await core.db.write(_people)
    await core.db.write(_connectors, url, ids["team_id"])
    for rows in _calls(core.clock.now()):
        await core.db.write(Tx.insert, activity_table, rows)
    await history.roll_up(core.db)
    caller = Caller(person_id=MEMBER, surface=Surface.AGENT, client_id="bench", client_name="Bench")
    waiting = await core.broker.call(caller, Call(f"{BIG}__tool_0", {"query": "hello"}))
    assert isinstance(waiting, NeedsApproval), waiting
    return ids | {"approval_id": waiting.id}


def _people(tx: Tx) -> dict[str, str]:
    settings.update(tx, {"custom_connectors": "everyone", "approval_minutes": 600})
    usual = {"active": True, "created_at": tx.now}
    rows = [
        {"id": f"p{n}", "email": f"p{n}@example.com", "name": f"Person {n}", **usual}
        | {"role": "member" if n else "admin"}
        for n in range(PEOPLE)
    ]
    tx.insert(people, rows)
    everybody = teams.ensure(tx, "group", "Everybody")
    small = [teams.ensure(tx, ("group", "workspace")[n % 2], f"Team {n}") for n in range(TEAMS)]
    joined = [(team, f"p{n}") for n in range(PEOPLE) for team in (everybody, small[n % TEAMS])]
    tx.insert(memberships, [{"team_id": t, "person_id": p, "viewer": False} for t, p in joined])
    for n in range(PEOPLE):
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


def _connectors(tx: Tx, url: str, everybody: str) -> None:
    for n in range(CONNECTORS):
        auth = Auth(kind=AuthKind.NONE if n % 2 else AuthKind.TOKEN)
        connector = Connector(id=f"service-{n}", name=f"Service {n}", url=url, auth=auth)
        registry.insert(tx, connector)
        tools = [_tool(number) for number in range(USUAL_TOOLS if n else MOST_TOOLS)]
        listing = listings.record(tx, connector.id, tools, None)
        if n % 10 == 0:  # the server rewrites one tool in five
            tools[1::5] = [tool | {"title": "Renamed"} for tool in tools[1::5]]
            listing = listings.record(tx, connector.id, tools, listing)
        if auth.uses_connections:
            _connect(tx, connector, listing, 200 if n else PEOPLE * 9 // 10)
        else:
            registry.update(tx, connector.id, listing=listing)
        by_name = frozenset(f"p{number}" for number in range(20 if n else PEOPLE))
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


def _calls(now: float) -> Iterator[list[dict[str, Any]]]:
    """Use falls off by rank: the busiest person makes a tenth of all calls."""
    dice, batch = random.Random(0), 20_000

    def by_rank(count: int) -> list[int]:
        weights = list(accumulate(1 / rank for rank in range(1, count + 1)))
        return dice.choices(range(count), cum_weights=weights, k=batch)

    for first in range(0, CALLS, batch):
        columns = zip(
            range(first, first + batch),
            by_rank(PEOPLE),
            by_rank(CONNECTORS),
            by_rank(MOST_TOOLS),
            dice.choices(list(Surface), [40, 40, 10, 9, 1, 0.002], k=batch),
            dice.choices(history.OUTCOMES, [900, 20, 10, 0.02, 30, 30, 10, 1], k=batch),
            strict=True,
        )
        yield [
            activity.Entry(
                at=now - DAYS * DAY * (1 - n / CALLS),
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
            for n, person, connector, tool, surface, outcome in columns
        ]
