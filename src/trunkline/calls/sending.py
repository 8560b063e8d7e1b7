"""The pipeline's send and shape stages: reach the server as the person, and check its answer."""

from collections.abc import Awaitable
from functools import partial

from trunkline import protocol
from trunkline.backends import (
    Backend,
    Confirmation,
    Delivery,
    OnProgress,
    RequestOptions,
    ServerRefused,
    Target,
    ToolCall,
)
from trunkline.calls import answers, elicitation, resource_answers
from trunkline.calls import elicitation_messages as messages
from trunkline.calls.call import TOOLS_CALL, Action, Answer, Cause, Failed, Outcome, Stop
from trunkline.calls.context import CallerContext, authorize_again
from trunkline.calls.elicitation import Relay
from trunkline.calls.limits import Slot
from trunkline.calls.pending import Permit
from trunkline.calls.resource_answers import LISTS
from trunkline.connections import Credentials, NeedsReconnecting
from trunkline.errors import Problem
from trunkline.fairness import current_usage, in_thread, take_turn
from trunkline.policy import Reason
from trunkline.protocol import Json
from trunkline.protocol.large_json import encode_in_pieces
from trunkline.store import Database

MOST_ROUNDS = 10
AUTHORIZED_SECONDS = 0.25  # a call that is delayed for longer is authorized again
LONGEST_REMARK = 2000  # a server's error or progress message
_NUMBERS = (int, float)


class Sender:
    def __init__(self, db: Database, backend: Backend, credentials: Credentials) -> None:
        self._db = db
        self._backend = backend
        self._credentials = credentials

    async def send(
        self,
        context: CallerContext,
        action: Action,
        permit: Permit,
        slot: Slot,
        delivery: Delivery,
        on_progress: OnProgress | None,
        relay: Relay | None,
    ) -> Json:
        """Send the call, repeat it while the server asks for that, and return the final result."""
        if permit.approved and action.changes and context.listener:
            context.listener.must_finish = True
        options = RequestOptions(
            repeatable=not action.changes,
            delivery=delivery,
            time_spent=slot.waited,
            confirm=Confirmation(
                context.loaded_at + AUTHORIZED_SECONDS,
                partial(self._confirm, context, action, permit),
            ),
            continuation=permit.continuation,
            on_progress=on_progress and partial(_forward_progress, context, action, on_progress),
            on_elicitation=partial(relay.ask, action, permit, slot) if relay else None,
        )
        request = partial(self._request, action, options)
        for _ in range(MOST_ROUNDS):
            if action.is_large:
                await take_turn()
            try:
                result = await self._credentials.use(
                    action.connector, action.connection, context.person.id, request
                )
            except (ServerRefused, NeedsReconnecting) as refusal:
                # An earlier round may already have begun the change, so its outcome is unknown.
                if delivery.answered and action.changes:
                    raise
                outcome = await self._refused(context, action, permit, refusal)
                raise Stop((relay and relay.refusal) or outcome) from None
            if relay and relay.refusal:
                raise Stop(relay.refusal)
            kind = result.pop("resultType", None)
            if kind is None or kind == "complete":
                return result
            if kind != "input_required":
                raise Problem("The server's answer is of a kind that Trunkline does not know.")
            state = result.get("requestState")
            state = state if isinstance(state, str) else None
            if asked := messages.from_requests(result.get("inputRequests") or {}):
                body = {"questions": asked, "request_state": state}
                raise Stop(await elicitation.ask(self._db, context, action, permit, **body))
            options.continuation = {} if state is None else {"requestState": state}
        raise Problem("The server kept asking to be called again, and never answered.")

    async def shape(
        self, context: CallerContext, action: Action, result: Json, uncut: bool
    ) -> Answer:
        """Check and cut a result, and taint the caller before any private content reaches it."""
        connector, usage = action.connector, current_usage.get()
        if is_large := bool(usage and usage.held):
            await take_turn()
        if usage and usage.memory.large_answers in usage.held:
            result = await in_thread(_shaped, context, action, result, uncut, is_huge=True)
        else:
            result = _shaped(context, action, result, uncut)
        if is_large:  # freeing the truncated data also blocks the event loop
            await take_turn()
        await context.ensure_taint(self._db, action)
        if action.connection:
            self._credentials.note_use(action.connection)
        elif action.method == TOOLS_CALL and not result.get("isError"):
            await self._credentials.note_accepted(connector)
        account = action.connection.label if action.connection else None
        return Answer(result, connector.id, connector.name, account)

    def _request(self, action: Action, options: RequestOptions, target: Target) -> Awaitable[Json]:
        if action.method == TOOLS_CALL:
            tool = ToolCall(action.tool.definition, action.arguments, action.tool.derived)
            return self._backend.call(target, tool, options)
        if action.method in LISTS:
            return self._list(target, LISTS[action.method].key)
        return self._backend.read(target, action.method, action.arguments, options)

    async def _list(self, target: Target, kind: str) -> Json:
        return {kind: await self._backend.list(target, kind)}

    async def _confirm(self, context: CallerContext, action: Action, permit: Permit) -> None:
        """Authorize a call once more, after a slow token refresh or handshake has delayed it."""
        _, now = await authorize_again(self._db, context, action)
        if now.asks and not (action.asks or permit.approved):
            message = "This call came to need approval while it waited, so it was not made."
            raise Stop(Failed(Cause.UNAVAILABLE, f"{message} Call again."))

    async def _refused(
        self,
        context: CallerContext,
        action: Action,
        permit: Permit,
        refusal: ServerRefused | NeedsReconnecting,
    ) -> Outcome:
        """Turn a server's JSON-RPC error, or its refusal of the credential, into an outcome."""
        message = f"{action.connector.name}: {refusal.message}"
        if isinstance(refusal, NeedsReconnecting):
            return context.needs_connection(action, Reason.NEEDS_RECONNECTING, message)
        if refusal.code == protocol.URL_ELICITATION_REQUIRED:
            body = {"questions": messages.from_url_error(refusal.data), "resend": True}
            return await elicitation.ask(self._db, context, action, permit, **body)
        await context.ensure_taint(self._db, action)  # the error may quote private content
        error = {"code": refusal.code, "message": refusal.detail[:LONGEST_REMARK]}
        if action.changes and refusal.may_have_run:
            message += " Check in the service whether anything changed before repeating this."
        return Failed(refusal.cause, message, error, action.connector.name)


def _shaped(
    context: CallerContext, action: Action, result: Json, uncut: bool, is_huge: bool = False
) -> Json:
    """Check and cut a result. If it `is_huge`, encode its bulk now, a piece at a time."""
    longest = context.settings.longest_answer
    if action.method != TOOLS_CALL:
        return resource_answers.shaped(action.method, result, longest)
    result = answers.checked(result)
    if not uncut:
        result = answers.cut(
            result,
            longest,
            has_output_schema="outputSchema" in action.tool.definition,
            scripts=context.settings.scripts and context.caller.only_connector is None,
            encode=encode_in_pieces if is_huge else protocol.encode_json,
        )
    return answers.with_bulk_encoded(result, structure_too=uncut) if is_huge else result


def _forward_progress(
    context: CallerContext, action: Action, forward: OnProgress, params: Json
) -> None:
    """Forward a progress update.

    Its text may be private, so drop it unless the caller is already tainted by this connector.
    """
    told = {key: params[key] for key in ("progress", "total") if type(params.get(key)) in _NUMBERS}
    if isinstance(words := params.get("message"), str) and not context.lacks_taint(action):
        told["message"] = words[:LONGEST_REMARK]
    if "progress" in told:
        forward(told)
