"""Handle `tools/list` and `tools/call`."""

from functools import reduce
from itertools import chain
from operator import getitem

from msgspec import Raw
from msgspec.structs import replace

from trunkline import protocol
from trunkline.calls import (
    Action,
    Call,
    CallerContext,
    answers,
    builtins,
    kept_answers,
    visible_tools,
)
from trunkline.calls.call import Answer, NeedsConnection, Outcome
from trunkline.calls.visible_tools import VisibleTool
from trunkline.gateway import requests, resource_routing, results, waiting
from trunkline.gateway.requests import Client, Request
from trunkline.gateway.resource_routing import Source
from trunkline.protocol import Json, downgrade_tool, encode_json, mcp_apps

NOTICE_KEY = "trunkline/notice"


async def list_tools(request: Request) -> Json:
    # Omit output schemas for clients that show only structured content: our external-data notice
    # would violate them.
    output_schemas = not request.shows_only_structure
    found = await listed(request.context, request.client, output_schemas=output_schemas)
    return request.cacheable({"tools": found})


async def listed(
    context: CallerContext, client: Client, *, output_schemas: bool = True
) -> list[Raw | Json]:
    """Return the definitions of the caller's visible tools, followed by the built-in ones."""
    visible = await visible_tools.tool_list(context)
    usable = visible.searchable or visible.direct
    own_name = context.caller.only_connector is not None
    shown = usable if own_name else visible.direct
    if client.apps:  # a host shows an App only for a tool that it has seen listed
        shown = [*(shown or (each for each in usable if each.tool.has_app)), *visible.app_only]
    if own_name:
        ours = builtins.definitions(visible._replace(searchable=[]))
    else:
        ours = builtins.definitions(visible, for_mcp=True)
    if visible.connectable or any(each.can_wait(context) for each in chain(usable, shown)):
        ours.append(builtins.RESUME_TOOL)
    if own_name and ours:
        taken = {each.tool.rules.name for each in shown}
        ours = [tool for tool in ours if tool["name"] not in taken]
    theirs = [
        each.remembered(_encoded, client.revision, own_name, output_schemas) for each in shown
    ]
    return [*theirs, *(downgrade_tool(tool, client.revision) for tool in ours)]


async def call_tool(request: Request) -> Json:
    call = Call(request.text("name"), request.arguments(), request.connector)
    if not (request.connector or "__" in call.name or call.name in builtins.SCHEMAS):
        call = await _from_an_app(request.context, call)
    resumes = call.name == builtins.RESUME and await builtins.is_meant(request.context, call)
    if resumes and not builtins.invalid(call.name, call.arguments):
        row_id, wait = call.arguments["id"].strip(), call.arguments.get("wait")
        outcome = await waiting.resume(request, row_id, wait)
    elif call.name == builtins.CONNECT and await builtins.is_meant(request.context, call):
        outcome = await _connect(request, call)
    else:
        if request.modern:
            await _check_param_headers(request, call)
        outcome = await waiting.run(request, call)
    if not isinstance(outcome, Answer):
        return outcome if isinstance(outcome, dict) else results.without_answer(outcome)
    if outcome.is_builtin:
        result = protocol.downgrade_result(outcome.result, request.client.revision)
        # Keep one block. For an old client, structured content has become the first block, and our
        # text would only repeat it.
        return result | {"content": result["content"][:1]}
    answer = _as_tool_answer(outcome) if resumes else outcome
    for block in answer.result["content"]:
        if block["type"] == "resource_link":
            await resource_routing.remember_links(request, answer, answer.result["content"])
            break
    result = protocol.downgrade_result(answer.result, request.client.revision)
    if "_meta" in result and not request.connector:
        result = mcp_apps.with_page_uri(result, Source(answer.connector).uri)
    result = _with_notice(request, result, answer)
    if type(first := result["content"][0]) is protocol.ReceivedText:
        result["content"][0] = first.for_encoding()
    return result


def _with_notice(request: Request, result: Json, answer: Answer) -> Json:
    """Add the external-data notice to whichever part of a result the client shows its model."""
    result = answers.with_notice(result, answer.connector_name)
    ours = result["content"][-1]
    if answer.replayed:
        ours["text"] += " " + kept_answers.REPLAYED
    if "structuredContent" in result and request.shows_only_structure:
        structure = result["structuredContent"]
        fields = dict(structure) if isinstance(structure, dict) else {"result": structure}
        fields.pop(NOTICE_KEY, None)
        is_edited = answers.EDITED_ARGUMENTS in result.get("_meta", ())
        notes = result["content"][-2:] if is_edited else [ours]
        result["structuredContent"] = fields | {NOTICE_KEY: " ".join(n["text"] for n in notes)}
    return result


async def _from_an_app(context: CallerContext, call: Call) -> Call:
    """Route an MCP App's call, whose tool name has no connector prefix, if only one tool fits."""
    listed = await visible_tools.tool_list(context)
    usable = [*(listed.searchable or listed.direct), *listed.app_only]
    with_apps = {each.connector.id for each in usable if each.tool.has_app}
    meant = [
        each.connector.id
        for each in usable
        if each.tool.rules.name == call.name
        and each.connector.id in with_apps
        and mcp_apps.is_visible_to("app", each.tool.definition)
    ]
    return replace(call, connector=meant[0]) if len(meant) == 1 else call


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
    action = await request.context.find(call)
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


def _encoded(tool: VisibleTool, revision: str, own_name: bool, output_schema: bool) -> Raw:
    definition = tool.definition(own_name=own_name)
    if not own_name:
        definition = mcp_apps.with_page_uri(definition, Source(tool.connector.id).uri)
    if not output_schema:
        definition.pop("outputSchema", None)
    return Raw(encode_json(downgrade_tool(definition, revision)))
