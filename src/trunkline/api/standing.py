"""A person's connectors and accounts as the API shows them."""

from msgspec import Struct

from trunkline.api.admission import AsPerson
from trunkline.api.errors import Refusal
from trunkline.calls import CallerContext
from trunkline.connections import AccountState
from trunkline.connectors import Connector
from trunkline.identity import Caller
from trunkline.policy import Reason, Surface


class Account(Struct):
    id: str
    connector_id: str
    label: str
    account: str | None
    state: AccountState
    created_at: float
    last_used_at: float | None


async def view_of(
    by: AsPerson, surface: Surface = Surface.CHAT, workspace_id: str | None = None
) -> CallerContext:
    return await by.core.pipeline.context_of(Caller.looking(by.person.id, surface, workspace_id))


async def granted(by: AsPerson, connector_id: str) -> tuple[CallerContext, Connector]:
    context = await view_of(by)
    if connector := context.connector(connector_id):
        return context, connector
    message = "There is no such connector, or this person does not have access to it."
    raise Refusal(404, message, Reason.NO_ACCESS)
