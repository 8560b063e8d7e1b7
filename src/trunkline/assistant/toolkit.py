"""The tools of one request to the model, within what its API accepts."""

from collections.abc import Sequence
from typing import NamedTuple

from trunkline.assistant.model import ToolSpec
from trunkline.assistant.model_choice import PROVIDERS
from trunkline.assistant.schemas import Api, adapt
from trunkline.calls import CallerContext, builtins, visible_tools
from trunkline.calls.visible_tools import ToolList, VisibleTool
from trunkline.protocol import Json

ACTIVATE = "activate_connector"
OWN_TOOLS = 4
LONGEST_DESCRIPTION = 8000


class Toolkit(NamedTuple):
    tools: dict[str, ToolSpec]
    overflows: bool  # some that were to be given directly can only be searched for


async def assemble(context: CallerContext, named: Sequence[str], api: Api) -> Toolkit:
    menu = await visible_tools.tool_list(context, named)
    rank = {connector_id: position for position, connector_id in enumerate(named)}
    direct = sorted(menu.direct, key=lambda offer: rank.get(offer.connector.id, len(rank)))
    room = PROVIDERS[api].most_tools - OWN_TOOLS
    specs = {offer.tool.exposed_name: offer.remembered(_offered, api) for offer in direct[:room]}
    tools = {name: spec for name, spec in specs.items() if spec}
    if len(tools) < len(direct):
        menu = menu._replace(searchable=menu.searchable or direct)
    own = builtins.definitions(menu) + _activation(menu, named)
    tools |= {each["name"]: spec for each in own if (spec := _spec(each, api))}
    return Toolkit(tools, len(direct) > room)


def _offered(offer: VisibleTool, api: Api) -> ToolSpec | None:
    return _spec(offer.definition(), api)


def _spec(definition: Json, api: Api) -> ToolSpec | None:
    adapted = adapt(definition["inputSchema"], api)
    description = str(definition.get("description") or definition["name"])
    return ToolSpec(description[:LONGEST_DESCRIPTION], adapted) if adapted else None


def _activation(menu: ToolList, named: Sequence[str]) -> list[Json]:
    ids = sorted({offer.connector.id for offer in menu.searchable}.difference(named))
    if not ids:
        return []
    choice = {"connector": {"type": "string", "enum": ids}}
    return [
        {
            "name": ACTIVATE,
            "description": (
                "Get all of one service's tools directly, for the rest of this conversation. "
                "Use it when the person asks to use, load or activate a service."
            ),
            "inputSchema": {"type": "object", "properties": choice, "required": ["connector"]},
        }
    ]
