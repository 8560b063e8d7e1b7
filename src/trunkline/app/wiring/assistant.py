"""The assistant, with the work that keeps its turns going and forgets old conversations."""

from trunkline.app.node import Node
from trunkline.assistant import Assistant, turns
from trunkline.errors import Unavailable
from trunkline.store.jobs import Job
from trunkline.store.worker import Retry


def wire(node: Node) -> None:
    assistant = node.parts["assistant"] = Assistant(node.core)
    node.parts["stopping"] = node.stopping

    async def watch(_job: Job) -> None:
        try:
            await assistant.chats.watch()
        except Unavailable:
            raise Retry(1) from None

    node.core.worker.handle(turns.WATCH, watch, attempts=1000, concurrency=1)
    node.core.worker.every(3600, "conversations.retention", assistant.forget_the_old)
    node.closing.push_async_callback(assistant.chats.close)
