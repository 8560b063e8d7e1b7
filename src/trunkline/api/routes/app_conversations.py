"""An app's short-lived tokens, and the private-content rule for its own writes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from trunkline.api.admission import AsAppPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.shapes import Body
from trunkline.apps import conversations
from trunkline.apps.conversations import WriteCheck
from trunkline.identity import keys
from trunkline.policy import Surface

route = Router("An app's conversations", {"/app/people/{person}": Audience.APP_PERSON})


class AppTokenRequest(Body, frozen=True):
    conversation: str
    surface: Literal["chat", "agent", "notebook", "task"] = "chat"
    workspace: str | None = None
    read_only: bool = False
    seconds: Annotated[int, Meta(ge=1, le=3600)] = 900


class AppToken(Struct):
    token: str
    expires_at: float


@route("POST", "/tokens")
async def mint(by: AsAppPerson, body: AppTokenRequest) -> AppToken:
    """A short-lived token for this person's assistant, in one conversation.

    It works on `/mcp` too, and ends if this key is revoked. A later token for the same
    conversation can resume this one's calls.
    """
    caller = conversations.caller(by.app, by.person, body.conversation, Surface(body.surface))
    expires_at = by.core.clock.now() + body.seconds
    terms = (body.workspace, body.read_only, body.seconds)
    token = await by.db.write(
        lambda tx: keys.tie(tx, by.key, conversations.mint(tx, by.app, caller, *terms))
    )
    return AppToken(token, expires_at)


@route("GET", "/conversations/{conversation}/write-check")
async def write_check(by: AsAppPerson, conversation: str) -> WriteCheck:
    """Whether the app must ask before its assistant writes a record, note or email of the app's."""
    caller = conversations.caller(by.app, by.person, conversation)
    return await by.db.read(conversations.check_write, caller)


@route("DELETE", "/conversations/{conversation}")
async def forget(by: AsAppPerson, conversation: str) -> None:
    """End a conversation's tokens, approvals and marks, once the app has deleted it."""
    await by.db.write(conversations.forget, conversations.caller(by.app, by.person, conversation))
