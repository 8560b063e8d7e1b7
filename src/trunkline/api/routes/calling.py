"""Routes for an assistant's token: list, search and call tools, and prompt our own assistant."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from trunkline.api.authentication import AsAssistant, Audience, context_of
from trunkline.api.routing import Router
from trunkline.api.schemas import ApiError, Body, Outcome, presented, shown
from trunkline.apps.conversations import WriteCheck, check_write
from trunkline.assistant import markdown, mentions, prompts
from trunkline.assistant.schemas import Adapted, Api, adapt
from trunkline.calls import Action, Call, CallerContext, builtins, visible_tools
from trunkline.calls.pipeline import RESUME_SECONDS
from trunkline.connectors import Tool
from trunkline.errors import Problem
from trunkline.fairness import in_thread
from trunkline.identity.names import clean_name
from trunkline.policy import Reason, Surface
from trunkline.protocol import Json

route = Router("Tools", {"": Audience.ASSISTANT})
Format = Literal["mcp", "openai", "anthropic"]
NEEDS_NOTEBOOK_TOKEN = (
    'A prompt takes a notebook token. Make one for "A notebook" under Settings › MCP clients, '
    "or with `trunkline token create EMAIL --surface notebook`."
)


# `MenuRequest` and `Menu` keep these names because the OpenAPI document publishes them as schemas.
class MenuRequest(Body, frozen=True):
    format: Format = "mcp"
    message: Annotated[str, Meta(description="The person's message, to choose tools by.")] = ""
    mentions: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    first_message: Annotated[
        str, Meta(description="In place of `message`, to choose a script's tools by.")
    ] = ""


class Menu(Struct):
    tools: list[Json]
    mentioned: tuple[str, ...]


class Search(Body, frozen=True):
    query: str | None = None
    queries: Annotated[tuple[str, ...], Meta(max_length=builtins.MOST_QUERIES)] = ()
    limit: Annotated[int, Meta(ge=1, le=builtins.MOST_RESULTS)] = builtins.DEFAULT_RESULTS


class FoundTool(Struct, omit_defaults=True):
    name: str
    connector: str
    tool: str
    description: str
    schema: Json = msgspec.field(name="inputSchema")
    signature: Annotated[str, Meta(description="Given while scripts are on.")] = ""


class NamedTool(Struct):
    name: str
    summary: str


class Found(Struct):
    tools: list[FoundTool]
    more: list[NamedTool]


class CallRequest(Body, frozen=True):
    name: str
    arguments: Json = msgspec.field(default_factory=dict)
    resumes: Annotated[str | None, Meta(description="The approval that this repeats.")] = None
    format: Annotated[Format, Meta(description="That of the tool list that the model saw.")] = "mcp"


class Resume(Body, frozen=True):
    wait: Annotated[float, Meta(ge=0, le=RESUME_SECONDS, description="In seconds.")] = 0


@route("POST", "/tools")
async def list_tools(by: AsAssistant, body: MenuRequest) -> Menu:
    """The tools to give a model.

    When there are many, the model gets `search_tools` and `call_tool`, and only the tools of the
    mentioned connectors are listed directly.
    """
    named = mentions.named(by.context, body.message, body.mentions)
    opening = body.first_message or body.message
    listed = await visible_tools.for_message(by.core.search, by.context, named, opening)
    return Menu(_definitions(listed, named, body.format), named)


@route("POST", "/tools/search")
async def search(by: AsAssistant, body: Search) -> Found:
    """Search the tools that this token may use, best first.

    Give `query`, or several in `queries`. A tool's full name gives that tool alone.
    """
    if body.query is None and not body.queries:
        raise Problem(builtins.NO_QUERY, field="query")
    _throttle(by)
    found = await builtins.search(by.core.search, by.context, asdict(body))
    return msgspec.convert(found.structured, Found)


@route("POST", "/calls")
async def call_tool(by: AsAssistant, body: CallRequest) -> Outcome:
    """Call any listed tool, Trunkline's own included.

    Every outcome is a 200, told apart by `type`. Give its `text` to the model.
    """
    asked = Call(body.name, body.arguments, resumes=body.resumes)
    wanted = await _restored(by.context, asked, body.format)
    return presented(await by.core.pipeline.run(by.context, wanted))


@route("POST", "/calls/{id}/resume")
async def resume(by: AsAssistant, id: str, body: Resume) -> Outcome:
    """Finish a call that waited for the person's approval or answer."""
    await by.core.pipeline.wait_for_decision(by.context.caller, id, body.wait)
    context = await context_of(by.core, by.token)  # the token may have been revoked meanwhile
    return presented(await by.core.pipeline.run(context, builtins.resume_call(id)))


@route("GET", "/write-check")
async def write_check(by: AsAssistant) -> WriteCheck:
    """Whether the host must ask before this assistant writes a record, note or email of its own."""
    return await by.db.read(check_write, by.context.caller)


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
    """The assistant's reply. `text` is Markdown, and `html` is the same text, safe to show.

    `needs` lists what the person must do first, such as connect an account.
    """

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
        raise ApiError(403, NEEDS_NOTEBOOK_TOKEN, Reason.WRONG_SURFACE)
    _throttle(by)
    external = [(clean_name(each.source, field="external"), each.text) for each in body.external]
    assistant = by.features.assistant
    reply = await assistant.ask(
        caller, body.prompt, external=external, recheck=partial(_still_wanted, by)
    )
    calls = [shown(CallMade, call, outcome=presented(call.outcome)) for call in reply.calls]
    html = await in_thread(markdown.to_html, reply.text)
    return Reply(reply.text, html, calls, list(map(presented, reply.needs)))


async def _still_wanted(by: AsAssistant) -> None:
    """Stop the prompt if its token has been revoked, or its client has disconnected."""
    await context_of(by.core, by.token)
    if await by.request.is_disconnected():
        raise ApiError(400, "The request ended before its answer did.")


def _throttle(by: AsAssistant) -> None:
    if refused := by.core.pipeline.throttle(by.context):
        raise ApiError(429, refused.message, refused.reason)


def _definitions(listed: visible_tools.ToolList, named: Sequence[str], form: Format) -> list[Json]:
    """Return the visible tools in a format, without `resume_call`: the host app resumes calls."""
    if form == "mcp":
        return [tool.definition() for tool in listed.direct] + builtins.definitions(listed)
    specs = prompts.select_tools(listed, named, form).tools
    # Leave out the tool that activates connectors: it works only in Trunkline's own conversations.
    specs.pop(prompts.ACTIVATE, None)
    described = [(name, spec.description, spec.adapted.schema) for name, spec in specs.items()]
    if form == "anthropic":
        return [{"name": n, "description": d, "input_schema": s} for n, d, s in described]
    return [
        {"type": "function", "function": {"name": n, "description": d, "parameters": s}}
        for n, d, s in described
    ]


async def _restored(context: CallerContext, call: Call, form: Format) -> Call:
    """Restore the original names of arguments that were renamed to suit a model's API."""
    if form == "mcp" or not isinstance(action := await context.resolve(call), Action):
        return call
    adapted = action.tool.remembered(_adapted, form)
    return replace(call, arguments=adapted.restore(call.arguments)) if adapted else call


def _adapted(tool: Tool, api: Api) -> Adapted | None:
    return adapt(tool.definition["inputSchema"] | {"type": "object"}, api)
