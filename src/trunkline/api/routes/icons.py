"""Connectors' icons, for the cards and lists that a host draws."""

from msgspec import Struct

from trunkline.api.admission import AsApp, AsPerson, Audience
from trunkline.api.routes.app_access import allowed
from trunkline.api.routing import PERSONAL, Router
from trunkline.api.standing import granted
from trunkline.apps.icons import inline_icon

personal = Router("Connections", PERSONAL)
of_app = Router("An app's connectors", {"/app": Audience.APP})


class Icon(Struct):
    """Null if the server has none. It came from that server, so show it only in an `img`."""

    data_url: str | None


@personal("GET", "/connectors/{connector}/icon")
async def icon(by: AsPerson, connector: str) -> Icon:
    """The icon of a connector that the person is granted."""
    _, found = await granted(by, connector)
    return Icon(await by.db.read(inline_icon, found.id))


@of_app("GET", "/connectors/{connector}/icon")
async def apps_icon(by: AsApp, connector: str) -> Icon:
    """The icon of a connector that the app may use."""
    return Icon(await by.db.read(inline_icon, allowed(by, connector)))
