"""The app's pages. Its sign-in asks for no password, so keep it on loopback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from secrets import token_urlsafe
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, Request
from fastapi.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from fastapi.templating import Jinja2Templates
from pydantic_ai.models import Model

from examples.notes.assistant import Assistant
from examples.notes.connectors import ConnectorProblem, Connectors
from examples.notes.users import Chat, Line, Note, User, sample_users

HERE = Path(__file__).parent
COOKIE = "notes_session"
templates = Jinja2Templates(HERE)


def from_our_page(request: Request) -> None:
    if request.method == "POST" and request.headers.get("sec-fetch-site") != "same-origin":
        raise HTTPException(403, "Use the app's own page.")


def signed_in(request: Request) -> User:
    sessions: dict[str, User] = request.state.sessions
    if user := sessions.get(request.cookies.get(COOKIE, "")):
        return user
    raise HTTPException(303, headers={"Location": "/sign-in"})


router = APIRouter(dependencies=[Depends(from_our_page)])
SignedIn = Annotated[User, Depends(signed_in)]
Field = Annotated[str, Form()]


def go(address: str = "/") -> Response:
    return RedirectResponse(address, 303)


@router.get("/style.css")
async def style() -> Response:
    return FileResponse(HERE / "style.css")


@router.get("/sign-in")
async def choose_user(request: Request) -> Response:
    return templates.TemplateResponse(request, "page.html", {"users": request.state.users})


@router.post("/sign-in")
async def sign_in(request: Request, user: Annotated[Literal["ana", "ben"], Form()]) -> Response:
    session, response = token_urlsafe(), go()
    request.state.sessions[session] = request.state.users[user]
    response.set_cookie(COOKIE, session, httponly=True)
    return response


@router.get("/")
async def home(request: Request, user: SignedIn) -> Response:
    cards = []
    for call in user.chat.undecided():
        metadata = user.chat.waiting.metadata[call.tool_call_id] if user.chat.waiting else {}
        own = {"title": "Save a note", "arguments": call.args_as_dict(), **metadata}
        cards.append(
            (call.tool_call_id, await request.state.connectors.card(user, metadata) or own)
        )
    return templates.TemplateResponse(request, "page.html", {"user": user, "cards": cards})


@router.post("/notes")
async def add_note(user: SignedIn, title: Field, text: Field = "") -> Response:
    user.notes.insert(0, Note(title, text))
    return go()


@router.post("/auto-mode")
async def switch_auto_mode(user: SignedIn) -> Response:
    user.auto_mode = not user.auto_mode
    return go()


@router.post("/say")
async def say(request: Request, user: SignedIn, text: Field) -> Response:
    await request.state.assistant.say(user, text)
    return go()


@router.post("/decide")
async def decide(request: Request, user: SignedIn, call: Field, choice: Field) -> Response:
    await request.state.assistant.decide(user, call, choice == "approve")
    return go()


@router.post("/new-chat")
async def new_chat(request: Request, user: SignedIn) -> Response:
    async with user.chat.lock:
        await request.state.connectors.forget(user)
        user.chat = Chat()
    return go()


@router.post("/connect")
async def connect(request: Request, user: SignedIn, connector: Field) -> Response:
    return go(await request.state.connectors.connect(user, connector))


@router.get("/connected")
async def connected(request: Request, user: SignedIn, code: str = "") -> Response:
    if not code:
        user.chat.lines.append(Line("problem", "The service was not connected."))
    elif again := await request.state.connectors.confirm(user, code):
        return go(again)
    else:
        await request.state.assistant.say(user, "I have connected it. Please go on.")
    return go()


def create_app(model: Model, connectors: Connectors) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        users, assistant = sample_users(), Assistant(model, connectors)
        await connectors.sync(users.values())
        yield {"users": users, "sessions": {}, "assistant": assistant, "connectors": connectors}
        await connectors.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.include_router(router)
    app.add_exception_handler(ConnectorProblem, lambda _, e: PlainTextResponse(str(e), 502))
    return app
