"""The door for events, and the jobs that run tasks and send webhooks."""

from collections.abc import Awaitable, Callable
from functools import partial

from trunkline.automations import retention
from trunkline.automations.events import inboxes
from trunkline.automations.events.door import EventDoor
from trunkline.automations.events.intake import Intake, commit
from trunkline.automations.tasks import runs, triggers
from trunkline.automations.tasks.runner import Runner
from trunkline.automations.webhooks import deliveries, notices, sending
from trunkline.calls import pending
from trunkline.clock import HOUR
from trunkline.connections import registry as connections
from trunkline.server.node import Node
from trunkline.store import Tx
from trunkline.store.jobs import Job


def wire(node: Node) -> None:
    core, worker = node.core, node.core.worker

    def in_transaction(change: Callable[[Tx, Job], None]) -> Callable[[Job], Awaitable[None]]:
        return lambda job: core.db.write(change, job)

    intake = Intake(core.db, commit)
    node.doors[inboxes.DOOR] = EventDoor(core, intake)
    node.closing.push_async_callback(intake.close)

    runner = Runner(core, node.features.assistant, node.features.linked_chats)
    worker.handle(triggers.DUE, in_transaction(triggers.fall_due), attempts=None)
    worker.handle(runs.RUN, runner, attempts=None, concurrency=16, share=2)

    send = partial(sending.send, core)
    worker.handle(deliveries.SEND, send, attempts=None, concurrency=16, share=2)
    worker.handle(pending.WAITING, in_transaction(notices.approval_waiting))
    worker.handle(connections.BROKEN, in_transaction(notices.needs_reconnecting))
    worker.every(HOUR, "events.retention", partial(retention.forget_the_old, core))
