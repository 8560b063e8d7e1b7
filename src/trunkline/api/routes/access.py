"""Who is granted a connector, and who has connected to it."""

from msgspec import Struct
from msgspec.structs import asdict

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.managed import managed
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, showing
from trunkline.connections import connections, roster
from trunkline.connectors import grants
from trunkline.errors import NotFound
from trunkline.provisioning import access_review

route = Router("Access", {"/admin/connectors/{connector}": Audience.ADMIN})


class Granted(Body, frozen=True):
    """By id, and replaced whole. `teams` are groups and workspaces."""

    everyone: bool = False
    people: frozenset[str] = frozenset()
    teams: frozenset[str] = frozenset()


class ToolGain(Struct):
    who: str
    tools: list[str]
    summary: str


class Holder(Struct):
    id: str
    person_id: str | None
    person: str | None
    label: str
    account: str | None
    state: str
    last_used_at: float | None


class Unconnected(Struct):
    person_id: str
    person: str


@route("GET", "/access")
async def granted(by: AsPerson, connector: str) -> Granted:
    """Who is granted the connector. Apps keep grants of their own."""
    await managed(by, connector)
    return Granted(**asdict(await by.db.read(grants.read, connector)))


@route("PUT", "/access")
async def grant(by: AsPerson, connector: str, body: Granted) -> Granted:
    """Set who is granted the connector."""
    await managed(by, connector)
    await by.db.write(grants.replace, connector, grants.Grants(**asdict(body)))
    return body


@route("GET", "/access/review")
async def gains(by: AsPerson, connector: str, paging: Paging) -> Page[ToolGain]:
    """After an import: who would gain which tools."""
    await managed(by, connector)
    return paging.of_all(await by.db.read(access_review.gains, connector), showing(ToolGain))


@route("POST", "/access/review")
async def confirm(by: AsPerson, connector: str) -> None:
    """Agree to those gains, which releases the tools that were held off."""
    await managed(by, connector)
    await by.db.write(access_review.confirm, connector)


@route("GET", "/connections")
async def holders(
    by: AsPerson, connector: str, paging: Paging, q: str = "", broken: bool = False
) -> Page[Holder]:
    """Who has connected or, with `broken`, only those who need to reconnect."""
    await managed(by, connector)
    rows, _ = await by.db.read(
        roster.connected, connector, q, paging.wanted, paging.offset, only_broken=broken
    )
    return paging.of_wanted(rows, showing(Holder))


@route("GET", "/not-connected")
async def not_connected(
    by: AsPerson, connector: str, paging: Paging, q: str = ""
) -> Page[Unconnected]:
    """Who is granted the connector, and has yet to connect."""
    found = await managed(by, connector)
    if found.owner_id or not found.auth.per_person:
        return Page([], None)
    rows, _ = await by.db.read(roster.not_connected, connector, q, paging.wanted, paging.offset)
    return paging.of_wanted(rows, lambda row: Unconnected(*row))


@route("DELETE", "/connections")
async def revoke_all(by: AsPerson, connector: str) -> None:
    """End everyone's connections, and tell the provider."""
    await managed(by, connector)
    await by.db.write(connections.revoke, connector)


@route("DELETE", "/connections/{id}")
async def revoke(by: AsPerson, connector: str, id: str) -> None:
    """End one connection, and tell the provider."""
    await managed(by, connector)
    if not await by.db.write(connections.revoke, connector, id):
        raise NotFound("There is no such connection.")
