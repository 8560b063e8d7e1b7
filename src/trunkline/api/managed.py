"""Who manages which connector: admins the shared ones, and a member their own."""

from trunkline.api.admission import AsPerson, Audience
from trunkline.connectors import Connector, connectors

MANAGERS = {"/admin/connectors": Audience.ADMIN, "/me/own-connectors": Audience.MEMBER}


async def managed(by: AsPerson, connector_id: str) -> Connector:
    return await connectors.managed(by.core.cache, by.person, connector_id)
