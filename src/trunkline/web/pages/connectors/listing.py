"""Admin › Connectors: the list of connectors, with those that need attention first."""

from typing import NamedTuple

from starlette.responses import Response

from trunkline import activity
from trunkline.clock import DAY
from trunkline.connections import roster
from trunkline.connectors import Connector, Draft, catalog, review
from trunkline.identity import accounts
from trunkline.provisioning import access_review
from trunkline.store import Tx
from trunkline.web import Page
from trunkline.web.pages.connectors import for_admins

FEWEST_ERRORS, FAILING_SHARE = 3, 0.1
SUGGESTED = ("gmail", "google-drive", "slack", "notion", "github", "linear")


class Line(NamedTuple):
    """One connector's row in the list."""

    connector: Connector
    tools: review.ToolCounts
    connections: roster.ConnectionCounts
    today: activity.Count
    needs_review: bool

    @property
    def path(self) -> str:
        return self.connector.page_path + ("/access" if self.needs_review else "/tools")

    @property
    def failing(self) -> bool:
        return self.today.errors >= max(FEWEST_ERRORS, self.today.calls * FAILING_SHARE)

    @property
    def needs_attention(self) -> bool:
        flags = (
            self.tools.new,
            self.tools.changed,
            self.tools.instructions_changed,
            self.connections.broken,
            self.connector.attention,
        )
        return any(flags) or self.needs_review or self.failing or not self.connector.proven


@for_admins.get("")
async def connector_list(page: Page) -> Response:
    known = await page.connectors()
    ordered = sorted(known.values(), key=lambda connector: connector.name.casefold())
    personal = [c for c in ordered if c.owner_id]
    paging = page.paging()
    shown = paging.slice(personal)
    owners = await page.db.read(accounts.by_ids, {c.owner_id for c in shown})
    return page.render(
        "connectors/list.html",
        lines=await read_lines(page, [c for c in ordered if not c.owner_id]),
        personal=shown,
        personal_total=len(personal),
        paging=paging,
        owners={owner.id: owner.label for owner in owners.values()},
        suggested=[] if known else list(filter(None, map(catalog.find, SUGGESTED))),
    )


@for_admins.post("/open-web")
async def mark_open_web(page: Page) -> Response:
    """Set a connector's Open web flag, the only setting of a personal one that admins control."""
    on = page.form.flag("on")
    connector = await page.core.setup.edit(page.form.text("connector"), Draft(open_web=on))
    return page.back(f"{connector.name} is {'now' if on else 'no longer'} marked Open web.")


async def read_lines(page: Page, shared: list[Connector]) -> list[Line]:
    tools = await review.cached_counts(page.core.cache, (c.id for c in shared))

    def read(tx: Tx) -> list[Line]:
        held, in_review = roster.connection_counts(tx), access_review.pending(tx)
        today = activity.by_connector(tx, (c.id for c in shared), tx.now - DAY)
        return [Line(c, tools[c.id], held[c.id], today[c.id], c.id in in_review) for c in shared]

    return await page.db.read(read)
