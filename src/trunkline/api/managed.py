"""Who manages which connector: admins the shared ones, and a member their own."""

from trunkline.api.admission import AsPerson, Audience
from trunkline.connectors import Connector, registry
from trunkline.errors import NotFound

MANAGERS = {"/admin/connectors": Audience.ADMIN, "/me/own-connectors": Audience.MEMBER}


async def managed(by: AsPerson, connector_id: str) -> Connector:
    """Someone else's connector looks the same as one that does not exist."""
    connector = (await registry.cached(by.core.cache)).get(connector_id)
    if connector and connector.managed_by(by.person):
        return connector
    raise NotFound("There is no such connector, or it is not yours to manage.")
