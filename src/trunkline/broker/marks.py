"""Marks a call's conversation or client, before anything that a private server said reaches it."""

from time import monotonic

from trunkline.broker import private_content
from trunkline.broker.answers.reads import LISTS
from trunkline.broker.calls import Action
from trunkline.broker.toolbox import Toolbox
from trunkline.store import Database, Tx

HOLD_SECONDS = 0.5  # during a longer call, the person may have cleared them


async def ensure(db: Database, toolbox: Toolbox, action: Action) -> None:
    if not action.connector.returns_private_content or action.method in LISTS:
        return
    if monotonic() - toolbox.loaded_at > HOLD_SECONDS:
        toolbox = await toolbox.fresh()
    if is_missing(toolbox, action):
        await db.write(add, toolbox, action)


def is_missing(toolbox: Toolbox, action: Action) -> bool:
    return action.connector.returns_private_content and action.source not in toolbox.context.sources


def add(tx: Tx, toolbox: Toolbox, action: Action) -> None:
    if action.connector.returns_private_content:
        where = (toolbox.person.id, toolbox.caller.context)
        private_content.mark(tx, *where, action.source, action.connector.name)
