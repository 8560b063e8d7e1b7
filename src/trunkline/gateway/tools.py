"""`tools/list` and `tools/call`."""

from msgspec import Raw

from trunkline import protocol
from trunkline.broker import Action, Call, NeedsConnection, builtins, offers
from trunkline.broker.offers import Offer
from trunkline.connectors import AuthKind
from trunkline.gateway import clients, results, waiting
from trunkline.gateway.requests import Request
from trunkline.policy import ToolClass, Trust
from trunkline.protocol import Json, downgrade_tool, encode_json


async def list_tools(request: Request) -> Json:
    menu = await offers.menu(request.toolbox)
    if request.connector:
        menu = menu._replace(direct=menu.searchable or menu.direct, searchable=[])
    ours = builtins.definitions(menu)
    if menu.connectable or any(
        _can_wait(request, offer) for offer in menu.searchable or menu.direct
    ):
        ours.append(builtins.RESUME_TOOL)
    if request.connector and ours:
        taken = {offer.tool.rules.name for offer in menu.direct}
        ours = [tool for tool in ours if tool["name"] not in taken]
    revision, own_name = request.client.revision, request.connector is not None
    theirs = [_encoded(offer, revision, own_name) for offer in menu.direct]
    return request.cacheable({"tools": [*theirs, *(downgrade_tool(t, revision) for t in ours)]})


async def call_tool(request: Request) -> Json:
    call = Call(request.text("name"), request.object("arguments"), request.connector)
    if call.name in builtins.SCHEMAS and await _is_ours(request, call):
        return await _call_builtin(request, call.name, call.arguments)
    if request.modern:
        await _check_param_headers(request, call)
    return await waiting.run(request, call, results.of_tool)


async def _call_builtin(request: Request, name: str, arguments: Json) -> Json:
    core, toolbox = request.core, request.toolbox
    if refused := builtins.invalid(name, arguments):
        return results.of_tool(request, refused)
    if name == builtins.CALL:
        return await waiting.run(request, builtins.inner_call(arguments), results.of_tool)
    if name == builtins.RESUME:
        return await waiting.resume(request, arguments["id"])
    if name == builtins.SEARCH:
        if refused := core.broker.throttle(toolbox):
            return results.of_tool(request, refused)
        found = await builtins.search(core.search, toolbox, arguments)
        result = results.text(encode_json(found).decode()) | {"structuredContent": found}
        return protocol.downgrade_result(result, request.client.revision)
    repeated = await waiting.await_connection(request)
    outcome = builtins.connect(request.toolbox, arguments["connector"])
    if outcome is None:
        return results.text("It is connected. List or search the tools again to see its own.")
    if not isinstance(outcome, NeedsConnection):
        return results.of_tool(request, outcome)
    prompt = None if repeated else waiting.prompt_to_open(request, outcome)
    return prompt or results.of_tool(request, outcome) | {"isError": False}


async def _is_ours(request: Request, call: Call) -> bool:
    """On a connector's own address, a tool of the server's keeps its name."""
    if request.connector is None:
        return True
    if call.name in (builtins.SEARCH, builtins.CALL):
        return False
    menu = await offers.menu(request.toolbox)
    return all(offer.tool.rules.name != call.name for offer in menu.searchable or menu.direct)


async def _check_param_headers(request: Request, call: Call) -> None:
    """Something between the client and here may have routed or judged by these headers."""
    action = await request.toolbox.resolve(call)
    if isinstance(action, Action) and action.decision.usable and (plan := action.tool.header_plan):
        expected = protocol.param_headers(plan, call.arguments)
        for _, name in plan:
            clients.check_header(
                request.exchange, name, protocol.decode_header_value(expected.get(name))
            )


def _can_wait(request: Request, offer: Offer) -> bool:
    """Whether a call may come to wait for the person. Servers with sign-in ask questions too."""
    connector, rules = offer.connector, offer.tool.rules
    return (
        rules.kind is not ToolClass.READS
        or rules.ask_first
        or connector.open_web
        or connector.auth.kind is AuthKind.OAUTH
        or request.toolbox.preference(connector).reads is Trust.ASK
    )


def _encoded(offer: Offer, revision: str, own_name: bool) -> Raw:
    derived, key = offer.tool.derived, (revision, own_name)
    if offer.accounts or key not in derived:
        encoded = Raw(encode_json(downgrade_tool(offer.definition(own_name=own_name), revision)))
        if offer.accounts:  # one person's labels, in a tool that others share
            return encoded
        derived[key] = encoded
    cached: Raw = derived[key]
    return cached
