"""Routes for a member's conversations in Trunkline's own chat."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Outcome, Page, Paging, presented, showing, shown
from trunkline.assistant import conversations, events
from trunkline.protocol import Json

route = Router("Conversations", {"/me/conversations": Audience.MEMBER})

MOST_FILES_ON_A_PAGE = 10  # entries with files, each of up to 2 MB


class Conversation(Struct):
    id: str
    title: str
    state: conversations.ConversationState
    workspace_id: str | None
    read_only: bool
    updated_at: float


class Entry(Struct):
    """For a `step`, `text` is the tool's title, and `outcome` is null when the call starts."""

    kind: Literal["person", "assistant", "step", "notice", "retry"]
    text: str
    connector: str | None = None
    outcome: Outcome | None = None
    arguments: Json | None = None


class Message(Body, frozen=True):
    """Left out, `workspace_id` and `read_only` stay as the conversation has them."""

    text: str
    workspace_id: str | UnsetType | None = UNSET
    read_only: bool | UnsetType = UNSET


class Title(Body, frozen=True):
    title: str


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[Conversation]:
    """Your conversations, the latest first."""
    rows = await by.db.read(conversations.listed, by.person.id, paging.wanted, paging.offset)
    return paging.of_wanted(rows, showing(Conversation))


@route("POST")
async def start(by: AsPerson, body: Message) -> Conversation:
    """Start a conversation. The answer is written in the background, until `state` is idle."""
    return await _send(by, None, body)


@route("GET", "/{id}")
async def one(by: AsPerson, id: str) -> Conversation:
    """One conversation."""
    return shown(Conversation, await by.db.read(conversations.get, id, by.person.id))


@route("GET", "/{id}/messages")
async def entries(by: AsPerson, id: str, paging: Paging) -> Page[Entry]:
    """What has been said and done, oldest first."""
    _, log = await by.db.read(conversations.since, id, by.person.id)
    sent = {request.key: request.arguments for request, _ in events.requests(log)}
    numbers = range(len(log))[paging.offset : paging.offset + paging.wanted]
    whole = await by.db.read(conversations.with_files, id, numbers, MOST_FILES_ON_A_PAGE)
    cut = Paging(len(whole) - 1, paging.cursor) if len(whole) < len(numbers) else paging
    return cut.of_wanted(whole, lambda event: _entry(event, sent))


@route("POST", "/{id}/messages")
async def send(by: AsPerson, id: str, body: Message) -> Conversation:
    """Send the next message. Its approvals are given in your browser."""
    return await _send(by, await one(by, id), body)


@route("POST", "/{id}/stop")
async def stop(by: AsPerson, id: str) -> None:
    """Stop the answer that is being written."""
    await by.features.assistant.chats.stop(id, by.person.id)


@route("POST", "/{id}/retry")
async def retry(by: AsPerson, id: str) -> None:
    """Try the last message again."""
    await by.features.assistant.chats.retry(id, by.person.id)


@route("POST", "/{id}/skip-connecting")
async def skip_connecting(by: AsPerson, id: str) -> None:
    """Go on without the connection that the assistant waits for."""
    await by.features.assistant.chats.skip_connecting(id, by.person.id)


@route("PATCH", "/{id}")
async def rename(by: AsPerson, id: str, body: Title) -> Conversation:
    """Rename a conversation."""
    await by.db.write(conversations.rename, id, by.person.id, body.title)
    return await one(by, id)


@route("DELETE", "/{id}")
async def delete(by: AsPerson, id: str) -> None:
    """Delete a conversation."""
    await by.features.assistant.chats.delete(id, by.person.id)


async def _send(by: AsPerson, into: Conversation | None, message: Message) -> Conversation:
    workspace_id, read_only = message.workspace_id, message.read_only
    if workspace_id is UNSET:
        workspace_id = into.workspace_id if into else None
    if read_only is UNSET:
        read_only = into.read_only if into else False
    caller = conversations.chat_caller(
        by.person.id, into.id if into else None, workspace_id, read_only
    )
    return await one(by, await by.features.assistant.chats.send(caller, message.text))


def _entry(event: events.Event, sent: dict[str, Json | None]) -> Entry:
    match event:
        case events.Said():
            return Entry("person", event.text)
        case events.Answered():
            return Entry("assistant", event.text)
        case events.Step():
            outcome = presented(event.outcome) if event.outcome else None
            return Entry("step", event.title, event.connector or None, outcome, sent[event.key])
        case events.Notice():
            return Entry("notice", event.text)
    return Entry("retry", "")
