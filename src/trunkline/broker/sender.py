"""Sends a cleared call to its server, and turns whatever comes back into an outcome."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from trunkline import protocol
from trunkline.broker import answers, private_content
from trunkline.broker.approvals import gate, held, questions
from trunkline.broker.approvals.rows import Body
from trunkline.broker.attempt import Attempt
from trunkline.broker.calls import DEFINITIONS, TOOLS_CALL, Action
from trunkline.broker.outcomes import Answer, Failed, NeedsApproval, NeedsInput, Outcome, unknown
from trunkline.connections import Credentials, NeedsReconnecting
from trunkline.connectors import registry
from trunkline.errors import Problem, Unavailable
from trunkline.policy import ATTENDED, Reason
from trunkline.protocol import Json
from trunkline.store import Database
from trunkline.upstream import ServerRefused, Target, Upstream, UpstreamError

MOST_ROUNDS = 10
LONGEST_ERROR = 2000
LISTED_UNDER = {
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}


class Sender:
    def __init__(self, db: Database, upstream: Upstream, credentials: Credentials) -> None:
        self._db = db
        self._upstream = upstream
        self._credentials = credentials

    async def send(self, attempt: Attempt, action: Action) -> Outcome:
        attempt.may_have_run = True
        try:
            return await self._converse(attempt, action)
        except NeedsReconnecting as problem:
            attempt.may_have_run = False
            reason = Reason.NEEDS_RECONNECTING
            message = f"{action.connector.name}: {problem.message}"
            return attempt.toolbox.needs_connection(action, reason, message)
        except ServerRefused as refusal:
            attempt.may_have_run = refusal.may_have_run
            return await self._refused(attempt, action, refusal)
        except UpstreamError as error:
            attempt.may_have_run = error.may_have_run
            return _lost(attempt, action, error.cause, error.message)
        except Unavailable:
            raise
        except Problem as problem:
            return _lost(attempt, action, "bad_answer", problem.message)

    async def _converse(self, attempt: Attempt, action: Action) -> Outcome:
        continuation = attempt.leave.continuation() if attempt.leave.row else {}
        for _ in range(MOST_ROUNDS):
            request = partial(self._request, attempt, action, continuation)
            result = await self._credentials.use(
                action.connector, action.connection, attempt.toolbox.person.id, request
            )
            if result.get("resultType") != "input_required":
                return await self._answered(attempt, action, result)
            state = result.get("requestState")
            state = state if isinstance(state, str) else None
            if asked := questions.from_requests(result.get("inputRequests") or {}):
                return await self._put(attempt, action, questions=asked, request_state=state)
            continuation = {"requestState": state}  # the server only wants another round
        raise Problem("The server kept asking to be called again, and never answered.")

    def _request(
        self, attempt: Attempt, action: Action, continuation: Json, target: Target
    ) -> Awaitable[Json]:
        tool, params, headers = action.tool, action.arguments, None
        if action.method == TOOLS_CALL:
            params = {"name": tool.rules.name, "arguments": action.arguments}
            if tool.header_plan:
                headers = protocol.param_headers(tool.header_plan, action.arguments)
        elif action.method in LISTED_UNDER:
            return self._list(target, action.method)
        attended = attempt.toolbox.caller.surface in ATTENDED
        return self._upstream.request(
            target,
            action.method,
            params | continuation if continuation else params,
            repeatable=not action.changes,
            headers=headers,
            on_progress=attempt.on_progress,
            on_question=partial(self._hold, attempt, action) if attended else None,
        )

    async def _list(self, target: Target, method: str) -> Json:
        key = LISTED_UNDER[method]
        return {key: await self._upstream.list(target, method, key)}

    async def _answered(self, attempt: Attempt, action: Action, result: Json) -> Answer:
        connector, longest = action.connector, attempt.toolbox.settings.longest_answer
        if action.method == TOOLS_CALL:
            has_schema = "outputSchema" in action.tool.definition
            result = answers.cut(answers.checked(result), longest, has_output_schema=has_schema)
        elif action.method == "resources/read":
            result = answers.cut_contents(result, longest)
        if action.method not in DEFINITIONS and result != _NO_RESOURCES:
            await self._mark(attempt, action)
        if action.connection:
            self._credentials.note_use(action.connection)
        if not connector.proven and action.method == TOOLS_CALL and not result.get("isError"):
            await self._db.write(registry.update, connector.id, proven=True)
        return Answer(result, connector.id, connector.name)

    async def _refused(self, attempt: Attempt, action: Action, refusal: ServerRefused) -> Outcome:
        if refusal.code == protocol.URL_ELICITATION_REQUIRED:
            try:
                asked = questions.from_url_error(refusal.data)
            except Problem as problem:
                return Failed("bad_answer", problem.message)
            return await self._put(attempt, action, questions=asked, resend=True)
        await self._mark(attempt, action)  # the server's words may quote what it holds
        error = {"code": refusal.code, "message": refusal.detail[:LONGEST_ERROR]}
        message = f"{action.connector.name}: {refusal.message}"
        if action.changes and refusal.may_have_run:
            message += " Check in the service whether anything changed before repeating this."
        return Failed(refusal.cause, message, error, action.connector.name)

    async def _put(
        self, attempt: Attempt, action: Action, **body: Any
    ) -> NeedsApproval | NeedsInput:
        await self._mark(attempt, action)
        stored = Body(call=gate.stored_call(action), approved=attempt.leave.approved, **body)
        return await self._db.write(gate.put_question, attempt.toolbox, action, stored)

    async def _hold(self, attempt: Attempt, action: Action, params: Json) -> Json:
        """A question in mid-stream: the door gets its outcome now, and the stream stays open."""
        asked = {held.KEY: questions.checked_question(params)}
        waiting = await self._put(attempt, action, questions=asked, held=True)
        await self.deliver(attempt, waiting)
        attempt.open_question = waiting.id
        person_id = attempt.toolbox.person.id
        return await held.await_answer(self._db, waiting.id, person_id, action.connector.timeout)

    async def deliver(self, attempt: Attempt, outcome: Outcome) -> None:
        if attempt.open_question:
            toolbox = attempt.toolbox
            seconds = toolbox.settings.approval_minutes * 60
            await self._db.write(
                held.leave, attempt.open_question, toolbox.person.id, outcome, seconds
            )
        elif not attempt.reply.done():
            attempt.reply.set_result(outcome)

    async def _mark(self, attempt: Attempt, action: Action) -> None:
        toolbox, connector = attempt.toolbox, action.connector
        if connector.returns_private_content and action.source not in toolbox.context.sources:
            where = (toolbox.person.id, toolbox.caller.context)
            await self._db.write(private_content.mark, *where, action.source, connector.name)


_NO_RESOURCES: Json = {"resources": []}


def _lost(attempt: Attempt, action: Action, cause: str, message: str) -> Outcome:
    message = f"{action.connector.name}: {message}"
    return unknown(message) if action.changes and attempt.may_have_run else Failed(cause, message)
