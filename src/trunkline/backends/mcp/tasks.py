"""Call a tool that runs only as a task, and wait for its result as for any other call.

Under 2025-11-25 the tool's definition declares that it needs a task, and `tasks/result` blocks
until the task ends. Under 2026-07-28 the server refuses a call that does not declare the tasks
extension, and `tasks/get` is polled.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import Any

from msgspec.structs import replace

from trunkline import protocol
from trunkline.backends import errors
from trunkline.backends.interface import Delivery, RequestOptions, Target
from trunkline.backends.mcp.handshake import TASKS_EXTENSION
from trunkline.backends.mcp.replies import result_of
from trunkline.backends.mcp.session import NOTICE_SECONDS, Background
from trunkline.protocol import Json, encode_header_value, of_type

Headers = Mapping[str, str] | None
Request = Callable[[Target, str, Json, RequestOptions, Headers], Awaitable[Json]]

_SHORTEST_POLL, _USUAL_POLL, _LONGEST_POLL = 0.05, 1.0, 10.0


def is_demanded(error: errors.UpstreamError) -> bool:
    """Tell whether a server refused a call because it lacked the tasks extension."""
    if not isinstance(error, errors.ServerRefused) or error.code != protocol.MISSING_CAPABILITY:
        return False
    required = of_type(dict, of_type(dict, error.data).get("requiredCapabilities"))
    return TASKS_EXTENSION in of_type(dict, required.get("extensions"))


class TaskCall:
    """One tool call that is run as a task. The task is cancelled if its result is not awaited."""

    def __init__(
        self, request: Request, background: Background, target: Target, options: RequestOptions
    ) -> None:
        self._request, self._background, self._target = request, background, target
        self._options = replace(options, as_task=True)
        self._started = monotonic() - options.time_spent

    async def run(self, params: Json, headers: Headers) -> Json:
        created = await self._request(self._target, "tools/call", params, self._options, headers)
        is_polled = created.get("resultType") == "task"
        task = created if is_polled else of_type(dict, created.get("task"))
        if not isinstance(task_id := task.get("taskId"), str):
            return created  # the server has answered at once
        try:
            if is_polled:
                return await self._poll(task_id, task)
            return await self._ask("tasks/result", task_id)
        except BaseException as error:
            self._background.start(self._cancel(task_id))
            if not isinstance(error, errors.UpstreamError):
                raise
            # The tool has begun, so not even a 401 may lead to the call being sent again.
            failure = errors.Interrupted() if isinstance(error, errors.Rejected) else error
            failure.may_have_run = True
            if not (self._options.repeatable or isinstance(failure, errors.TimedOut)):
                failure.drop_advice()
            raise failure from None

    async def _poll(self, task_id: str, task: Json) -> Json:
        while True:
            task = await self._ask("tasks/get", task_id)
            match task.get("status"):
                case "working":
                    left = self._target.timeout - (monotonic() - self._started)
                    await asyncio.sleep(min(_pause(task.get("pollIntervalMs")), left))
                case "completed" | "failed":
                    return result_of(task, self._target)
                case "input_required":
                    raise errors.UpstreamError(
                        "The server's task asked for more input, which Trunkline cannot pass on "
                        "in mid-task, so it was asked to stop."
                    )
                case _:
                    raise errors.UpstreamError("The server ended the task without a result.")

    def _ask(self, method: str, task_id: str) -> Awaitable[Json]:
        options = replace(
            self._options,
            repeatable=True,
            delivery=Delivery(sent=True),
            time_spent=monotonic() - self._started,
            confirm=None,
            continuation=None,
        )
        return self._about(self._target, method, task_id, options)

    async def _cancel(self, task_id: str) -> None:
        target = replace(self._target, timeout=NOTICE_SECONDS)
        await self._about(target, "tasks/cancel", task_id, RequestOptions(True, as_task=True))

    def _about(
        self, target: Target, method: str, task_id: str, options: RequestOptions
    ) -> Awaitable[Json]:
        headers = {"Mcp-Name": encode_header_value(task_id)}
        return self._request(target, method, {"taskId": task_id}, options, headers)


def _pause(milliseconds: Any) -> float:
    if not isinstance(milliseconds, int | float):
        return _USUAL_POLL
    return max(min(milliseconds, _LONGEST_POLL * 1000) / 1000, _SHORTEST_POLL)
