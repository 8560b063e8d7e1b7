"""What a person can limit a client to, by name."""

from trunkline.connectors import registry
from trunkline.people import teams
from trunkline.people.tables import teams as teams_table
from trunkline.policy import Access
from trunkline.web import Page


async def own_workspaces(page: Page) -> dict[str, str]:
    theirs = teams_table.c.id.in_(page.person.editor_of | page.person.viewer_of)
    return {team.id: team.name for team in await page.db.read(teams.where, theirs)}


async def granted_name(page: Page, connector_id: str) -> str:
    """Just the id where it is not theirs to know whether there is such a connector."""
    connector = (await registry.cached(page.core.cache)).get(connector_id)
    granted = connector and connector.access(page.person) is not Access.NONE
    return connector.name if connector and granted else connector_id
