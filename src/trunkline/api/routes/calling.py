"""What an assistant does with its token: list, search, call and resume."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from trunkline.api import menus
from trunkline.api.admission import AsAssistant, Audience, context_of
from trunkline.api.errors import Refusal
from trunkline.api.menus import Format
from trunkline.api.outcomes import Outcome, presented
from trunkline.api.routing import Router
from trunkline.api.shapes import Body
from trunkline.apps.conversations import WriteCheck, check_write
from trunkline.assistant import mentions
from trunkline.calls import Call, builtins
from trunkline.calls.pipeline import RESUME_SECONDS
from trunkline.protocol import Json

route = Router("Tools", {"": Audience.ASSISTANT})


class MenuRequest(Body, frozen=True):
    format: Format = "mcp"
    message: Annotated[str, Meta(description="The person's message, for its @mentions.")] = ""
    mentions: Annotated[tuple[str, ...], Meta(max_length=100)] = ()


class Menu(Struct):
    tools: list[Json]
    mentioned: tuple[str, ...]


class Search(Body, frozen=True):
    query: str
    limit: Annotated[int, Meta(ge=1, le=builtins.MOST_RESULTS)] = builtins.DEFAULT_RESULTS


class FoundTool(Struct):
    name: str
    connector: str
    tool: str
    description: str
    schema: Json = msgspec.field(name="inputSchema")


class Found(Struct):
    tools: list[FoundTool]


class CallRequest(Body, frozen=True):
    name: str
    arguments: Json = msgspec.field(default_factory=dict)
    resumes: Annotated[str | None, Meta(description="The approval that this repeats.")] = None
    format: Annotated[Format, Meta(description="That of the menu that the model saw.")] = "mcp"


class Resume(Body, frozen=True):
    wait: Annotated[float, Meta(ge=0, le=RESUME_SECONDS, description="In seconds.")] = 0


@route("POST", "/tools")
async def menu(by: AsAssistant, body: MenuRequest) -> Menu:
    """The tools to give a model.

    With many, it gets `search_tools` and `call_tool`, and directly only those that are mentioned.
    """
    named = mentions.named(by.context, body.message, body.mentions)
    return Menu(await menus.definitions(by.context, named, body.format), named)


@route("POST", "/tools/search")
async def search(by: AsAssistant, body: Search) -> Found:
    """Search the tools that this token may use, best first."""
    if refused := by.core.pipeline.throttle(by.context):
        raise Refusal(429, refused.message, refused.reason)
    found = await builtins.search(by.core.search, by.context, asdict(body))
    return msgspec.convert(found, Found)


@route("POST", "/calls")
async def call(by: AsAssistant, body: CallRequest) -> Outcome:
    """Call any tool of the menu, Trunkline's own included.

    Every outcome is a 200, told apart by `type`. Give its `text` to the model.
    """
    asked = Call(body.name, body.arguments, resumes=body.resumes)
    wanted = await menus.restored(by.context, asked, body.format)
    return presented(await by.core.pipeline.run(by.context, wanted))


@route("POST", "/calls/{id}/resume")
async def resume(by: AsAssistant, id: str, body: Resume) -> Outcome:
    """Finish a call that waited for the person's approval or answer."""
    await by.core.pipeline.wait_for_decision(by.context.caller, id, body.wait)
    context = await context_of(by.core, by.token)  # one revoked while it waited makes no call
    return presented(await by.core.pipeline.run(context, builtins.resume_call(id)))


@route("GET", "/write-check")
async def write_check(by: AsAssistant) -> WriteCheck:
    """Whether the host must ask before this assistant writes a record, note or email of its own."""
    return await by.db.read(check_write, by.context.caller)
