"""Calls that need the person, put to each client in the best form that it declares.

A modern client gets `input_required`, a 2025-11-25 client a URL elicitation, and any other a
result that holds the link. A client can answer a server's question, but never give an approval.
"""

import asyncio

from msgspec.structs import replace

from trunkline.calls import Call, NeedsConnection, NeedsInput, Outcome, Refused, builtins
from trunkline.calls.outcomes import Cause, Waiting
from trunkline.calls.pending import Elicitation, PendingCall
from trunkline.calls.pipeline import RESUME_SECONDS
from trunkline.gateway import admission, asking, responses, results
from trunkline.gateway.asking import CONNECTING, OUR_PAGE
from trunkline.gateway.exchange import KEEP_ALIVE_SECONDS
from trunkline.gateway.requests import Request
from trunkline.protocol import INTERNAL_ERROR, INVALID_PARAMS, Json, RpcError

POLL_SECONDS = 0.25


async def run(request: Request, call: Call) -> Outcome | Json:
    """The outcome to present, or else an `input_required` result."""
    if "requestState" in request.params and request.modern:
        return await _carry_on(request, call, request.text("requestState"))
    outcome = await request.core.pipeline.run(request.context, call, request.on_progress())
    if not isinstance(outcome, Waiting | NeedsConnection):
        return outcome
    if request.modern and request.params.get("inputResponses") and isinstance(outcome, NeedsInput):
        return await _carry_on(request, call, outcome.id)  # the client knew what would be asked
    return await _put_to_client(request, outcome)


async def resume(request: Request, row_id: str) -> Outcome | Json:
    if request.modern and "requestState" in request.params:
        return await _carry_on(request, None, request.text("requestState"))
    await _await_decision(request, row_id, RESUME_SECONDS)
    outcome = await _resume(request, row_id)
    if isinstance(outcome, NeedsInput) and outcome.id != row_id:
        return await _put_to_client(request, outcome)
    return outcome


async def await_connection(request: Request) -> bool:
    """If this request follows a Connect link, waits for the person to finish with it."""
    state = request.params.get("requestState")
    if not (isinstance(state, str) and state.startswith(CONNECTING)):
        return False
    connector_id, clock = state.removeprefix(CONNECTING), asyncio.get_running_loop().time
    deadline = clock() + (RESUME_SECONDS if _page_action(request) == "accept" else 0)
    while isinstance(builtins.connect(request.context, connector_id), NeedsConnection):
        if clock() >= deadline or request.core.stopping.is_set():
            break
        await asyncio.sleep(POLL_SECONDS)
        await _admit_again(request)
    return True


async def _carry_on(request: Request, call: Call | None, state: str) -> Outcome | Json:
    """A modern client repeats its call, with the state and the responses of the last round."""
    pipeline = request.core.pipeline
    if call and await await_connection(request):
        outcome = await pipeline.run(request.context, call, request.on_progress())
        return await _put_to_client(request, outcome) if isinstance(outcome, Waiting) else outcome
    # A server's question may have the very key that stands for our page.
    is_for_client = await _is_for_client(request, state)
    action = None if is_for_client else _page_action(request)
    if action == "decline":
        await responses.withdraw(request, state)
    elif given := {} if action else request.object("inputResponses"):
        await responses.take(request, state, given)
    elif action != "cancel" and not is_for_client:
        await _await_decision(request, state, RESUME_SECONDS)
    if call is None:
        await _await_decision(request, state, 0)
        outcome = await _resume(request, state)
    else:
        repeated = replace(call, resumes=state)
        await _admit_again(request)
        outcome = await pipeline.run(request.context, repeated, request.on_progress())
    if isinstance(outcome, Refused) and outcome.reason == Cause.NO_SUCH_APPROVAL:
        raise RpcError(INVALID_PARAMS, outcome.message, {"_meta": results.meta(outcome)})
    if isinstance(outcome, Waiting) and outcome.id == state and not _can_show(request, outcome):
        # The page is open: one more round, with nothing to ask, keeps the client waiting.
        return outcome if action == "cancel" else asking.input_required(outcome, state, {})
    return await _put_to_client(request, outcome)


async def _put_to_client(request: Request, outcome: Outcome) -> Outcome | Json:
    takes_url_errors = request.client.urls and not request.modern
    while isinstance(outcome, NeedsInput):
        if takes_url_errors and await responses.hand_over(request, outcome):
            raise asking.pages_of_server(outcome)
        if not _can_show(request, outcome) or request.core.stopping.is_set():
            break
        if request.modern:
            return asking.input_required(outcome, outcome.id, asking.questions(outcome))
        outcome = await _ask_on_stream(request, outcome)
    if isinstance(outcome, Waiting | NeedsConnection):
        return asking.open_our_page(request, outcome) or outcome
    return outcome


async def _ask_on_stream(request: Request, question: NeedsInput) -> Outcome:
    asked_as = asking.ask_on_stream(request, question)
    seconds = question.expires_at - request.core.clock.now()
    row = await _await_decision(request, question.id, seconds)
    if not (
        isinstance(row, Elicitation) and row.body and row.body.responses
    ):  # it has expired, or was withdrawn
        asking.take_back(request, asked_as)
    return await _resume(request, question.id)


async def _resume(request: Request, row_id: str) -> Outcome:
    call = builtins.resume_call(row_id)
    return await request.core.pipeline.run(request.context, call, request.on_progress())


async def _await_decision(request: Request, row_id: str, seconds: float) -> PendingCall | None:
    """A client that has hung up must not use the approval: the result would go to nobody."""
    pipeline, caller = request.core.pipeline, request.context.caller
    decision = asyncio.create_task(pipeline.wait_for_decision(caller, row_id, seconds))
    hang_up = asyncio.create_task(request.exchange.disconnected())
    try:
        while True:
            done, _ = await asyncio.wait(
                [decision, hang_up], timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                break
            if request.exchange.is_streaming:  # a proxy cuts a stream that stays silent
                request.exchange.keep_alive()
    finally:
        decision.cancel()
        hang_up.cancel()
    if hang_up in done:
        raise RpcError(INTERNAL_ERROR, "The client hung up.")
    row = decision.result()
    await _admit_again(request)
    return row


async def _is_for_client(request: Request, row_id: str) -> bool:
    """Whether this is a question that the client should have answered, with no page open."""
    asked = await responses.open_questions(request, row_id)
    return bool(asked) and all(map(request.client.can_show, asked))


async def _admit_again(request: Request) -> None:
    """A token that was revoked while its request waited makes no call."""
    request.context = await admission.admit(request.core, request.exchange, request.connector)


def _can_show(request: Request, outcome: Waiting) -> bool:
    if not (isinstance(outcome, NeedsInput) and responses.may_answer(request.context)):
        return False
    fits = request.modern or (request.can_stream and len(outcome.questions) == 1)
    return fits and all(map(request.client.can_show, outcome.questions.values()))


def _page_action(request: Request) -> str | None:
    response = request.object("inputResponses").get(OUR_PAGE)
    return str(response.get("action")) if isinstance(response, dict) else None
