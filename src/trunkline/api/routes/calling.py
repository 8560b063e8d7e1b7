"""What an assistant does with its token: list, search, call and resume."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from trunkline import broker
from trunkline.api import menus
from trunkline.api.admission import AsAssistant, Audience, toolbox_of
from trunkline.api.errors import Refusal
from trunkline.api.menus import Format
from trunkline.api.outcomes import Outcome, presented
from trunkline.api.routing import Router
from trunkline.api.shapes import Body
from trunkline.apps.conversations import WriteCheck, check_write
from trunkline.assistant import mentions, own_tools, tool_calls
from trunkline.assistant.events import Request
from trunkline.broker import Call, builtins
from trunkline.broker.broker import RESUME_SECONDS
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
    named = mentions.named(by.toolbox, body.message, body.mentions)
    return Menu(await menus.definitions(by.toolbox, named, body.format), named)


@route("POST", "/tools/search")
async def search(by: AsAssistant, body: Search) -> Found:
    """Search the tools that this token may use, best first."""
    if refused := by.core.broker.throttle(by.toolbox):
        raise Refusal(429, refused.message, refused.reason)
    found = await builtins.search(by.core.search, by.toolbox, msgspec.structs.asdict(body))
    return msgspec.convert(found, Found)


@route("POST", "/calls")
async def call(by: AsAssistant, body: CallRequest) -> Outcome:
    """Call any tool of the menu, Trunkline's own included.

    Every outcome is a 200, told apart by `type`. Give its `text` to the model.
    """
    if body.name in builtins.SCHEMAS:
        return presented(await _call_builtin(by, body.name, body.arguments, body.resumes))
    wanted = Call(body.name, body.arguments, resumes=body.resumes)
    wanted = await menus.restored(by.toolbox, wanted, body.format)
    return presented(await by.core.broker.run(by.toolbox, wanted))


@route("POST", "/calls/{id}/resume")
async def resume(by: AsAssistant, id: str, body: Resume) -> Outcome:
    """Finish a call that waited for the person's approval or answer."""
    return presented(await _resume(by, id, body.wait))


@route("GET", "/write-check")
async def write_check(by: AsAssistant) -> WriteCheck:
    """Whether the host must ask before this assistant writes a record, note or email of its own."""
    return await by.db.read(check_write, by.toolbox.caller)


async def _call_builtin(
    by: AsAssistant, name: str, arguments: Json, resumes: str | None
) -> broker.Outcome:
    request = Request("", "", name, arguments)
    if name == builtins.RESUME:
        refused = builtins.invalid(name, arguments)
        return refused or await _resume(by, arguments["id"].strip(), RESUME_SECONDS)
    if name == builtins.CALL:
        inner = tool_calls.call_of(request)
        if not isinstance(inner, Call):
            return inner
        return await by.core.broker.run(by.toolbox, msgspec.structs.replace(inner, resumes=resumes))
    outcome = (await own_tools.answer(by.core, by.toolbox, request, arguments)).outcome
    assert outcome
    return outcome


async def _resume(by: AsAssistant, approval_id: str, seconds: float) -> broker.Outcome:
    await by.core.broker.wait_for_decision(by.toolbox.caller, approval_id, seconds)
    toolbox = await toolbox_of(by.core, by.token)  # one revoked while it waited makes no call
    return await by.core.broker.resume(toolbox.caller, approval_id, wait=0)
