"""Requests to servers: timed, and repeated only where that is safe."""

import asyncio
import builtins
from collections.abc import Mapping
from functools import partial
from time import monotonic

from trunkline.backends.mcp import errors
from trunkline.backends.mcp.background import Background
from trunkline.backends.mcp.call import Call, Confirmation, Delivery, OnProgress, OnQuestion
from trunkline.backends.mcp.detection import Starter
from trunkline.backends.mcp.paging import joined_pages
from trunkline.backends.mcp.refusals import suggests_another_dialect
from trunkline.backends.mcp.sessions import Sessions
from trunkline.backends.mcp.target import ServerDescription, Target
from trunkline.egress import Egress, EgressError
from trunkline.protocol import Json
from trunkline.wording import counted


class Upstream:
    def __init__(
        self,
        egress: Egress,
        *,
        max_sessions: int = 5000,
        idle_seconds: float = 600,
    ) -> None:
        self._background = Background()
        self._sessions = Sessions(Starter(egress, self._background), max_sessions, idle_seconds)

    def may_elicit(self, connector_id: str) -> bool:
        """Tell whether this connector's server could ask a question in mid-stream."""
        return connector_id not in self._sessions.never_elicit

    async def describe(self, target: Target) -> ServerDescription:
        try:
            async with asyncio.timeout(target.timeout):
                return (await self._sessions.detect(target))[1]
        except (errors.UpstreamError, EgressError, TimeoutError) as error:
            raise _explained(error, target, sent=False) from None

    async def request(
        self,
        target: Target,
        method: str,
        params: Json,
        *,
        repeatable: bool,
        headers: Mapping[str, str] | None = None,
        on_progress: OnProgress | None = None,
        on_question: OnQuestion | None = None,
        delivery: Delivery | None = None,
        time_spent: float = 0,
        confirm: Confirmation | None = None,
    ) -> Json:
        """Send one request, and return the server's whole result.

        `time_spent` is taken off the time limit. `on_question` must end by itself, because the
        clock is paused while it runs.
        """
        delivery = delivery or Delivery()
        call = Call(target, method, params, repeatable, headers, on_progress, on_question, delivery)
        try:
            async with asyncio.timeout(target.timeout - time_spent) as call.clock:
                result = await self._send(call, confirm)
        except (errors.UpstreamError, EgressError, TimeoutError) as error:
            explained = _explained(error, target, sent=delivery.sent, repeatable=repeatable)
            delivery.sent = explained.may_have_run
            raise explained from None
        finally:
            call.clock = None
        delivery.sent, delivery.answered = False, True
        return result

    async def _send(self, call: Call, confirm: Confirmation | None) -> Json:
        target, sessions = call.target, self._sessions
        session = sessions.warm(target) or await sessions.start(target)
        if confirm and monotonic() > confirm.due:
            await confirm.check()
        try:
            return await session.request(call)
        except errors.SessionLost:
            call.delivery.sent = False
            session.end()
            successor = await sessions.start(target)
        except errors.UpstreamError as error:
            if not suggests_another_dialect(error):
                raise
            call.delivery.sent = False
            successor, _ = await sessions.detect(target)
            if successor.dialect == session.dialect:
                raise
        finally:
            if session.may_elicit:
                sessions.never_elicit.discard(target.connector_id)
        if confirm and monotonic() > confirm.due:
            await confirm.check()
        return await successor.request(call)

    async def list(
        self, target: Target, method: str, key: str, *, limit: int = 5000
    ) -> builtins.list[Json]:
        """Every page of a list, all within one call's time and one answer's size."""
        try:
            async with asyncio.timeout(target.timeout):
                return await joined_pages(
                    partial(self.request, target, method, repeatable=True), key, limit
                )
        except TimeoutError as error:
            raise _explained(error, target, sent=True) from None

    async def forget(self, connector_id: str, session_key: str | None = None) -> None:
        """End a connector's sessions, or one person's. The server is told in the background."""
        self._sessions.forget(connector_id, session_key)

    async def close(self) -> None:
        self._sessions.close()
        await self._background.close()


def _explained(
    error: Exception, target: Target, *, sent: bool, repeatable: bool = True
) -> errors.UpstreamError:
    if isinstance(error, EgressError):
        error = errors.NetworkFailed(error)
    elif not isinstance(error, errors.UpstreamError):
        limit = counted(target.timeout, "second")
        error = errors.TimedOut(
            f"The server did not answer within {limit}. "
            "If it needs longer, an admin can raise the connector's time limit."
            if sent
            else f"The server was too slow or too busy to take the request within {limit}. "
            "Try again later."
        )
    if not sent:  # It was the handshake that failed.
        error.may_have_run = False
    if error.may_have_run and not repeatable and not isinstance(error, errors.TimedOut):
        error.drop_advice()
    return error
