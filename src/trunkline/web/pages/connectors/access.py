"""A connector's Access tab, and the form fields that say who may use a connector."""

from starlette.responses import Response

from trunkline.connectors import connectors, grants
from trunkline.connectors.grants import Grants
from trunkline.identity import directory, service_accounts, teams
from trunkline.provisioning import access_review
from trunkline.store import Tx
from trunkline.web import Page
from trunkline.web.forms import EditConflict, Form
from trunkline.web.page import Paging
from trunkline.web.pages import people
from trunkline.web.pages.connectors import SharedConnector, for_admins, render_tab


@for_admins.get("/{connector_id}/access")
async def access(page: Page, connector: SharedConnector, q: str = "", review: str = "") -> Response:
    paging = page.paging(25)
    granted = await page.core.cache.get(connectors.SCOPE, grants.read, connector.id)
    if q.strip():
        found, total = await page.db.read(directory.search, q, paging.size, paging.offset)
    else:
        found = await page.db.read(grants.named_people, connector.id, paging.size, paging.offset)
        total = len(granted.people)
    gains = await page.db.read(access_review.gains, connector.id)
    return await render_tab(
        page,
        "connectors/access.html",
        connector,
        granted=granted,
        teams=await page.db.read(grantable_teams),
        gains=gains,
        gains_seen=access_review.digest(gains),
        apps_may_grant=await page.db.read(grants.is_allowed_to_an_app, connector.id),
        review=Paging.parse(review, paging.size),
        people=found,
        total=total,
        paging=paging,
        q=q,
    )


@for_admins.post("/{connector_id}/access")
async def save(page: Page, connector: SharedConnector) -> Response:
    if await page.db.write(_save, connector.id, page.form):
        return page.back(
            "Access saved, but the review is not finished: there are gains that you had not been "
            "shown. Check them, then save again.",
            "warn",
        )
    return page.back("Access saved.")


@for_admins.post("/{connector_id}/access/person")
async def grant_person(page: Page, connector: SharedConnector) -> Response:
    given = page.form.flag("granted")
    await page.db.write(grants.set_person, connector.id, page.form.text("person"), given)
    return page.back("Access given." if given else "Their own grant was removed.")


def grantable_teams(tx: Tx) -> list[teams.Team]:
    return teams.listed(tx, "group") + teams.listed(tx, "workspace")


def read_grants(tx: Tx, form: Form, before: Grants) -> Grants:
    """Return the grants that the form asks for.

    The text box only adds people; the People list beside it removes them. That list is hidden while
    Everyone is selected, so grants to named people are dropped when switching to or from Everyone.
    Grants to service accounts stay, since Everyone does not include them.
    """
    bots = before.people & {account.id for account in service_accounts.listed(tx)}
    match form.choice("who", "admins", "everyone", "chosen"):
        case "admins":
            return Grants()
        case "everyone":
            return (
                before
                if before.everyone
                else Grants(everyone=True, people=bots, teams=before.teams)
            )
    added = people.pasted_person_ids(tx, form) if form.text("people") else ()
    shown = bots if before.everyone else before.people
    return Grants(people=shown.union(added), teams=frozenset(form.all("teams")))


def _save(tx: Tx, connector_id: str, form: Form) -> bool:
    def change(before: Grants) -> Grants:
        # The form was merged before this transaction began. Refuse if the grants have changed
        # since, because saving could undo a revocation.
        if seen := form.merged_with:
            ticked = before.teams & {team.id for team in grantable_teams(tx)}
            was_everyone = seen["who"] == ["everyone"]
            if (was_everyone, frozenset(seen.get("teams", []))) != (before.everyone, ticked):
                raise EditConflict("Nothing was saved: access has just changed. Reload to see it.")
        return read_grants(tx, form, before)

    return access_review.save_access(tx, connector_id, change, form.text("gains_seen") or None)
