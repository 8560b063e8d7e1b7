"""The state changes of a web chat's turn. Only the lease holder can add to a running turn.

idle ──▶ running ◀──▶ waiting, and from either back to idle
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from trunkline.assistant import conversations, events, tool_calls
from trunkline.assistant.conversations import Conversation, ConversationState
from trunkline.assistant.events import Answered, Event, Notice, Retried, Said, Step
from trunkline.assistant.tables import conversation_rows
from trunkline.calls import NeedsConnection, Refused, pending
from trunkline.calls.call import Cause, unknown
from trunkline.errors import Problem
from trunkline.identity import Caller
from trunkline.store import Tx, jobs, new_id

LEASE_SECONDS = 10.0
MOST_EVENTS = 2000
MOST_RUNNING = 5  # for one person
WATCH = "chat.watch"

STOPPED = Notice("stopped", "Stopped.")
_CUT_OFF = unknown("The turn was stopped during this call.")
_CANCELLED = Refused(Cause.CANCELLED, "This call was cancelled.")
_BUSY = "The assistant is still answering. Wait for it, or stop it."


_IS_OPEN = conversation_rows.c.state.in_([ConversationState.RUNNING, ConversationState.WAITING])


class Lease(NamedTuple):
    conversation: Conversation


class LeaseLost(Exception):
    """The turn was stopped or deleted, or another node has taken it over."""


def begin(tx: Tx, caller: Caller, said: Said) -> Lease:
    """Start a turn in `caller.conversation` or a new one, cancelling any paused turn."""
    conversation_id = caller.conversation or conversations.create(tx, caller.person_id, said.text)
    conversation = _locked(tx, conversation_id, caller.person_id)
    _check_room(tx, conversation)
    closing = _close(tx, conversation) if conversation.state is ConversationState.WAITING else []
    conversations.append(tx, conversation_id, [*closing, said])
    return _lease(tx, conversation, workspace_id=caller.workspace_id, read_only=caller.read_only)


def retry(tx: Tx, conversation_id: str, person_id: str) -> Lease:
    conversation = _locked(tx, conversation_id, person_id)
    if conversation.state is not ConversationState.IDLE:
        raise Problem(_BUSY)
    _check_room(tx, conversation)
    conversations.append(tx, conversation_id, [Retried()])
    return _lease(tx, conversation)


def set_mode(tx: Tx, caller: Caller) -> None:
    """Set the workspace and read-only mode. Refused mid-turn, since the turn keeps its old mode."""
    conversation = _locked(tx, caller.conversation or "", caller.person_id)
    if conversation.state is not ConversationState.IDLE:
        raise Problem(_BUSY)
    conversations.update(
        tx, conversation.id, workspace_id=caller.workspace_id, read_only=caller.read_only
    )


def resume(tx: Tx, seen: Conversation) -> Lease | None:
    """Lease a paused or abandoned turn, unless it has changed since it was read as `seen`."""
    conversation = _locked(tx, seen.id, seen.person_id)
    return _lease(tx, conversation) if conversation == seen else None


def skip_connecting(tx: Tx, conversation_id: str, person_id: str) -> Lease | None:
    """Resume a turn that waits for a connection, telling the model to go on without it."""
    conversation = _locked(tx, conversation_id, person_id)
    step = waiting_step(tx, conversation)
    if not (step and isinstance(step.outcome, NeedsConnection)):
        return None
    conversations.append(tx, conversation_id, [step.ended(tool_calls.not_connected(step.outcome))])
    return _lease(tx, conversation)


def waiting_step(tx: Tx, conversation: Conversation) -> Step | None:
    """Return the step at which the conversation is paused, if it is."""
    if conversation.state is not ConversationState.WAITING:
        return None
    last = conversations.log(tx, conversation.id, conversation.length - 1)[:1]
    return next((event for event in last if isinstance(event, Step)), None)


def record(tx: Tx, held: Conversation, added: Sequence[Event], draft: str = "") -> None:
    """Append these events, store the draft and renew the lease. Raises `LeaseLost`."""
    sealed = tx.vault.seal(conversation_rows.c.draft, held.id, draft) if draft else None
    _as_holder(tx, held, held_until=tx.now + LEASE_SECONDS, draft=sealed)
    if added:
        conversations.append(tx, held.id, added)


def release(tx: Tx, held: Conversation, state: ConversationState) -> None:
    """Give up the lease. A turn that is released as RUNNING can be resumed by any node."""
    _as_holder(tx, held, state=state, holder=None, held_until=0)


def fail(tx: Tx, held: Conversation, notice: Notice, draft: str) -> None:
    record(tx, held, [], draft)
    stop(tx, held.id, held.person_id, notice)


def stop(
    tx: Tx,
    conversation_id: str,
    person_id: str,
    notice: Notice = STOPPED,
    written: tuple[int, str] | None = None,
) -> None:
    """End the turn, keeping what the model has written so far.

    `written` is a draft newer than the stored one, with the number of events before it.
    """
    conversation = _locked(tx, conversation_id, person_id)
    if conversation.state is ConversationState.IDLE:
        return
    draft = written[1] if written and written[0] == conversation.length else conversation.draft
    kept = [Answered(draft)] if draft.strip() else []
    conversations.append(tx, conversation_id, [*_close(tx, conversation), *kept, notice])
    conversations.update(tx, conversation_id, state=ConversationState.IDLE, holder=None, draft=None)


def delete(tx: Tx, conversation_id: str, person_id: str) -> None:
    conversation = _locked(tx, conversation_id, person_id)
    _close(tx, conversation)
    conversations.delete(tx, conversation)


def unleased(tx: Tx) -> list[tuple[Conversation, Step | None]]:
    """Return the open turns that no node is running, each with the step that it waits at."""
    open_ones = conversations.where(tx, _IS_OPEN, conversation_rows.c.held_until <= tx.now)
    return [(conversation, waiting_step(tx, conversation)) for conversation in open_ones]


def watch_again(tx: Tx) -> None:
    """Queue the watch job again only if a turn is open, so that an idle node writes nothing."""
    tx.lock(WATCH)
    jobs.cancel(tx, WATCH)
    if tx.first(select(conversation_rows.c.id).where(_IS_OPEN).limit(1)):
        jobs.enqueue(tx, WATCH, key=WATCH, due_at=tx.now + 1)


def _locked(tx: Tx, conversation_id: str, person_id: str) -> Conversation:
    tx.execute(select(conversation_rows.c.id).filter_by(id=conversation_id).with_for_update())
    return conversations.get(tx, conversation_id, person_id)


def _check_room(tx: Tx, conversation: Conversation) -> None:
    """Refuse a new turn if this chat is running or full, or the person has too many running."""
    if conversation.state is ConversationState.RUNNING:
        raise Problem(_BUSY)
    if conversation.length >= MOST_EVENTS:
        raise Problem("This chat is as long as one can be. Start a new chat.")
    running = select(conversation_rows.c.id).filter_by(
        person_id=conversation.person_id, state=ConversationState.RUNNING
    )
    if len(tx.all(running)) >= MOST_RUNNING:
        raise Problem(f"{MOST_RUNNING} of your chats are being answered. Wait for one to finish.")


def _lease(tx: Tx, conversation: Conversation, **values: object) -> Lease:
    held = {
        "state": ConversationState.RUNNING,
        "holder": new_id(),
        "held_until": tx.now + LEASE_SECONDS,
    }
    conversations.update(tx, conversation.id, **held, **values, draft=None)
    lease = Lease(conversations.get(tx, conversation.id, conversation.person_id))
    tx.lock(WATCH)
    jobs.enqueue(tx, WATCH, key=WATCH, due_at=tx.now + 1)
    return lease


def _as_holder(tx: Tx, held: Conversation, **values: object) -> None:
    still_held = conversation_rows.update().filter_by(id=held.id, holder=held.holder)
    if tx.execute(still_held.values(values)).rowcount != 1:
        raise LeaseLost


def _close(tx: Tx, conversation: Conversation) -> list[Event]:
    """Cancel pending approvals and elicitations, and return a final step for each open call."""
    pending.cancel_all(tx, conversation.person_id, conversation.context)
    turn = conversations.last_round(tx, conversation)
    return [
        tool_calls.closed(request, step, _CUT_OFF if step and step.may_have_changed else _CANCELLED)
        for request, step in events.unfinished(turn)
    ]
