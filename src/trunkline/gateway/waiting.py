"""Run a call that may wait for its person: for an approval, a connection or an elicitation.

A modern client gets `input_required`, a legacy one a URL elicitation if it declares that, and any
other a result that holds the link. A client can answer a server's elicitation or decline a call,
but it can never approve one.
"""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from trunkline import protocol
from trunkline.calls import Call, CallerContext, builtins, elicitation_messages, inbox, pending
from trunkline.calls.call import Cause, NeedsConnection, NeedsInput, Outcome, Refused, Waiting
from trunkline.calls.pending import Elicitation, ElicitationBody, PendingCall, State
from trunkline.calls.pipeline import RESUME_SECONDS
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.gateway import results
from trunkline.gateway.exchange import KEEP_ALIVE_SECONDS, authenticate
from trunkline.gateway.requests import Request
from trunkline.protocol import Json, RpcError
from trunkline.store import Tx, new_id

_NEEDS_PERSON = (Waiting, NeedsConnection)
POLL_SECONDS = 0.25
OUR_PAGE = "trunkline"  # the key of an input request that only opens one of our pages
CONNECTING = "connect:"  # a request state is this plus a connector id, or a pending call's id


class UrlElicitationRequired(RpcError):
    """Tells a legacy client to open our approval page or Connect page."""

    def __init__(self, about: Waiting | NeedsConnection, page: Json) -> None:
        self.about = about
        self.page_id = about.id if isinstance(about, Waiting) else new_id()
        pages = [page | {"elicitationId": self.page_id}]
        data = {"elicitations": pages, "_meta": results.meta(about)}
        super().__init__(protocol.URL_ELICITATION_REQUIRED, results.sentence(about), data)


async def run(request: Request, call: Call) -> Outcome | Json:
    """Run a call, and return its outcome or else a ready `input_required` result."""
    if "requestState" in request.params and request.modern:
        return await _continue(request, call, request.text("requestState"))
    outcome = await request.core.pipeline.run(request.context, call, request.on_progress())
    if not isinstance(outcome, _NEEDS_PERSON):
        return outcome
    if request.modern and request.params.get("inputResponses") and isinstance(outcome, NeedsInput):
        return await _continue(request, call, outcome.id)  # the client sent responses in advance
    return await _present(request, outcome)


async def resume(request: Request, row_id: str, wait: float | None) -> Outcome | Json:
    """Run `resume_call`: wait for the decision on a pending call, and then make that call."""
    if request.modern and "requestState" in request.params:
        return await _continue(request, None, request.text("requestState"))
    seconds = RESUME_SECONDS if wait is None else min(wait, RESUME_SECONDS)
    await _await_decision(request, row_id, seconds)
    outcome = await _resume(request, row_id)
    if isinstance(outcome, NeedsInput) and outcome.id != row_id:
        return await _present(request, outcome)
    return outcome


async def await_connection(request: Request) -> bool:
    """Tell whether this request follows a Connect link, and if so wait for the connection."""
    state = request.params.get("requestState")
    if not (isinstance(state, str) and state.startswith(CONNECTING)):
        return False
    connector_id, clock = state.removeprefix(CONNECTING), asyncio.get_running_loop().time
    deadline = clock() + (RESUME_SECONDS if _page_action(request) == "accept" else 0)
    while isinstance(builtins.connect(request.context, connector_id), NeedsConnection):
        if clock() >= deadline or request.core.stopping.is_set():
            break
        await asyncio.sleep(POLL_SECONDS)
        await _authenticate_again(request)
    return True


