"""The chat page, the actions on it, and the stream of server-sent events that keeps it current."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from time import monotonic, thread_time

from starlette.background import BackgroundTask
from starlette.responses import JSONResponse, Response, StreamingResponse

from trunkline.assistant import conversations, mentions, turns
from trunkline.assistant.chats import Update
from trunkline.assistant.conversations import Conversation
from trunkline.assistant.events import Event
from trunkline.errors import Problem
from trunkline.fairness import in_thread
from trunkline.identity import Caller, Person, teams
from trunkline.protocol import encode_json
from trunkline.store import Tx
from trunkline.web import Page, member_router, templating
from trunkline.web.pages.chat import transcript

ITEMS_AT_ONCE = 120  # formatting an answer takes about a millisecond
# The page reconnects after this long, which rechecks its session and stays within proxy timeouts.
LIFETIME_SECONDS = 25
FRAME_SECONDS = 0.03

router = member_router("/chat")


@router.get("")
async def new_chat(page: Page) -> Response:
    return await _render(page, None, [])


@router.get("/connectors")
async def connectors(page: Page, workspace: str = "") -> Response:
    """Render the connectors that `@` and `/` can complete to."""
    caller = conversations.chat_caller(page.person.id, None, workspace or None)
    found = mentions.nameable(await page.core.pipeline.context_of(caller))
    return page.render("chat/connectors.html", connectors=found)


@router.get("/{chat_id}")
async def chat(page: Page, chat_id: str) -> Response:
    return await _render(page, *await page.db.read(conversations.since, chat_id, page.person.id))


@router.get("/{chat_id}/earlier")
async def earlier(page: Page, chat_id: str, before: int = 0) -> Response:
    """Render the batch of items that comes just before item number `before`."""
    _, log = await page.db.read(conversations.since, chat_id, page.person.id)
    items = list(transcript.items(log).values())[:before][-ITEMS_AT_ONCE:]
    return await in_thread(
        page.render, "chat/items.html", items=items, chat_id=chat_id, transcript=transcript
    )


@router.post("")
async def start(page: Page) -> Response:
    return await _send(page, None)


@router.post("/{chat_id}")
async def send(page: Page, chat_id: str) -> Response:
    return await _send(page, chat_id)


@router.post("/{chat_id}/mode")
async def set_mode(page: Page, chat_id: str) -> Response:
    await page.db.write(turns.set_mode, _caller(page, chat_id))
    return _done(page, chat_id)


@router.post("/{chat_id}/stop")
async def stop(page: Page, chat_id: str) -> Response:
    await page.features.assistant.chats.stop(chat_id, page.person.id)
    return _done(page, chat_id)


@router.post("/{chat_id}/retry")
async def retry(page: Page, chat_id: str) -> Response:
    await page.db.write(
        turns.set_mode, _caller(page, chat_id)
    )  # another tab may have changed the mode
    await page.features.assistant.chats.retry(chat_id, page.person.id)
    return _done(page, chat_id)


@router.post("/{chat_id}/skip")
async def skip_connecting(page: Page, chat_id: str) -> Response:
    await page.features.assistant.chats.skip_connecting(chat_id, page.person.id)
    return _done(page, chat_id)


@router.post("/{chat_id}/rename")
async def rename(page: Page, chat_id: str) -> Response:
    await page.db.write(conversations.rename, chat_id, page.person.id, page.form.text("title"))
    return _done(page, chat_id)


@router.post("/{chat_id}/delete")
async def delete(page: Page, chat_id: str) -> Response:
    await page.features.assistant.chats.delete(chat_id, page.person.id)
    return page.redirect("/chat", "The chat is deleted.")


@router.get("/{chat_id}/events")
async def event_stream(page: Page, chat_id: str, cursor: int = 0) -> Response:
    """Stream the conversation's changes after `cursor`. Any node can serve this."""
    await page.db.read(conversations.get, chat_id, page.person.id)
    return StreamingResponse(
        _frames(page, chat_id, max(cursor, 0)),
        media_type="text/event-stream",
        headers={"x-accel-buffering": "no"},
    )


