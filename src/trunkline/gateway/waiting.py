"""MERGED (rewrite this docstring)

Calls that need the person, put to each client in the best form that it declares.

A modern client gets `input_required`, a 2025-11-25 client a URL elicitation, and any other a
result that holds the link. A client can answer a server's question, but never give an approval.
The messages that have a client open one of our pages, or show a server's question.
What a client may say about its own waiting call: answers to the server, or a no. Never a yes.
"""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from trunkline.calls import (
    Call,
    CallerContext,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Refused,
    builtins,
    inbox,
    pending,
)
from trunkline.calls import elicitation_messages as questions
from trunkline.calls.outcomes import Cause, Waiting
from trunkline.calls.pending import Elicitation, ElicitationBody, PendingCall, State
from trunkline.calls.pipeline import RESUME_SECONDS
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.gateway import exchange, results
from trunkline.gateway.exchange import KEEP_ALIVE_SECONDS
from trunkline.gateway.requests import Request
from trunkline.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    URL_ELICITATION_REQUIRED,
    Json,
    RpcError,
)
from trunkline.store import Tx, new_id

OUR_PAGE = "trunkline"  # the key of an input request that only opens one of our pages
CONNECTING = "connect:"  # a request state is this and a connector's id, or else an approval's id


class UrlElicitationRequired(RpcError):
    def __init__(self, about: Waiting | NeedsConnection, page: Json) -> None:
        self.about = about
        self.page_id = about.id if isinstance(about, Waiting) else new_id()
        pages = [page | {"elicitationId": self.page_id}]
        data = {"elicitations": pages, "_meta": results.meta(about)}
        super().__init__(URL_ELICITATION_REQUIRED, results.sentence(about), data)


def elicit_our_page(request: Request, outcome: Waiting | NeedsConnection) -> Json | None:
    """None if the client cannot."""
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
    """Our own links arrive the same way, so a server's question must not pass for one of them."""
    prefix = f"{outcome.connector_name} asks: "
    return {key: q | {"message": prefix + q["message"]} for key, q in outcome.questions.items()}


def _send_elicitation(request: Request, outcome: NeedsInput) -> str:
    """Returns an id that names the question's row, so the client's reply can reach any node."""
    [(key, question)] = _attributed(outcome).items()
    if question["mode"] == "url":
        question["elicitationId"] = outcome.id
    elif request.client.revision < "2025-11-25":
        del question["mode"]
    asked_as = f"{outcome.id}/{key}"
    request.exchange.tell({"id": asked_as, "method": "elicitation/create", "params": question})
    return asked_as


def _cancel_elicitation(request: Request, asked_as: str) -> None:
    request.exchange.tell({"method": "notifications/cancelled", "params": {"requestId": asked_as}})


def _server_url_error(outcome: NeedsInput) -> RpcError:
    asked = _attributed(outcome).items()
    pages = [page | {"elicitationId": f"{outcome.id}/{key}"} for key, page in asked]
    message = f"{outcome.connector_name} needs the person to open a page. Then repeat this call."
    data = {"elicitations": pages, "_meta": results.meta(outcome)}
    return RpcError(URL_ELICITATION_REQUIRED, message, data)


async def take(request: Request, row_id: str, given: Json) -> None:
    """A modern client's responses. Without one for each question, they are all put again."""
    await request.core.db.write(_answer, request.context, row_id, given)


async def accept_response(core: Core, context: CallerContext, message: Json) -> None:
    """A legacy client's reply to a question that some node put on its stream."""
    row_id, _, key = str(message.get("id")).partition("/")
    try:
        await core.db.write(_answer, context, row_id, {key: message.get("result")})
    except Unavailable:
        raise
    except Problem:  # an error, or an answer that does not fit, must still end the wait
        with suppress(Problem):
            await core.db.write(_answer, context, row_id, {key: questions.CANCELLED})


async def open_questions(request: Request, row_id: str) -> list[Json]:
    body = await request.core.db.read(_open_elicitation, request.context, row_id)
    return list(body.questions.values()) if body else []


async def withdraw(request: Request, row_id: str) -> None:
    await request.core.db.write(_withdraw, request.context, row_id)


async def hand_over(request: Request, outcome: NeedsInput) -> bool:
    """Where a server only wants pages opened and the call repeated, lets the repeat through."""
    return await request.core.db.write(_allow_repeat, request.context, outcome.id)


def _answer(tx: Tx, context: CallerContext, row_id: str, given: Json) -> None:
    body = _open_elicitation(tx, context, row_id)
    if body and body.questions.keys() <= given.keys():
        inbox.answer(tx, row_id, context.person.id, given)


def _withdraw(tx: Tx, context: CallerContext, row_id: str) -> None:
    if _pending(tx, context, row_id):
        inbox.deny(tx, row_id, context.person.id)