async def _continue(request: Request, call: Call | None, state: str) -> Outcome | Json:
    """Continue a call that a modern client repeats with `requestState` and `inputResponses`."""
    db, pipeline = request.core.db, request.core.pipeline
    if call and await await_connection(request):
        outcome = await pipeline.run(request.context, call, request.on_progress())
        return await _present(request, outcome) if isinstance(outcome, Waiting) else outcome
    # A server's elicitation may also use the key `OUR_PAGE`, so check whose request this answers.
    is_for_client = await _is_for_client(request, state)
    action = None if is_for_client else _page_action(request)
    if action == "decline":
        await db.write(_withdraw, request.context, state)
    elif given := {} if action else request.object("inputResponses"):
        await db.write(_answer, request.context, state, given)
    elif action != "cancel" and not is_for_client:
        await _await_decision(request, state, RESUME_SECONDS)
    if call is None:
        await _await_decision(request, state, 0)
        outcome = await _resume(request, state)
    else:
        repeated = replace(call, resumes=state)
        await _authenticate_again(request)
        outcome = await pipeline.run(request.context, repeated, request.on_progress())
    if isinstance(outcome, Refused) and outcome.reason == Cause.NO_SUCH_APPROVAL:
        raise RpcError(protocol.INVALID_PARAMS, outcome.message, {"_meta": results.meta(outcome)})
    if isinstance(outcome, Waiting) and outcome.id == state and not _can_show(request, outcome):
        # The page is already open, so a round with no input requests keeps the client waiting.
        return outcome if action == "cancel" else _input_required(outcome, state, {})
    return await _present(request, outcome)


async def _present(request: Request, outcome: Outcome) -> Outcome | Json:
    """Ask for what the call still needs, in the best form that the client has declared."""
    db, takes_url_errors = request.core.db, request.client.urls and not request.modern
    while isinstance(outcome, NeedsInput):
        if takes_url_errors and await db.write(_allow_repeat, request.context, outcome.id):
            raise _server_url_error(outcome)
        if not _can_show(request, outcome) or request.core.stopping.is_set():
            break
        if request.modern:
            return _input_required(outcome, outcome.id, _attributed(outcome))
        outcome = await _elicit_on_stream(request, outcome)
    if isinstance(outcome, _NEEDS_PERSON):
        return elicit_our_page(request, outcome) or outcome
    return outcome


async def _elicit_on_stream(request: Request, outcome: NeedsInput) -> Outcome:
    """Send a legacy client `elicitation/create`, wait for its response, and resume the call."""
    [(key, params)] = _attributed(outcome).items()
    if params["mode"] == "url":
        params["elicitationId"] = outcome.id
    elif request.client.revision < "2025-11-25":
        del params["mode"]
    message_id = f"{outcome.id}/{key}"  # includes the row id, so any node can take the response
    send = request.exchange.send_event
    send({"id": message_id, "method": "elicitation/create", "params": params})
    row = await _await_decision(request, outcome.id, outcome.expires_at - request.core.clock.now())
    if not (isinstance(row, Elicitation) and row.body and row.body.responses):
        send({"method": "notifications/cancelled", "params": {"requestId": message_id}})
    return await _resume(request, outcome.id)


async def _resume(request: Request, row_id: str) -> Outcome:
    call = builtins.resume_call(row_id)
    return await request.core.pipeline.run(request.context, call, request.on_progress())


async def _await_decision(request: Request, row_id: str, seconds: float) -> PendingCall | None:
    """Wait for the person. Fail if the client disconnects, so that no approval is wasted."""
    pipeline, caller = request.core.pipeline, request.context.caller
    # While it waits for the person, even an approved change may be cancelled.
    request.exchange.listener.must_finish = False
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
        raise RpcError(protocol.INTERNAL_ERROR, "The client hung up.")
    row = decision.result()
    await _authenticate_again(request)
    return row


async def _authenticate_again(request: Request) -> None:
    """Check the token again, since it may have been revoked during the wait."""
    request.context = await authenticate(request.core, request.exchange)


async def _is_for_client(request: Request, row_id: str) -> bool:
    """Tell whether the row is an elicitation that the client shows itself, without our page."""
    body = await request.core.db.read(_open_elicitation, request.context, row_id)
    asked = body.questions.values() if body else ()
    return bool(asked) and all(map(request.client.supports, asked))


def _can_show(request: Request, outcome: Waiting) -> bool:
    if not (isinstance(outcome, NeedsInput) and request.context.person.can_answer_in_client):
        return False
    fits = request.modern or (request.can_stream and len(outcome.questions) == 1)
    return fits and all(map(request.client.supports, outcome.questions.values()))


