"""Calls that need the person, put to each client in the best form that it declares.

A modern client gets `input_required`, a 2025-11-25 client a URL elicitation, and any other a
result that holds the link. A client can answer a server's question, but never give an approval.
"""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from trunkline.broker import (
    Call,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Toolbox,
    approvals,
    builtins,
)
from trunkline.broker.broker import RESUME_SECONDS
from trunkline.broker.outcomes import Cause, Refused, Waiting
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.gateway import results
from trunkline.gateway.requests import Request
from trunkline.protocol import INVALID_PARAMS, URL_ELICITATION_REQUIRED, Json, RpcError
from trunkline.store import Tx, new_id

Present = Callable[[Request, Outcome], Json]

OUR_PAGE = "trunkline"  # the key of an input request that only opens one of our pages
CONNECTING = "connect:"  # a request state is this and a connector's id, or else an approval's id
POLL_SECONDS = 0.25


async def run(request: Request, call: Call, present: Present) -> Json:
    if request.modern and "requestState" in request.params:
        return await _carry_on(request, call, present)
    outcome = await request.core.broker.run(request.toolbox, call, request.on_progress())
    if isinstance(outcome, Waiting | NeedsConnection):
        return await _put_to_client(request, outcome, present)
    return present(request, outcome)


async def resume(request: Request, approval_id: str) -> Json:
    broker, caller = request.core.broker, request.toolbox.caller
    outcome = await broker.resume(caller, approval_id.strip(), on_progress=request.on_progress())
    return results.of_tool(request, outcome)


async def await_connection(request: Request) -> bool:
    """If this request follows a Connect link, waits for the person to finish with it."""
    state = request.params.get("requestState")
    if not (isinstance(state, str) and state.startswith(CONNECTING)):
        return False
    connector_id, clock = state.removeprefix(CONNECTING), asyncio.get_running_loop().time
    deadline = clock() + (RESUME_SECONDS if _page_action(request) == "accept" else 0)
    while isinstance(builtins.connect(request.toolbox, connector_id), NeedsConnection):
        if clock() >= deadline:
            break
        await asyncio.sleep(POLL_SECONDS)
        request.toolbox = await request.core.broker.open(request.toolbox.caller)
    return True


def prompt_to_open(request: Request, outcome: Waiting | NeedsConnection) -> Json | None:
    """Has the client open our page, if it can."""
    if not (request.client.urls and outcome.url):
        return None
    page = {"mode": "url", "message": outcome.message, "url": outcome.url}
    state = outcome.id if isinstance(outcome, Waiting) else CONNECTING + outcome.connector
    if request.modern:
        return _input_required(outcome, state, {OUR_PAGE: page})
    page["elicitationId"] = outcome.id if isinstance(outcome, Waiting) else new_id()
    data = {"elicitations": [page], "_meta": results.meta(outcome)}
    raise RpcError(URL_ELICITATION_REQUIRED, results.sentence(outcome), data)


async def take_reply(core: Core, toolbox: Toolbox, message: Json) -> None:
    """A legacy client's reply to a question that some node put on its stream."""
    row_id, _, key = str(message.get("id")).partition("/")
    response = message.get("result") or approvals.questions.CANCELLED
    try:
        await core.db.write(_answer, toolbox, row_id, {key: response})
    except Problem:  # an answer that does not fit must still end the wait
        with contextlib.suppress(Problem):
            await core.db.write(_answer, toolbox, row_id, {key: approvals.questions.CANCELLED})


async def _carry_on(request: Request, call: Call, present: Present) -> Json:
    """A modern client repeats its call, with the state and the responses of the last round."""
    broker, caller, state = (
        request.core.broker,
        request.toolbox.caller,
        request.text("requestState"),
    )
    action, responses = _page_action(request), request.object("inputResponses")
    if not await await_connection(request):
        call = replace(call, resumes=state, responses=responses)
        if action == "decline":
            with contextlib.suppress(Problem):
                await request.core.db.write(_withdraw, request.toolbox, state)
        elif action == "accept" or not responses:
            await broker.wait_for_decision(caller, state, RESUME_SECONDS)
    outcome = await broker.call(caller, call, request.on_progress())
    if isinstance(outcome, Refused) and outcome.reason == Cause.NO_SUCH_APPROVAL:
        raise RpcError(INVALID_PARAMS, outcome.message, {"_meta": results.meta(outcome)})
    if isinstance(outcome, Waiting) and outcome.id == state and not _can_show(request, outcome):
        # The page is open: one more round, with nothing to ask, keeps the client waiting.
        return (
            present(request, outcome) if action == "cancel" else _input_required(outcome, state, {})
        )
    if isinstance(outcome, Waiting) or (isinstance(outcome, NeedsConnection) and call.resumes):
        return await _put_to_client(request, outcome, present)
    return present(request, outcome)


async def _put_to_client(request: Request, outcome: Outcome, present: Present) -> Json:
    while isinstance(outcome, NeedsInput) and _can_show(request, outcome):
        asked = {key: _attributed(request, outcome, q) for key, q in outcome.questions.items()}
        if request.modern:
            return _input_required(outcome, outcome.id, asked)
        [(key, question)] = asked.items()
        if question["mode"] == "url":
            question["elicitationId"] = outcome.id
        elif request.client.revision < "2025-11-25":
            del question["mode"]
        request.exchange.tell(
            {"id": f"{outcome.id}/{key}", "method": "elicitation/create", "params": question}
        )
        wait = outcome.expires_at - request.core.clock.now()
        outcome = await request.core.broker.resume(request.toolbox.caller, outcome.id, wait=wait)
    if isinstance(outcome, Waiting | NeedsConnection):
        return prompt_to_open(request, outcome) or present(request, outcome)
    return present(request, outcome)


def _can_show(request: Request, outcome: Waiting) -> bool:
    """An app's people answer through the app's key, never through a token that its model holds."""
    if not isinstance(outcome, NeedsInput) or request.toolbox.person.app_id:
        return False
    fits = request.modern or (request.can_stream and len(outcome.questions) == 1)
    return fits and all(map(request.client.can_show, outcome.questions.values()))


def _attributed(request: Request, outcome: NeedsInput, question: Json) -> Json:
    """Among several connectors, a server's question must not pass for Trunkline's own."""
    prefix = "" if request.connector else f"{outcome.connector_name} asks: "
    return question | {"message": prefix + question["message"]}


def _input_required(outcome: Waiting | NeedsConnection, state: str, asked: dict[str, Json]) -> Json:
    result = {"resultType": "input_required", "requestState": state, "_meta": results.meta(outcome)}
    requests = {key: {"method": "elicitation/create", "params": q} for key, q in asked.items()}
    return result | {"inputRequests": requests} if requests else result


def _page_action(request: Request) -> str | None:
    response = request.object("inputResponses").get(OUR_PAGE)
    return str(response.get("action")) if isinstance(response, dict) else None


def _answer(tx: Tx, toolbox: Toolbox, row_id: str, responses: Json) -> None:
    if _is_own(tx, toolbox, row_id) and not toolbox.person.app_id:
        approvals.answer(tx, row_id, toolbox.person.id, responses)


def _withdraw(tx: Tx, toolbox: Toolbox, row_id: str) -> None:
    if _is_own(tx, toolbox, row_id):
        approvals.deny(tx, row_id, toolbox.person.id)


def _is_own(tx: Tx, toolbox: Toolbox, row_id: str) -> bool:
    return approvals.card(tx, row_id, toolbox.person.id).context == toolbox.caller.context
