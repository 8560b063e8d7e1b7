"""Why a tool can or cannot be used."""

from msgspec import Struct

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.routing import PERSONAL, Router
from trunkline.calls import CallerContext
from trunkline.calls import why as reasons
from trunkline.connectors import connectors
from trunkline.errors import NotFound
from trunkline.identity import Caller, Person, accounts, teams
from trunkline.policy import Reason, Surface, Verdict

personal = Router("Why", PERSONAL)
admin = Router("Why", {"/admin": Audience.ADMIN})


class Question(Struct, frozen=True):
    connector: str
    tool: str
    surface: Surface = Surface.CHAT
    workspace: str = ""
    account: str | None = None


class Why(Struct):
    """The row of the policy that applies, and `who` can change it."""

    verdict: Verdict
    reason: Reason | None
    why: str
    remedy: str
    who: str


@personal("GET", "/why")
async def why(by: AsPerson, asked: Question) -> Why:
    """Why a tool, given by its name or title, runs, asks or is refused."""
    _, found = await _ask(by, by.person, asked)
    return Why(found.decision.verdict, found.decision.reason, *found.told)


@admin("GET", "/people/{id}/why")
async def why_for(by: AsPerson, id: str, asked: Question) -> Why:
    """The same for any person, but never about someone's personal connector."""
    connector = await by.db.read(connectors.find, asked.connector.strip().lower())
    if connector is None or not connector.granted_to(by.person):
        raise NotFound("There is no such connector.")
    context, found = await _ask(by, await by.db.read(accounts.get, id), asked)
    told = reasons.for_an_admin(context, connector, found)
    return Why(found.decision.verdict, found.decision.reason, *told)


async def _ask(by: AsPerson, person: Person, asked: Question) -> tuple[CallerContext, reasons.Why]:
    workspace_id = None
    if asked.workspace:
        workspace_id = await by.db.read(teams.id_of, "workspace", asked.workspace, person.app_id)
    context = await by.core.pipeline.context_of(
        Caller.looking(person.id, asked.surface, workspace_id)
    )
    return context, await reasons.ask(context, asked.connector, asked.tool, asked.account)
