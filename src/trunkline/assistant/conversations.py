"""Store and read conversations. To anyone but its owner, a conversation is not found."""

from collections.abc import Iterator, Sequence
from enum import StrEnum, auto
from typing import Any, cast

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.assistant.events import Answered, Event, Said, files_in, newest_images, without_files
from trunkline.assistant.tables import conversation_events, conversation_rows
from trunkline.calls import clients
from trunkline.errors import NotFound
from trunkline.identity import Caller
from trunkline.identity.names import clean_name
from trunkline.policy import Surface
from trunkline.store import Tx, as_struct, new_id

LONGEST_TITLE = 60
EVENTS_AT_ONCE = 50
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
    rows = [_sealed(tx, conversation_id, *numbered) for numbered in enumerate(events, first)]
    tx.insert(conversation_events, rows)


def log(tx: Tx, conversation_id: str, cursor: int = 0) -> list[Event]:
    """Return the events from number `cursor` on, without their files. They are numbered from 0."""
    return list(_stored(tx, conversation_id, range(cursor, _NO_END)))


def log_for_model(tx: Tx, conversation: Conversation) -> list[Event]:
    """Return all the events, with only those files that the model may be shown."""
    found = list(_stored(tx, conversation.id, range(conversation.length)))
    for number in newest_images(found):
        found[number] = _whole(tx, conversation.id, number) or found[number]
    return found


def last_round(tx: Tx, conversation: Conversation) -> list[Event]:
    """Return the events from the model's latest response on. No earlier request is still open."""
    found: list[Event] = []
    for event in _stored(tx, conversation.id, range(conversation.length - 1, -1, -1)):
        found.append(event)
        if isinstance(event, Answered | Said):
            break
    return found[::-1]


def with_files(tx: Tx, conversation_id: str, numbers: range, most: int = 1) -> list[Event]:
    """Return the events with these numbers, including their files.

    Reading stops after `most` + 1 events with files, so the caller can tell that there are more.
    """
    found: list[Event] = []
    for number, event in enumerate(_stored(tx, conversation_id, numbers), numbers.start):
        whole = _whole(tx, conversation_id, number) if files_in(event) else None
        found.append(whole or event)
        if (most := most - bool(whole)) < 0:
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


def _sealed(tx: Tx, conversation_id: str, number: int, event: Event) -> dict[str, Any]:
    """Build an event's row. Files go in a separate column, since most readers do not need them."""
    columns, row_id = conversation_events.c, f"{conversation_id}/{number}"
    return {
        "conversation_id": conversation_id,
        "number": number,
        "body": tx.vault.seal(columns.body, row_id, without_files(event)),
        "with_files": tx.vault.seal(columns.with_files, row_id, event) if files_in(event) else None,
    }


def _stored(tx: Tx, conversation_id: str, numbers: range) -> Iterator[Event]:
    """Yield the events with these numbers, in the order of the range and without their files."""
    if not numbers:
        return
    columns, is_backwards = conversation_events.c, numbers.step < 0
    query = select(columns.number, columns.body).filter_by(conversation_id=conversation_id)
    first, last = sorted((numbers[0], numbers[-1]))
    query = query.where(columns.number.between(first, last))
    query = query.order_by(columns.number.desc() if is_backwards else columns.number)
    with tx.execute(query.execution_options(yield_per=EVENTS_AT_ONCE)) as rows:
        for row in rows:
            yield tx.vault.open(columns.body, f"{conversation_id}/{row.number}", row.body, _EVENT)


def _whole(tx: Tx, conversation_id: str, number: int) -> Event | None:
    """Return an event with its files, or None if it has none."""
    column = conversation_events.c.with_files
    sealed = tx.scalar(select(column).filter_by(conversation_id=conversation_id, number=number))
    return tx.vault.open(column, f"{conversation_id}/{number}", sealed, _EVENT) if sealed else None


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
