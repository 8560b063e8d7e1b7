"""The workspaces that a person can limit a client to."""

from trunkline.identity import teams
from trunkline.web import Page


async def own_workspaces(page: Page) -> dict[str, str]:
    theirs = await page.db.read(teams.of_person, page.person, "workspace")
    return {team.id: team.name for team in theirs}
