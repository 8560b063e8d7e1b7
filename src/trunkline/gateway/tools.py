"""Handle `tools/list` and `tools/call`."""

from functools import reduce
from operator import getitem

from msgspec import Raw
from msgspec.structs import replace

from trunkline import protocol
from trunkline.calls import Action, Call, CallerContext, answers, builtins, visible_tools
from trunkline.calls.call import Answer, NeedsConnection, Outcome
from trunkline.calls.visible_tools import VisibleTool
from trunkline.gateway import requests, resource_routing, results, waiting
from trunkline.gateway.requests import Request
from trunkline.protocol import Json, downgrade_tool, encode_json


async def list_tools(request: Request) -> Json:
    return request.cacheable({"tools": await listed(request.context, request.client.revision)})


async def listed(context: CallerContext, revision: str) -> list[Raw | Json]:
    """Return the definitions of the caller's visible tools, followed by the built-in ones."""
    visible = await visible_tools.tool_list(context)
    own_name = context.caller.only_connector is not None
    if own_name:
        visible = visible._replace(direct=visible.searchable or visible.direct, searchable=[])
    ours = builtins.definitions(visible)
    if visible.connectable or any(
        each.can_wait(context) for each in visible.searchable or visible.direct
    ):
        ours.append(builtins.RESUME_TOOL)
    if own_name and ours:
        taken = {each.tool.rules.name for each in visible.direct}
        ours = [tool for tool in ours if tool["name"] not in taken]
    theirs = [each.remembered(_encoded, revision, own_name) for each in visible.direct]
    return [*theirs, *(downgrade_tool(tool, revision) for tool in ours)]


async def call_tool(request: Request) -> Json:
    call = Call(request.text("name"), request.object("arguments"), request.connector)
    resumes = call.name == builtins.RESUME and await builtins.is_meant(request.context, call)
    if resumes and isinstance(row_id := call.arguments.get("id"), str):
        outcome = await waiting.resume(request, row_id.strip())
    elif call.name == builtins.CONNECT and await builtins.is_meant(request.context, call):
        outcome = await _connect(request, call)
    else:
        if request.modern:
            await _check_param_headers(request, call)
        outcome = await waiting.run(request, call)
    if not isinstance(outcome, Answer):
        return outcome if isinstance(outcome, dict) else results.without_answer(outcome)
    if outcome.is_builtin:
        return protocol.downgrade_result(outcome.result, request.client.revision)
    answer = _as_tool_answer(outcome) if resumes else outcome
    for block in answer.result["content"]:
        if block["type"] == "resource_link":
            await resource_routing.remember_links(request, answer, answer.result["content"])
            break
    result = protocol.downgrade_result(answer.result, request.client.revision)
    return answers.with_notice(result, answer.connector_name)


def _as_tool_answer(answer: Answer) -> Answer:
    """Turn a resumed `resources/read` or `prompts/get` into the result of a tool, `resume_call`."""
    result = answer.result
    if "content" in result:
        return answer
    blocks = [{"type": "resource", "resource": part} for part in result.get("contents", ())]
    blocks += [message["content"] for message in result.get("messages", ())]
    return replace(answer, result={"content": blocks})


async def _connect(request: Request, call: Call) -> Outcome | Json:
    """Run `connect_service`, for which a Connect link is the expected answer and not an error."""
    follows_link = await waiting.await_connection(request)
    outcome = await request.core.pipeline.run(request.context, call)
    if not isinstance(outcome, NeedsConnection):
        return outcome
    prompt = None if follows_link else waiting.elicit_our_page(request, outcome)
    return prompt or results.without_answer(outcome) | {"isError": False}


async def _check_param_headers(request: Request, call: Call) -> None:
    """Check `Mcp-Param-*` headers against the arguments, as a proxy may have acted on them."""
    action = await request.context.resolve(call)
    if isinstance(action, Action) and action.decision.usable and (plan := action.tool.header_plan):
        expected = protocol.param_headers(plan, call.arguments)
        for path, name in plan:
            argument = reduce(getitem, path, call.arguments) if name in expected else None
            if not _is_same_number(request.exchange.header(name.lower().encode()), argument):
                value = protocol.decode_header_value(expected.get(name))
                requests.check_header(request.exchange, name, value)


def _is_same_number(header: str | None, argument: object) -> bool:
    """Tell whether a header holds this integer, which clients write as 42 or as 42.0."""
    whole = str(argument).removesuffix(".0") if type(argument) in (int, float) else None
    return whole is not None and header in (whole, whole + ".0")


def _encoded(tool: VisibleTool, revision: str, own_name: bool) -> Raw:
    return Raw(encode_json(downgrade_tool(tool.definition(own_name=own_name), revision)))
