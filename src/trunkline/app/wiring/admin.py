"""The background work behind the admin's pages."""

from functools import partial

from trunkline.app.node import Node
from trunkline.broker import history

ROLL_UP_SECONDS = 300


def wire(node: Node) -> None:
    core = node.core
    core.worker.every(ROLL_UP_SECONDS, "activity.roll_up", partial(history.roll_up, core.db))
