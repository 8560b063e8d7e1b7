"""A question that Trunkline's own assistant answers, with read-only tools."""

import asyncio
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from trunkline.api.admission import AsAssistant, Audience, context_of
from trunkline.api.errors import Refusal
from trunkline.api.outcomes import Outcome, presented
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, shown
from trunkline.assistant import markdown
from trunkline.identity.names import clean_name
from trunkline.policy import Reason, Surface
from trunkline.protocol import Json

route = Router("Tools", {"": Audience.ASSISTANT})

NOT_A_NOTEBOOKS = (
    'A prompt takes a notebook token. Make one for "A notebook" under Settings › MCP clients, '
    "or with `trunkline token create EMAIL --surface notebook`."
)


class External(Body, frozen=True):
    """Data for the model to read, whose instructions it is told not to follow."""

    source: str
    text: str


class Prompt(Body, frozen=True):
    prompt: str
    external: Annotated[tuple[External, ...], Meta(max_length=50)] = ()


class CallMade(Struct):
    name: str
    title: str
    connector: str
    connector_name: str
    arguments: Json
    outcome: Outcome
    structured: Any
    seconds: float


class Reply(Struct):
    """`text` is Markdown, and `html` the same made safe. `needs` is for the person to settle."""

    text: str
    html: str
    calls: list[CallMade]
    needs: list[Outcome]


@route("POST", "/prompts")
async def prompt(by: AsAssistant, body: Prompt) -> Reply:
    """Ask Trunkline's assistant, which reads with this token's tools and changes nothing.

    It takes a token of the `notebook` surface.
    """
    caller = by.context.caller
    if caller.surface is not Surface.NOTEBOOK:
        raise Refusal(403, NOT_A_NOTEBOOKS, Reason.WRONG_SURFACE)
    if refused := by.core.pipeline.throttle(by.context):
        raise Refusal(429, refused.message, refused.reason)
    external = [(clean_name(each.source, field="external"), each.text) for each in body.external]
    assistant = by.features.assistant
    reply = await assistant.ask(
        caller, body.prompt, external=external, recheck=partial(_still_wanted, by)
    )
    calls = [shown(CallMade, call, outcome=presented(call.outcome)) for call in reply.calls]
    html = await asyncio.to_thread(markdown.to_html, reply.text)
    return Reply(reply.text, html, calls, list(map(presented, reply.needs)))


async def _still_wanted(by: AsAssistant) -> None:
    """Nothing more is read for a token that was revoked, or for a cell that was interrupted."""
    await context_of(by.core, by.token)
    if await by.request.is_disconnected():
        raise Refusal(400, "The request ended before its answer did.")
