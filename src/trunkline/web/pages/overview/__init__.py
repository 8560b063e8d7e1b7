"""Admin › Overview: what needs attention, who has connected, and what is and is not used."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from starlette.responses import Response

from trunkline import activity, mail
from trunkline.audit_stream import streams
from trunkline.automations import deliveries, webhooks
from trunkline.channels import managing
from trunkline.channels.channel import Channel
from trunkline.connections import roster
from trunkline.connectors import Connector
from trunkline.identity import accounts, security_events
from trunkline.identity.security_events import Event
from trunkline.operations import nodes
from trunkline.store import Tx
from trunkline.web import Page, admin_router
from trunkline.web.pages.activity import read_chart
from trunkline.web.pages.connectors.listing import Line, read_lines
from trunkline.web.pages.overview import checklist

ROWS = 6

router = admin_router("/admin/overview")


class Trouble(NamedTuple):
    """Something other than a connector that is not working."""

    title: str
    cause: str
    href: str
    icon: str


class Unused(NamedTuple):
    """A connector's enabled tools that nobody calls. `on` counts all of its enabled tools."""

    connector: Connector
    names: list[str]
    on: int


@router.get("")
async def overview(page: Page) -> Response:
    known, zone = await page.connectors(), page.person.zone
    shared = sorted((c for c in known.values() if not c.owner_id), key=lambda c: c.name.casefold())
    lines = await read_lines(page, [connector for connector in shared if connector.enabled])
    has_model = await page.features.assistant.model.choice() is not None

    days, since = await page.db.read(activity.usage_period, zone)

    def read(tx: Tx) -> dict[str, Any]:
        decisions = security_events.counts(tx, since)
        asked = activity.Filter(since=since, outcome="needs_approval")
        return {
            "days": days,
            "checklist": checklist.read(tx, lines, known, has_model=has_model),
            "pressing": [line for line in lines if line.needs_attention],
            "troubles": list(_troubles(tx, page.features.channels.values())),
            "calls": read_chart(tx, activity.Filter(since=since), zone),
            "asked": read_chart(tx, asked, zone),
            "approved": decisions[Event.APPROVED],
            "denied": decisions[Event.DENIED],
            "unused": _unused(tx, lines, since),
        }

    # Run both reads at once: in a large company, counting people takes as long as all the rest.
    values, people = await asyncio.gather(page.db.read(read), page.db.read(_people, lines, since))
    return page.render(
        "overview/overview.html", most_rows=ROWS, has_connectors=bool(known), **values, **people
    )


def _troubles(tx: Tx, channels: Iterable[Channel[Any]]) -> Iterator[Trouble]:
    if rivals := nodes.rival_urls(tx):
        cause = f"They are serving at {', '.join(rivals)}."
        yield Trouble("Several nodes need a public address", cause, checklist.NETWORK, "sliders")
    for channel in channels:
        state = managing.status(tx, channel)
        if state.setup and (trouble := state.health.trouble):
            yield Trouble(channel.name, trouble, f"/admin/channels/{channel.surface}", "phone")
    if trouble := mail.trouble.read(tx):
        yield Trouble("Mail", trouble, "/admin/system/mail", "sliders")
    for stream in streams.listed(tx):
        if stream.error:
            title = f"Audit stream {stream.id}"
            yield Trouble(title, stream.error, "/admin/system/audit", "history")
    for webhook in webhooks.listed(tx):
        for latest in deliveries.recent(tx, webhook, limit=1) if webhook.enabled else ():
            if latest.error and latest.state is not deliveries.DeliveryState.DELIVERED:
                title = f"Webhook {webhook.name}"
                yield Trouble(title, latest.error, f"/admin/webhooks/{webhook.id}", "zap")


def _people(tx: Tx, lines: list[Line], since: float) -> dict[str, Any]:
    """Count active people, and how many have connected each of the most connected connectors."""
    people = accounts.active_ids()
    personal = [line for line in lines if line.connector.auth.per_person]
    personal.sort(key=lambda line: -line.connections.connections)
    shown = [line.connector for line in personal[:ROWS]]
    uptake = roster.uptake(tx, shown)
    return {
        "people": accounts.count_active(tx),
        "connected": roster.count_holders(tx, people),
        "callers": activity.count_callers(tx, people, since),
        "uptake": [(connector, *uptake[connector.id]) for connector in shown],
        "uptake_total": len(personal),
    }


def _unused(tx: Tx, lines: list[Line], since: float) -> list[Unused]:
    """Return the granted connectors that have unused tools, those with the most first."""
    idle = activity.unused_tools(tx, since)
    found = [
        Unused(connector, names, tools.on)
        for connector, tools, *_ in lines
        if connector.subjects
        if (names := [name for name in idle.get(connector.id, ()) if name in tools.names_on])
    ]
    return sorted(found, key=lambda each: (-len(each.names), each.connector.name))