async def _send(page: Page, chat_id: str | None) -> Response:
    form = page.form
    chat_id = await page.features.assistant.chats.send(
        _caller(page, chat_id), form.raw("text"), form.all("chip"), form.text("time_zone")
    )
    return _done(page, chat_id)


def _caller(page: Page, chat_id: str | None) -> Caller:
    workspace = page.form.text("workspace") or None
    return conversations.chat_caller(
        page.person.id, chat_id, workspace, page.form.flag("read_only")
    )


def _done(page: Page, chat_id: str) -> Response:
    """Respond with the chat's id to the page's JavaScript, or with a redirect to a plain form."""
    if page.request.headers.get("accept") == "application/json":
        return JSONResponse({"id": chat_id})
    return page.redirect(f"/chat/{chat_id}")


async def _render(page: Page, shown: Conversation | None, log: list[Event]) -> Response:
    assistant, person, paging = page.features.assistant, page.person, page.paging(50)
    choice = await assistant.model.choice()
    workspace_id = shown.workspace_id if shown else None
    context = await page.core.pipeline.context_of(
        conversations.chat_caller(person.id, None, workspace_id)
    )
    chats = await page.db.read(conversations.listed, person.id, paging.size + 1, paging.offset)
    items = list(transcript.items(log).values())
    response = await in_thread(
        page.render,
        "chat/chat.html",
        chat=shown,
        items=items[-ITEMS_AT_ONCE:],
        earlier=max(len(items) - ITEMS_AT_ONCE, 0),
        transcript=transcript,
        has_model=choice is not None,
        model_name=choice.name if choice else None,
        chats=chats[: paging.size],
        older_page=paging.number + 1 if len(chats) > paging.size else None,
        connectors=mentions.nameable(context),
        workspaces=await page.db.read(_workspaces, person, workspace_id),
    )
    if choice:
        response.background = BackgroundTask(assistant.get_ready, context, choice)
    return response


def _workspaces(tx: Tx, person: Person, current: str | None) -> list[tuple[str, str]]:
    """Return the workspaces that the chat can be limited to.

    The current one is listed even if the person has left it, because dropping it would widen the
    chat to all their connectors.
    """
    own = [(team.id, team.name) for team in teams.of_person(tx, person, "workspace")]
    if current and current not in person.workspaces:
        own.append((current, "A workspace you have left"))
    return own


async def _frames(page: Page, chat_id: str, cursor: int) -> AsyncIterator[bytes]:
    ends, sent = monotonic() + LIFETIME_SECONDS, None
    with suppress(Problem):  # chat deleted or database down: the page's next request says which
        async with aclosing(
            page.features.assistant.chats.follow(chat_id, page.person.id)
        ) as updates:
            async for update in updates:
                if (now := (update.state, len(update.log), update.draft)) != sent:
                    frame, cost = await asyncio.to_thread(_frame, page, chat_id, update, cursor)
                    yield frame
                    sent, cursor = now, len(update.log)
                    if update.draft:  # a draft is rendered whole, so send long ones less often
                        await asyncio.sleep(max(FRAME_SECONDS, 10 * cost))
                if monotonic() > ends or page.core.stopping.is_set():
                    return


def _frame(page: Page, chat_id: str, update: Update, cursor: int) -> tuple[bytes, float]:
    """Render one event with the items changed since `cursor`. Also return the CPU time it took."""
    started = thread_time()
    frame: dict[str, object] = {
        "state": update.state,
        "cursor": len(update.log),
        "draft": str(transcript.formatted(update.draft)),
    }
    if cursor != len(update.log):
        before, after = transcript.items(update.log[:cursor]), transcript.items(update.log)
        changed = [item for item in after.values() if before.get(item.id) != item]
        values = {"items": changed, "chat_id": chat_id, "transcript": transcript}
        frame["html"] = templating.render("chat/items.html", page, values)
        frame["gone"] = list(before.keys() - after.keys())
    return b"data: " + encode_json(frame) + b"\n\n", thread_time() - started
