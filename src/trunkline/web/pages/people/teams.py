"""Admin › People › Groups and Workspaces."""

from starlette.responses import Response

from trunkline.connectors import registry
from trunkline.errors import Problem
from trunkline.identity import accounts, teams
from trunkline.identity.signin import directory
from trunkline.identity.teams import Kind
from trunkline.store import Tx
from trunkline.web import Page, admin_router
from trunkline.web.pages.people import pasted

router = admin_router("/admin/people")


@router.get("/groups")
async def groups(page: Page) -> Response:
    return await _listing(page, "group")


@router.get("/workspaces")
async def workspaces(page: Page) -> Response:
    return await _listing(page, "workspace")


@router.post("/teams")
async def add(page: Page) -> Response:
    kind: Kind = "workspace" if page.form.text("kind") == "workspace" else "group"
    name = page.form.text("name")
    if taken := await page.db.read(teams.find_id, kind, name):
        name = (await page.db.read(teams.get, taken)).name
        raise Problem(f"There is already a {kind} called {name}.", field="name")
    team_id = await page.db.write(teams.ensure, kind, name)
    return page.redirect(f"/admin/people/{kind}s/{team_id}")


@router.get("/groups/{team_id}")
@router.get("/workspaces/{team_id}")
async def team_page(page: Page, team_id: str, q: str = "") -> Response:
    team, paging = await page.db.read(directory.team, team_id), page.paging()
    q = q.strip()  # a search looks among everyone, so that people can be added by name
    found, total = await page.db.read(
        directory.search, q, paging.size, paging.offset, team_id=None if q else team.id
    )
    connectors = (await registry.cached(page.core.cache)).values()
    return page.render(
        "people/team.html",
        team=team,
        people=found,
        granted=[connector for connector in connectors if team.id in connector.subjects],
        total=total,
        paging=paging,
        q=q,
    )


@router.post("/teams/{team_id}/rename")
async def rename(page: Page, team_id: str) -> Response:
    team = await page.db.read(directory.team, team_id)
    await page.db.write(teams.rename, team.id, page.form.text("name"))
    return page.back("Renamed.")


@router.post("/teams/{team_id}/delete")
async def delete(page: Page, team_id: str) -> Response:
    team = await page.db.read(directory.team, team_id)
    await page.db.write(teams.delete, team.id)
    return page.redirect(f"/admin/people/{team.kind}s", f"{team.name} is deleted.")


@router.post("/teams/{team_id}/add")
async def add_people(page: Page, team_id: str) -> Response:
    team, viewer = await page.db.read(directory.team, team_id), page.form.flag("viewer")

    def add_all(tx: Tx) -> None:
        for person_id in pasted.person_ids(tx, page.form):
            # The role that the form suggests must not promote a viewer who is on the list.
            if page.form.touched("viewer") or team.id not in accounts.get(tx, person_id).workspaces:
                teams.join(tx, team.id, person_id, viewer=viewer)

    await page.db.write(add_all)
    return page.back(f"Added to {team.name}.")


@router.post("/{person_id}/join")
async def join(page: Page, person_id: str) -> Response:
    team = await page.db.read(directory.team, page.form.text("team"))
    await page.db.write(teams.join, team.id, person_id, viewer=page.form.flag("viewer"))
    return page.back("Saved.")


@router.post("/{person_id}/leave")
async def leave(page: Page, person_id: str) -> Response:
    team = await page.db.read(directory.team, page.form.text("team"))
    await page.db.write(teams.leave, team.id, person_id)
    return page.back(f"Removed from {team.name}.")


async def _listing(page: Page, kind: Kind) -> Response:
    return page.render("people/teams.html", kind=kind, teams=await page.db.read(teams.listed, kind))
