"""A token's tools in the format of MCP or of a model API, and their arguments on the way back."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from trunkline.assistant import prompts
from trunkline.assistant.schemas import Adapted, Api, adapt
from trunkline.calls import Action, Call, CallerContext, builtins, visible_tools
from trunkline.connectors import Tool
from trunkline.protocol import Json

Format = Literal["mcp", "openai", "anthropic"]


async def definitions(context: CallerContext, named: Sequence[str], form: Format) -> list[Json]:
    """Without `resume_call`: the host shows the card and resumes, and the model gets no id."""
    if form == "mcp":
        menu = await visible_tools.tool_list(context, named)
        return [offer.definition() for offer in menu.direct] + builtins.definitions(menu)
    specs = (await prompts.select_tools(context, named, form)).tools
    specs.pop(prompts.ACTIVATE, None)  # it needs a conversation that Trunkline keeps
    described = [(name, spec.description, spec.adapted.schema) for name, spec in specs.items()]
    if form == "anthropic":
        return [{"name": n, "description": d, "input_schema": s} for n, d, s in described]
    return [
        {"type": "function", "function": {"name": n, "description": d, "parameters": s}}
        for n, d, s in described
    ]


async def restored(context: CallerContext, call: Call, form: Format) -> Call:
    """With the server's own names for the properties that `definitions` had to rename."""
    if form == "mcp" or not isinstance(action := await context.resolve(call), Action):
        return call
    adapted = action.tool.remembered(_adapted, form)
    return replace(call, arguments=adapted.restore(call.arguments)) if adapted else call


def _adapted(tool: Tool, api: Api) -> Adapted | None:
    return adapt(tool.definition["inputSchema"] | {"type": "object"}, api)
