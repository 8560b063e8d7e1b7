"""Answer one prompt on a surface where nobody is there to connect, approve or answer."""

from msgspec import Struct
from msgspec.structs import replace

from trunkline.assistant import conversations, events, loop, mentions, tool_calls
from trunkline.assistant.events import Answered, Event, Journal, Notice, Said, Step
from trunkline.assistant.model import Model
from trunkline.assistant.tables import conversation_events, conversation_rows
from trunkline.calls import (
    Answer,
    Call,
    Failed,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Outcome,
    clients,
    taint,
)
from trunkline.core import Core
from trunkline.identity import Caller
from trunkline.protocol import Json
from trunkline.scripts import ScriptCall
from trunkline.store import Tx, new_id

REMEMBERED_TURNS = 20

Need = NeedsConnection | NeedsInput | NeedsApproval


class ToolCall(Struct, frozen=True):
    name: str  # `<connector id>__<tool>`, also when it went through `call_tool`
    title: str
    connector: str
    connector_name: str
    arguments: Json
    outcome: Outcome
    seconds: float
    script_calls: tuple[ScriptCall, ...] = ()  # if this is `run_script`

    @property
    def structured(self) -> object:
        result = self.outcome.result if isinstance(self.outcome, Answer) else {}
        return result.get("structuredContent")


class Reply(Struct, frozen=True):
    text: str
    calls: list[ToolCall]  # without Trunkline's own search, connect and activate
    needs: list[Need]  # what only the person can resolve, without duplicates
    stopped_because: str | None = None  # set if a limit ended the answer before it was finished


async def ask(
    core: Core,
    model: Model,
    caller: Caller,
    said: Said,
    remember: bool,
    recheck: loop.Recheck | None,
) -> Reply:
    is_one_off = caller.conversation is None and not remember
    if is_one_off:
        caller = replace(caller, conversation=new_id())
    context = await loop.open_context(core, caller)
    longest = context.settings.longest_answer
    given = tuple((source, _within(text, longest)) for source, text in said.external)
    said = replace(said, named=mentions.named(context, said.text), external=given)
    earlier = await core.db.read(_recall, caller) if remember else []
    journal = Journal([*earlier, said])
    try:
        if given:
            await core.db.write(_taint, caller, [source for source, _ in given])
        await loop.run(core, model, caller, journal, recheck)
    finally:
        if is_one_off:
            await core.db.write(taint.clear, caller.person_id, caller.context)
    turn = journal.events[len(earlier) :]
    if remember:
        await core.db.write(_remember, caller, turn)
    return _reply(turn)


def forget(tx: Tx, caller: Caller) -> None:
    tx.execute(
        conversation_rows.delete().filter_by(person_id=caller.person_id, context=caller.context)
    )
    clients.end_context(tx, caller.person_id, caller.context)


def source_connectors(tx: Tx, caller: Caller) -> tuple[str, ...]:
    """Return the connectors whose content the caller's remembered conversation may hold.

    Taint counts too: it outlasts the turn that caused it, and later answers may quote that turn.
    """
    steps = (event for event in _recall(tx, caller) if isinstance(event, Step))
    found = {step.connector for step in steps if isinstance(step.outcome, Answer | Failed)}
    tainted_by = taint.read(tx, caller.person_id, caller.context).sources
    found.update(each.partition(" ")[0] for each in tainted_by if not each.startswith("external:"))
    return tuple(sorted(found - {""}))


def _within(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return f"{text[:longest]}\n[This was cut: it has {len(text)} characters in full.]"


def _taint(tx: Tx, caller: Caller, sources: list[str]) -> None:
    for source in set(sources):
        taint.add(tx, caller.person_id, caller.context, f"external:{source}", source)


def _stored(tx: Tx, caller: Caller) -> list[conversations.Conversation]:
    own = (conversation_rows.c.person_id == caller.person_id) & (
        conversation_rows.c.context == caller.context
    )
    return conversations.where(tx, own)


def _recall(tx: Tx, caller: Caller) -> list[Event]:
    return [event for row in _stored(tx, caller) for event in conversations.log(tx, row.id)]


def _remember(tx: Tx, caller: Caller, turn: list[Event]) -> None:
    """Store a whole turn at once, so that two overlapping turns cannot interleave."""
    own = {"person_id": caller.person_id, "context": caller.context}
    tx.lock(f"conversation:{caller.person_id}/{caller.context}")
    tx.insert_new(conversation_rows, id=new_id(), updated_at=tx.now, **own)
    (row,) = _stored(tx, caller)
    kept = events.turns(conversations.log(tx, row.id))[1 - REMEMBERED_TURNS :]
    too_old = conversation_events.c.number < row.length - sum(map(len, kept))
    tx.execute(conversation_events.delete().filter_by(conversation_id=row.id).where(too_old))
    conversations.append(tx, row.id, list(map(events.storable, turn)))


def _reply(turn: list[Event]) -> Reply:
    endings = [
        event.text
        for event in turn
        if (isinstance(event, Answered) and not event.requests)
        or (isinstance(event, Notice) and event.kind != "info")
    ]
    calls: list[ToolCall] = []
    needs: list[Need] = []
    for request, step in events.requests(turn):
        assert step and step.outcome
        if isinstance(step.outcome, Need) and step.outcome not in needs:
            needs.append(step.outcome)
        call = tool_calls.call_of(request)
        if request.name not in tool_calls.BUILTIN_TOOLS and isinstance(call, Call):
            about = (call.name, step.title, step.connector, step.connector_name)
            calls.append(ToolCall(*about, call.arguments, step.outcome, step.seconds, step.calls))
    limits = (event.text for event in turn if isinstance(event, Notice) and event.kind == "limit")
    return Reply("\n\n".join(endings), calls, needs, next(limits, None))
