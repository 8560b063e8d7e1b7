"""The assistant, with the work that keeps its turns going and forgets old conversations."""

import logging

from trunkline.assistant import turns
from trunkline.clock import HOUR
from trunkline.errors import Unavailable
from trunkline.server.node import Node
from trunkline.store.jobs import Job
from trunkline.store.worker import Retry

log = logging.getLogger(__name__)


def wire(node: Node) -> None:
    assistant = node.features.assistant

    async def watch(_job: Job) -> None:
        try:
            await assistant.chats.watch()
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.exception("Open chat turns could not be checked")
            raise Retry(1) from None  # with no back-off: every waiting turn depends on this job

    node.core.worker.handle(turns.WATCH, watch, attempts=None, concurrency=1)
    node.core.worker.every(HOUR, "conversations.retention", assistant.forget_the_old)
    node.closing.push_async_callback(assistant.chats.close)
