"""Handle the methods for resources, prompts and completions.

Each is a read that goes through the call pipeline, under the same policy as a tool.
"""

import asyncio

from trunkline.calls import Answer, Failed, Outcome, Refused, answers
from trunkline.calls.call import Cause, NoAnswer
from trunkline.calls.context import NO_ACCESS
from trunkline.calls.resource_answers import LISTS
from trunkline.gateway import resource_routing, results, waiting
from trunkline.gateway.requests import Request
from trunkline.gateway.resource_routing import Source
from trunkline.protocol import (
    INVALID_PARAMS,
    RESOURCE_NOT_FOUND,
    Json,
    RpcError,
    downgrade_result,
    encode_json,
    mcp_apps,
)

LIST_SECONDS = 5.0
LEFT_OUT = "trunkline/unavailable"
NO_COMPLETIONS: Json = {"completion": {"values": []}}


async def list_page(request: Request) -> Json:
    """Return one page of resources, templates or prompts, gathered from every server."""
    key = LISTS[request.method].key
    start, given = _cursor(request)
    sources = [source for source in _sources(request) if source.uri("") >= start]
    page: Json = {key: []}
    room = request.context.settings.longest_answer
    for source, outcome in zip(sources, await _list_each(request, sources), strict=True):
        if not isinstance(outcome, Answer):
            _note_failure(request, page, source, outcome)
            continue
        first = given if source.uri("") == start else 0
        for position, entry in enumerate(outcome.result[key][first:], first):
            shown = entry if request.connector else _namespaced(source, entry)
            if (room := room - len(encode_json(shown))) < 0 and page[key]:
                return request.cacheable(page | {"nextCursor": f"{position} {source.uri('')}"})
            page[key].append(shown)
    return request.cacheable(page)


async def read_resource(request: Request) -> Json:
    uri = request.text("uri")
    source, own_uri = await resource_routing.route_resource(request, uri)
    if source is None or _lacks(request, source, "resources"):
        raise _resource_error(request, uri, NO_ACCESS)
    outcome = await waiting.run(request, source.read(request.method, {"uri": own_uri}))
    if isinstance(outcome, dict):
        return outcome
    if not isinstance(outcome, Answer):
        raise _resource_error(request, uri, outcome)
    contents = outcome.result["contents"]
    if uri != own_uri:
        contents = [
            part | {"uri": uri if part["uri"] == own_uri else source.uri(part["uri"])}
            for part in contents
        ]
    # Add the external-data notice, except to an App's page: hosts refuse a page with extra parts.
    if not mcp_apps.is_page(contents) and any(part.get("text") is not None for part in contents):
        notice = answers.notice(outcome.connector_name)
        contents = [*contents, {"uri": uri, "mimeType": "text/plain", "text": notice}]
    return request.cacheable({"contents": contents})


async def get_prompt(request: Request) -> Json:
    """Return a prompt. The person chose it as instructions, so it is not marked as external."""
    source, name = resource_routing.route_prompt(request, request.text("name"))
    if _lacks(request, source, "prompts"):
        raise results.error(NO_ACCESS)
    params = {"name": name, "arguments": request.object("arguments")}
    outcome = await waiting.run(request, source.read(request.method, params))
    if isinstance(outcome, dict):
        return outcome
    if not isinstance(outcome, Answer):
        raise results.error(outcome)
    blocks = [message["content"] for message in outcome.result["messages"]]
    await resource_routing.remember_links(request, outcome, blocks)
    return downgrade_result(outcome.result, request.client.revision)


async def complete(request: Request) -> Json:
    source: Source | None
    match request.object("ref"):
        case {"type": "ref/prompt", "name": str(name)}:
            source, name = resource_routing.route_prompt(request, name)
            ref = {"type": "ref/prompt", "name": name}
        case {"type": "ref/resource", "uri": str(uri)}:
            source, uri = await resource_routing.route_resource(request, uri)
            ref = {"type": "ref/resource", "uri": uri}
        case _:
            raise RpcError(INVALID_PARAMS, "params.ref must name a prompt or a resource template.")
    if source is None or _lacks(request, source, "completions"):
        return NO_COMPLETIONS
    params = {"ref": ref, "argument": request.object("argument")}
    if context := request.object("context"):
        params["context"] = context
    outcome = await request.core.pipeline.run(request.context, source.read(request.method, params))
    if isinstance(outcome, Failed):
        raise results.error(outcome)
    return outcome.result if isinstance(outcome, Answer) else NO_COMPLETIONS


def _sources(request: Request) -> list[Source]:
    capability, context = request.method.partition("/")[0], request.context
    # Only a namespaced resource URI can name an account. Otherwise list just the first account.
    most_accounts = None if capability == "resources" and not request.connector else 1
    found = [
        source
        for connector in context.granted()
        if capability in connector.capabilities
        for source in resource_routing.usable_sources(context, connector)[:most_accounts]
    ]
    return sorted(found, key=lambda source: source.uri(""))


async def _list_each(request: Request, sources: list[Source]) -> list[Outcome]:
    async def list_one(source: Source) -> Outcome:
        try:
            async with asyncio.timeout(None if request.connector else LIST_SECONDS):
                return await request.core.pipeline.run(
                    request.context, source.read(request.method, {})
                )
        except TimeoutError:
            return Failed(Cause.TIMEOUT, "The server was too slow.")

    return await asyncio.gather(*map(list_one, sources))


def _note_failure(request: Request, page: Json, source: Source, outcome: Outcome) -> None:
    if isinstance(outcome, Refused) and outcome.reason != Cause.RATE_LIMITED:
        return  # policy hides it
    if request.connector and not isinstance(outcome, Answer):
        raise results.error(outcome)
    page.setdefault("_meta", {LEFT_OUT: []})[LEFT_OUT].append(source.connector)


def _namespaced(source: Source, entry: Json) -> Json:
    for field in ("uri", "uriTemplate"):
        if field in entry:
            return entry | {field: source.uri(entry[field])}
    return entry | {"name": source.name(entry["name"])}


def _cursor(request: Request) -> tuple[str, int]:
    """Parse a cursor into the source to start at, and how many of its entries to skip."""
    if not request.params.get("cursor"):
        return "", 0
    given, _, start = request.text("cursor").partition(" ")
    if not (given.isdecimal() and len(given) < 10 and start.startswith(resource_routing.SCHEME)):
        raise RpcError(INVALID_PARAMS, "This cursor is not from here. List again without one.")
    return start, int(given)


def _lacks(request: Request, source: Source, capability: str) -> bool:
    """Tell whether the server is known to lack a capability. If unknown, the pipeline decides."""
    connector = request.context.connector(source.connector)
    return bool(connector and connector.dialect and capability not in connector.capabilities)


def _resource_error(request: Request, uri: str, outcome: NoAnswer) -> RpcError:
    error = results.error(outcome)
    error.data["uri"] = uri
    if error.code == INVALID_PARAMS and not request.modern:
        error.code = RESOURCE_NOT_FOUND
    return error
