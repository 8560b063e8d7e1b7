"""Reviewing a connector's tools."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from trunkline.api.admission import AsPerson
from trunkline.api.managed import MANAGERS, managed
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, shown
from trunkline.connectors import review
from trunkline.connectors.tool_rules import ToolChange
from trunkline.policy import ToolClass
from trunkline.protocol import Json

route = Router("Reviewing tools", {f"{p}/{{connector}}/tools": who for p, who in MANAGERS.items()})

View = Literal["all", "on", "off", "new", "changed", "locked", "reads", "changes", "destructive"]


class ReviewedTool(Struct, kw_only=True):
    """Assistants see `accepted`. `pending` holds changed definitions, by their hashes."""

    name: str
    exposed_name: str
    title: str
    kind: ToolClass = field(name="class")
    enabled: bool
    locked: bool
    ask_first: bool
    is_new: bool
    accepted: Json
    pending: dict[str, Json]


class BulkChange(Body, frozen=True):
    names: list[str]
    change: ToolChange


class Objections(Struct):
    """Why some were left as they were, such as locked tools, which are turned on singly."""

    objections: list[str]


class Hashes(Body, frozen=True):
    hashes: list[str]


@route("GET")
async def listed(
    by: AsPerson, connector: str, paging: Paging, q: str = "", show: View = "all"
) -> Page[ReviewedTool]:
    """Its tools, with their classes and switches."""
    await managed(by, connector)
    names = paging.of_all(await by.db.read(review.tool_names, connector, q, show), str)
    found = await by.db.read(review.listed, connector, names.items)
    return Page(list(map(_reviewed, found)), names.next)


@route("PATCH")
async def change_many(by: AsPerson, connector: str, body: BulkChange) -> Objections:
    """Change several tools."""
    await managed(by, connector)
    return Objections(await by.db.write(review.change_many, connector, body.names, body.change))


@route("PATCH", "/{tool}")
async def change(by: AsPerson, connector: str, tool: str, body: ToolChange) -> None:
    """Change one tool, by the server's own name for it."""
    await managed(by, connector)
    await by.db.write(review.change, connector, tool, body)


@route("POST", "/accept")
async def accept(by: AsPerson, connector: str, body: Hashes) -> None:
    """Accept changed definitions."""
    await managed(by, connector)
    await by.db.write(review.accept, connector, body.hashes)


@route("POST", "/read")
async def read_again(by: AsPerson, connector: str) -> None:
    """Read the server's tools again."""
    await managed(by, connector)
    await by.core.linker.read_again(connector, by.person.id)


def _reviewed(tool: review.ToolReview) -> ReviewedTool:
    return shown(ReviewedTool, tool, **asdict(tool.rules))