def _allow_repeat(tx: Tx, context: CallerContext, row_id: str) -> bool:
    body = _open_elicitation(tx, context, row_id)
    if not (body and body.resend):
        return False
    opened = dict.fromkeys(body.questions, questions.ACCEPTED)
    inbox.answer(tx, row_id, context.person.id, opened)
    return True


def _open_elicitation(tx: Tx, context: CallerContext, row_id: str) -> ElicitationBody | None:
    row = _pending(tx, context, row_id)
    return (
        row.body if isinstance(row, Elicitation) and context.person.can_answer_in_client else None
    )


def _pending(tx: Tx, context: CallerContext, row_id: str) -> PendingCall | None:
    row = pending.find(tx, row_id, context.person.id)
    is_own = row and row.context == context.caller.context
    return row if row and is_own and row.state is State.PENDING else None


POLL_SECONDS = 0.25


async def run(request: Request, call: Call) -> Outcome | Json:
    """The outcome to present, or else an `input_required` result."""
    if "requestState" in request.params and request.modern:
        return await _continue(request, call, request.text("requestState"))
    outcome = await request.core.pipeline.run(request.context, call, request.on_progress())
    if not isinstance(outcome, Waiting | NeedsConnection):
        return outcome
    if request.modern and request.params.get("inputResponses") and isinstance(outcome, NeedsInput):
        return await _continue(request, call, outcome.id)  # the client knew what would be asked
    return await _present(request, outcome)


async def resume(request: Request, row_id: str) -> Outcome | Json:
    if request.modern and "requestState" in request.params:
        return await _continue(request, None, request.text("requestState"))
    await _await_decision(request, row_id, RESUME_SECONDS)
    outcome = await _resume(request, row_id)
    if isinstance(outcome, NeedsInput) and outcome.id != row_id:
        return await _present(request, outcome)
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
        await _authenticate_again(request)
    return True


async def _continue(request: Request, call: Call | None, state: str) -> Outcome | Json:
    """A modern client repeats its call, with the state and the responses of the last round."""
    pipeline = request.core.pipeline
    if call and await await_connection(request):
        outcome = await pipeline.run(request.context, call, request.on_progress())
        return await _present(request, outcome) if isinstance(outcome, Waiting) else outcome
    # A server's question may have the very key that stands for our page.
    is_for_client = await _is_for_client(request, state)
    action = None if is_for_client else _page_action(request)
    if action == "decline":
        await withdraw(request, state)
    elif given := {} if action else request.object("inputResponses"):
        await take(request, state, given)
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
        raise RpcError(INVALID_PARAMS, outcome.message, {"_meta": results.meta(outcome)})
    if isinstance(outcome, Waiting) and outcome.id == state and not _can_show(request, outcome):
        # The page is open: one more round, with nothing to ask, keeps the client waiting.
        return outcome if action == "cancel" else _input_required(outcome, state, {})
    return await _present(request, outcome)


async def _present(request: Request, outcome: Outcome) -> Outcome | Json:
    takes_url_errors = request.client.urls and not request.modern
    while isinstance(outcome, NeedsInput):
        if takes_url_errors and await hand_over(request, outcome):
            raise _server_url_error(outcome)
        if not _can_show(request, outcome) or request.core.stopping.is_set():
            break
        if request.modern:
            return _input_required(outcome, outcome.id, _attributed(outcome))
        outcome = await _elicit_on_stream(request, outcome)
    if isinstance(outcome, Waiting | NeedsConnection):
        return elicit_our_page(request, outcome) or outcome
    return outcome


async def _elicit_on_stream(request: Request, question: NeedsInput) -> Outcome:
    asked_as = _send_elicitation(request, question)
    seconds = question.expires_at - request.core.clock.now()
    row = await _await_decision(request, question.id, seconds)
    if not (
        isinstance(row, Elicitation) and row.body and row.body.responses
    ):  # it has expired, or was withdrawn
        _cancel_elicitation(request, asked_as)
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
    await _authenticate_again(request)
    return row


async def _is_for_client(request: Request, row_id: str) -> bool:
    """Whether this is a question that the client should have answered, with no page open."""
    asked = await open_questions(request, row_id)
    return bool(asked) and all(map(request.client.can_show, asked))


async def _authenticate_again(request: Request) -> None:
    """A token that was revoked while its request waited makes no call."""
    request.context = await exchange.authenticate(request.core, request.exchange, request.connector)


def _can_show(request: Request, outcome: Waiting) -> bool:
    if not (isinstance(outcome, NeedsInput) and request.context.person.can_answer_in_client):
        return False
    fits = request.modern or (request.can_stream and len(outcome.questions) == 1)
    return fits and all(map(request.client.can_show, outcome.questions.values()))


def _page_action(request: Request) -> str | None:
    response = request.object("inputResponses").get(OUR_PAGE)
    return str(response.get("action")) if isinstance(response, dict) else None
