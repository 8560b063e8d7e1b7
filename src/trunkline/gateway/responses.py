"""What a client may say about its own waiting call: answers to the server, or a no. Never a yes."""

from contextlib import suppress

from trunkline.calls import CallerContext, NeedsInput, inbox, pending
from trunkline.calls import elicitation_messages as questions
from trunkline.calls.pending import Elicitation, ElicitationBody, PendingCall, State
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.gateway.requests import Request
from trunkline.protocol import Json
from trunkline.store import Tx


def may_answer(context: CallerContext) -> bool:
    """An app's people answer through the app's key, never through a token that its model holds."""
    return not context.person.app_id


async def take(request: Request, row_id: str, given: Json) -> None:
    """A modern client's responses. Without one for each question, they are all put again."""
    await request.core.db.write(_answer, request.context, row_id, given)


async def take_reply(core: Core, context: CallerContext, message: Json) -> None:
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
    body = await request.core.db.read(_open_question, request.context, row_id)
    return list(body.questions.values()) if body else []


async def withdraw(request: Request, row_id: str) -> None:
    await request.core.db.write(_withdraw, request.context, row_id)


async def hand_over(request: Request, outcome: NeedsInput) -> bool:
    """Where a server only wants pages opened and the call repeated, lets the repeat through."""
    return await request.core.db.write(_hand_over, request.context, outcome.id)


def _answer(tx: Tx, context: CallerContext, row_id: str, given: Json) -> None:
    body = _open_question(tx, context, row_id)
    if body and body.questions.keys() <= given.keys():
        inbox.answer(tx, row_id, context.person.id, given)


def _withdraw(tx: Tx, context: CallerContext, row_id: str) -> None:
    if _pending(tx, context, row_id):
        inbox.deny(tx, row_id, context.person.id)


def _hand_over(tx: Tx, context: CallerContext, row_id: str) -> bool:
    body = _open_question(tx, context, row_id)
    if not (body and body.resend):
        return False
    opened = dict.fromkeys(body.questions, questions.ACCEPTED)
    inbox.answer(tx, row_id, context.person.id, opened)
    return True


def _open_question(tx: Tx, context: CallerContext, row_id: str) -> ElicitationBody | None:
    row = _pending(tx, context, row_id)
    return row.body if isinstance(row, Elicitation) and may_answer(context) else None


def _pending(tx: Tx, context: CallerContext, row_id: str) -> PendingCall | None:
    row = pending.find(tx, row_id, context.person.id)
    is_own = row and row.context == context.caller.context
    return row if row and is_own and row.state is State.PENDING else None
