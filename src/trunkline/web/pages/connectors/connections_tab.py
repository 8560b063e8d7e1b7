"""A connector's Connections tab: who has connected an account, and revoking connections."""

from starlette.responses import Response

from trunkline.connections import connections, roster
from trunkline.connectors import AuthKind
from trunkline.errors import NotFound
from trunkline.identity import accounts
from trunkline.web import Page
from trunkline.web.pages.connectors import SharedConnector, for_admins, render_tab
from trunkline.wording import counted


@for_admins.get("/{connector_id}/connections")
async def connections_tab(
    page: Page, connector: SharedConnector, q: str = "", show: str = ""
) -> Response:
    paging = page.paging()
    wanted = (connector.id, q.strip(), paging.size, paging.offset)
    missing = show == "missing" and connector.auth.per_person
    found, total = (
        await page.db.read(roster.not_connected, *wanted)
        if missing
        else await page.db.read(roster.connected, *wanted, only_broken=show == "broken")
    )
    holders = {row.person_id for row in found if isinstance(row, roster.Holder)}
    people = await page.db.read(accounts.by_ids, holders)
    asked = (
        set(connections.scopes_to_request(connector) or ())
        if connector.auth.kind is AuthKind.OAUTH
        else set()
    )
    return await render_tab(
        page,
        "connectors/connections.html",
        connector,
        totals=(await page.db.read(roster.connection_counts, connector.id))[connector.id],
        found=found,
        deactivated={person.id for person in people.values() if not person.active},
        must_consent=await page.db.read(roster.lacking, connector.id, asked, paging.size),
        total=total,
        paging=paging,
        missing=missing,
        q=q,
        show=show,
    )


@for_admins.post("/{connector_id}/connections/revoke")
async def revoke(page: Page, connector: SharedConnector) -> Response:
    if not await page.db.write(connections.revoke, connector.id, page.form.text("connection")):
        raise NotFound("That connection has already ended.")
    return page.back("The connection was revoked.")


@for_admins.post("/{connector_id}/connections/revoke-all")
async def revoke_all(page: Page, connector: SharedConnector) -> Response:
    count = await connections.revoke_all(page.db, connector.id)
    return page.back(f"Revoked {counted(count, 'connection')}.")
