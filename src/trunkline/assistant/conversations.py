"""Store and read conversations. Only the owner of one can tell that it exists."""

from collections.abc import Iterator, Sequence
from enum import StrEnum, auto
from typing import Any, cast

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.assistant.events import Answered, Event, Said, drop_old_files, without_files
from trunkline.assistant.tables import conversation_events, conversation_rows
from trunkline.calls import clients
from trunkline.errors import NotFound
from trunkline.identity import Caller
from trunkline.identity.names import clean_name
from trunkline.policy import Surface
from trunkline.store import Tx, as_struct, new_id

LONGEST_TITLE = 60
EVENTS_AT_ONCE = 8  # each can hold 2 MB of files
_NO_END = 2**31 - 1
_EVENT = cast(type[Event], Event)


class ConversationState(StrEnum):
    IDLE = auto()
    RUNNING = auto()
    WAITING = auto()  # for the person to connect, approve or answer


class Conversation(Struct, frozen=True, kw_only=True):
    id: str
    person_id: str
    context: str
    title: str
    workspace_id: str | None
    read_only: bool
    length: int
    state: ConversationState
    holder: str | None
    held_until: float
    draft: str
    updated_at: float

    @property
    def caller(self) -> Caller:
        return chat_caller(self.person_id, self.id, self.workspace_id, self.read_only)


def chat_caller(
    person_id: str, conversation_id: str | None, workspace_id: str | None, read_only: bool = False
) -> Caller:
    return Caller(
        person_id=person_id,
        surface=Surface.CHAT,
        client_id="chat",
        client_name="Chat",
        conversation=conversation_id,
        workspace_id=workspace_id,
        read_only=read_only,
    )


def create(tx: Tx, person_id: str, first_message: str) -> str:
    conversation_id = new_id()
    title = " ".join(first_message[: LONGEST_TITLE * 4].split())
    if len(title) > LONGEST_TITLE:
        title = title[:LONGEST_TITLE].rsplit(" ", 1)[0] + "…"
    row = {
        "id": conversation_id,
        "person_id": person_id,
        "context": chat_caller(person_id, conversation_id, None).context,
        "title": tx.vault.seal(conversation_rows.c.title, conversation_id, title),
        "updated_at": tx.now,
    }
    tx.insert(conversation_rows, [row])
    return conversation_id


def get(tx: Tx, conversation_id: str, person_id: str) -> Conversation:
    for found in where(tx, conversation_rows.c.id == conversation_id, _listed_for(person_id)):
        return found
    raise NotFound("There is no such chat. It may have been deleted.")


def listed(tx: Tx, person_id: str, limit: int, offset: int = 0) -> list[Conversation]:
    return where(tx, _listed_for(person_id), limit=limit, offset=offset)


def where(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, offset: int | None = None
) -> list[Conversation]:
    query = (
        select(conversation_rows).where(*conditions).order_by(conversation_rows.c.updated_at.desc())
    )
    return [_conversation(tx, row) for row in tx.all(query.limit(limit).offset(offset))]


def rename(tx: Tx, conversation_id: str, person_id: str, title: str) -> None:
    get(tx, conversation_id, person_id)
    title = clean_name(title, field="title")
    update(
        tx, conversation_id, title=tx.vault.seal(conversation_rows.c.title, conversation_id, title)
    )


def update(tx: Tx, conversation_id: str, **values: Any) -> None:
    tx.execute(conversation_rows.update().filter_by(id=conversation_id).values(values))


def append(tx: Tx, conversation_id: str, events: Sequence[Event]) -> None:
    longer = conversation_rows.update().filter_by(id=conversation_id)
    longer = longer.values(length=conversation_rows.c.length + len(events), updated_at=tx.now)
    first = tx.scalar(longer.returning(conversation_rows.c.length)) - len(events)
    rows = [
        {
            "conversation_id": conversation_id,
            "number": number,
            "body": tx.vault.seal(conversation_events.c.body, f"{conversation_id}/{number}", event),
        }
        for number, event in enumerate(events, first)
    ]
    tx.insert(conversation_events, rows)


def stored(tx: Tx, conversation_id: str, numbers: range) -> Iterator[Event]:
    """Yield the events with these numbers whole, in the order of the range, reading few at once."""
    if not numbers:
        return
    columns, is_backwards = conversation_events.c, numbers.step < 0
    query = select(conversation_events).filter_by(conversation_id=conversation_id)
    first, last = sorted((numbers[0], numbers[-1]))
    query = query.where(columns.number.between(first, last))
    query = query.order_by(columns.number.desc() if is_backwards else columns.number)
    with tx.execute(query.execution_options(yield_per=EVENTS_AT_ONCE)) as rows:
        for row in rows:
            yield tx.vault.open(columns.body, f"{conversation_id}/{row.number}", row.body, _EVENT)


def log(tx: Tx, conversation_id: str, cursor: int = 0) -> list[Event]:
    """Return the events from number `cursor` on, without their files. They are numbered from 0."""
    return list(map(without_files, stored(tx, conversation_id, range(cursor, _NO_END))))


def log_for_model(tx: Tx, conversation: Conversation) -> list[Event]:
    """Return all the events, with only those files that the model may be shown."""
    found: list[Event] = []
    for event in stored(tx, conversation.id, range(conversation.length)):
        found.append(event)
        if without_files(event) is not event:
            drop_old_files(found)
    drop_old_files(found)
    return found


def last_round(tx: Tx, conversation: Conversation) -> list[Event]:
    """Return the events from the model's latest response on. No earlier request is still open."""
    found: list[Event] = []
    for event in stored(tx, conversation.id, range(conversation.length - 1, -1, -1)):
        found.append(without_files(event))
        if isinstance(event, Answered | Said):
            break
    return found[::-1]


def with_files(tx: Tx, conversation_id: str, numbers: range, most: int = 1) -> list[Event]:
    """Return these events whole, stopping at the first with files beyond `most` such events."""
    found: list[Event] = []
    for event in stored(tx, conversation_id, numbers):
        found.append(event)
        if (most := most - (without_files(event) is not event)) < 0:
            break
    return found


def since(
    tx: Tx, conversation_id: str, person_id: str, cursor: int = 0
) -> tuple[Conversation, list[Event]]:
    """Return a conversation and its events from `cursor` on, consistent with each other."""
    row = get(tx, conversation_id, person_id)
    news = log(tx, conversation_id, cursor) if row.length > cursor else []
    return row, news[: row.length - cursor]


def delete(tx: Tx, conversation: Conversation) -> None:
    tx.execute(conversation_rows.delete().filter_by(id=conversation.id))
    clients.end_context(tx, conversation.person_id, conversation.context)


def delete_some_older_than(tx: Tx, seconds: float) -> int:
    old = where(tx, conversation_rows.c.updated_at < tx.now - seconds, limit=100)
    for conversation in old:
        delete(tx, conversation)
    return len(old)


def _listed_for(person_id: str) -> ColumnElement[bool]:
    return (conversation_rows.c.person_id == person_id) & conversation_rows.c.title.is_not(None)


def _conversation(tx: Tx, row: Any) -> Conversation:
    texts = {
        column.name: tx.vault.open(column, row.id, sealed, str) if sealed else ""
        for column, sealed in (
            (conversation_rows.c.title, row.title),
            (conversation_rows.c.draft, row.draft),
        )
    }
    return as_struct(row, Conversation, **texts)
