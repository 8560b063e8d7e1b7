"""The connectors whose content a chat may hold, and whether each still runs there."""

from collections.abc import Iterable

from trunkline.assistant import conversations
from trunkline.assistant.events import Step
from trunkline.assistant.tables import conversations as table
from trunkline.calls import Answer, CallerContext, Failed, taint
from trunkline.identity import Caller
from trunkline.store import Tx


def remembered(tx: Tx, caller: Caller) -> tuple[str, ...]:
    """A mark counts too: it outlasts its turn, and later answers may quote that turn."""
    own = (table.c.person_id == caller.person_id) & (table.c.context == caller.context)
    heard = {
        event.connector
        for row in conversations.where(tx, own)
        for event in conversations.log(tx, row.id)
        if isinstance(event, Step) and isinstance(event.outcome, Answer | Failed)
    }
    marks = taint.read(tx, caller.person_id, caller.context).sources
    heard.update(mark.partition(" ")[0] for mark in marks if not mark.startswith("external:"))
    return tuple(sorted(heard - {""}))


def first_barred(context: CallerContext, connector_ids: Iterable[str]) -> str | None:
    """The name of one whose content may no longer go to this person's chat, if there is one."""
    for connector_id in connector_ids:
        if context.barred(connector_id):
            connector = context.connector(connector_id)
            return connector.name if connector else connector_id
    return None