def _page_action(request: Request) -> str | None:
    """Return how the client answered the request to open our page: accept, decline or cancel."""
    response = request.object("inputResponses").get(OUR_PAGE)
    return str(response.get("action")) if isinstance(response, dict) else None


def elicit_our_page(request: Request, outcome: Waiting | NeedsConnection) -> Json | None:
    """Ask the client to open the outcome's URL, or return None if it has no URL elicitation."""
    if not (request.client.urls and outcome.url):
        return None
    page = {"mode": "url", "message": outcome.message, "url": outcome.url}
    if not request.modern:
        raise UrlElicitationRequired(outcome, page)
    state = outcome.id if isinstance(outcome, Waiting) else CONNECTING + outcome.connector
    return _input_required(outcome, state, {OUR_PAGE: page})


def _input_required(outcome: Waiting | NeedsConnection, state: str, asked: dict[str, Json]) -> Json:
    result = {"resultType": "input_required", "requestState": state, "_meta": results.meta(outcome)}
    requests = {key: {"method": "elicitation/create", "params": q} for key, q in asked.items()}
    return result | {"inputRequests": requests} if requests else result


def _attributed(outcome: NeedsInput) -> dict[str, Json]:
    """Prefix a server's elicitations with its name, so that none can pass for our own."""
    prefix = f"{outcome.connector_name} asks: "
    return {key: q | {"message": prefix + q["message"]} for key, q in outcome.questions.items()}


def _server_url_error(outcome: NeedsInput) -> RpcError:
    asked = _attributed(outcome).items()
    pages = [page | {"elicitationId": f"{outcome.id}/{key}"} for key, page in asked]
    message = f"{outcome.connector_name} needs the person to open a page. Then repeat this call."
    data = {"elicitations": pages, "_meta": results.meta(outcome)}
    return RpcError(protocol.URL_ELICITATION_REQUIRED, message, data)


async def accept_response(core: Core, context: CallerContext, message: Json) -> None:
    """Store a legacy client's response to an `elicitation/create` that any node has sent."""
    row_id, _, key = str(message.get("id")).partition("/")
    try:
        await core.db.write(_answer, context, row_id, {key: message.get("result")})
    except Unavailable:
        raise
    except Problem:  # an error, or an answer that does not fit, must still end the wait
        with suppress(Problem):
            await core.db.write(_answer, context, row_id, {key: elicitation_messages.CANCELLED})


def _answer(tx: Tx, context: CallerContext, row_id: str, given: Json) -> None:
    """Store the responses if there is one for every elicitation. If not, all are asked again."""
    body = _open_elicitation(tx, context, row_id)
    if body and body.questions.keys() <= given.keys():
        inbox.answer(tx, row_id, context.person.id, given)


def _withdraw(tx: Tx, context: CallerContext, row_id: str) -> None:
    if _pending(tx, context, row_id):
        inbox.deny(tx, row_id, context.person.id)


def _allow_repeat(tx: Tx, context: CallerContext, row_id: str) -> bool:
    """Accept a server's URL elicitations in advance, so that the client's repeat goes through.

    Returns False unless they came from a "URL elicitation required" error.
    """
    body = _open_elicitation(tx, context, row_id)
    if not (body and body.resend):
        return False
    opened = dict.fromkeys(body.questions, elicitation_messages.ACCEPTED)
    inbox.answer(tx, row_id, context.person.id, opened)
    return True


def _open_elicitation(tx: Tx, context: CallerContext, row_id: str) -> ElicitationBody | None:
    row = _pending(tx, context, row_id)
    may_answer = context.person.can_answer_in_client
    return row.body if isinstance(row, Elicitation) and may_answer else None


def _pending(tx: Tx, context: CallerContext, row_id: str) -> PendingCall | None:
    row = pending.find(tx, row_id, context.person.id)
    is_own = row and row.context == context.caller.context
    return row if row and is_own and row.state is State.PENDING else None
