"""An app grants its people the connectors that an admin has allowed it."""

from msgspec import Struct

from trunkline.api.admission import AsApp, Audience
from trunkline.api.errors import Refusal
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import shown
from trunkline.apps import access
from trunkline.apps.access import AppAccess
from trunkline.connectors import connectors
from trunkline.errors import suggestion
from trunkline.policy import Reason

route = Router("An app's connectors", {"/app/connectors": Audience.APP})


class AppConnector(Struct):
    id: str
    name: str
    description: str
    enabled: bool
    per_person: bool


@route("GET")
async def listed(by: AsApp, paging: Paging) -> Page[AppConnector]:
    """The connectors that the app may grant. People connect to those that are `per_person`."""
    known = await connectors.cached(by.core.cache)
    its = [known[key] for key in by.app.connectors if key in known]
    return paging.of_all(its, lambda c: shown(AppConnector, c, per_person=c.auth.per_person))


@route("GET", "/{connector}/access")
async def granted(by: AsApp, connector: str) -> AppAccess:
    """Which of the app's people may use a connector."""
    return await by.db.read(access.read, by.app.id, allowed(by, connector))


@route("PUT", "/{connector}/access")
async def grant(by: AsApp, connector: str, body: AppAccess) -> AppAccess:
    """Set which of the app's people may use a connector."""
    return await by.db.write(access.replace, by.app.id, allowed(by, connector), body)


def allowed(by: AsApp, connector_id: str) -> str:
    if connector_id not in by.app.connectors:
        hint = suggestion(
            connector_id.lower(), by.app.connectors, "An admin can add one under Apps."
        )
        message = f"This app has no connector with the id {connector_id[:64]}. {hint}"
        raise Refusal(404, message, Reason.NO_ACCESS)
    return connector_id
