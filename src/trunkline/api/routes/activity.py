"""The activity log, the log of admin changes, and why a tool can or cannot be used."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from trunkline import policy
from trunkline.api.admission import AsPerson, Audience
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import PERSONAL, Router
from trunkline.api.shapes import showing
from trunkline.api.standing import view_of
from trunkline.broker import Call
from trunkline.broker.history import records
from trunkline.broker.history.filters import Filter
from trunkline.connectors import registry
from trunkline.errors import NotFound
from trunkline.people import accounts, audit, teams
from trunkline.policy import Reason, Surface, Verdict

Moment = Annotated[float, Meta(ge=0, le=1e11, description="Seconds since the epoch.")]
SurfaceName = Literal["chat", "agent", "notebook", "task", "telegram", "whatsapp"]

personal = Router("Activity", PERSONAL)
admin = Router("Activity", {"/admin": Audience.ADMIN})


class CallRecord(Struct):
    """It holds the names of the arguments, and never their values."""

    id: int
    at: float
    person_id: str
    person: str
    connector_id: str
    tool: str
    surface: str
    client: str
    outcome: str
    reason: str | None
    duration_ms: float
    argument_names: str


class AdminChange(Struct):
    id: int
    at: float
    actor: str
    action: str
    subject: str
    detail: str


class Why(Struct):
    """The row of the policy that applies, and `who` can change it."""

    verdict: Verdict
    reason: Reason | None
    why: str
    remedy: str
    who: str


@personal("GET", "/activity")
async def own(by: AsPerson, paging: Paging, connector: str | None = None) -> Page[CallRecord]:
    """The person's calls, newest first."""
    return await _calls(by, paging, Filter(person_id=by.person.id, connector_id=connector))


@admin("GET", "/activity")
async def everyones(
    by: AsPerson,
    paging: Paging,
    person_id: str | None = None,
    connector: str | None = None,
    tool: str | None = None,
    surface: str | None = None,
    outcome: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
) -> Page[CallRecord]:
    """Everyone's calls, newest first."""
    wanted = Filter(
        person_id=person_id,
        connector_id=connector,
        tool=tool,
        surface=surface,
        outcome=outcome,
        since=since,
        until=until,
    )
    return await _calls(by, paging, wanted)


@admin("GET", "/changes")
async def changes(by: AsPerson, paging: Paging) -> Page[AdminChange]:
    """What admins have changed, newest first."""
    rows = await by.db.read(audit.recent, before=paging.offset or None, limit=paging.wanted)
    return paging.of_log(rows, showing(AdminChange))


@personal("GET", "/why")
async def why(
    by: AsPerson,
    connector: str,
    tool: str,
    surface: SurfaceName = "chat",
    workspace: str | None = None,
    account: str | None = None,
) -> Why:
    """Why a tool, by the server's own name for it, runs, asks or is refused."""
    person, workspace_id = by.person, None
    if workspace is not None:
        workspace_id = await by.db.read(teams.id_of, "workspace", workspace, person.app_id)
    toolbox = await view_of(by, Surface(surface), workspace_id)
    decision, told = await toolbox.why(Call(tool, {}, connector, account))
    return Why(decision.verdict, decision.reason, *told)


@admin("GET", "/people/{id}/why")
async def why_for(
    by: AsPerson,
    id: str,
    connector: str,
    tool: str,
    surface: SurfaceName = "chat",
    workspace: str | None = None,
    account: str | None = None,
) -> Why:
    """The same for any person, but never about someone's personal connector."""
    found = await by.db.read(registry.find, connector)
    if found is None or found.access(by.person) is policy.Access.NONE:
        raise NotFound("There is no such connector.")
    other = AsPerson(by.core, by.parts, await by.db.read(accounts.get, id))
    return await why(other, connector, tool, surface, workspace, account)


async def _calls(by: AsPerson, paging: Paging, wanted: Filter) -> Page[CallRecord]:
    before = paging.offset or None
    rows = await by.db.read(records.recent, wanted, before=before, limit=paging.wanted)
    return paging.of_log(rows, showing(CallRecord))
