"""`resources/read`, `prompts/get` and `completion/complete`: reads, under the policy for tools."""

from trunkline.calls import Answer, Failed, answers
from trunkline.calls.context import NO_ACCESS
from trunkline.calls.outcomes import NoAnswer
from trunkline.gateway import places, results, waiting
from trunkline.gateway.places import Place
from trunkline.gateway.requests import Request
from trunkline.protocol import INVALID_PARAMS, RESOURCE_NOT_FOUND, Json, RpcError, downgrade_result

NO_COMPLETIONS: Json = {"completion": {"values": []}}


async def read_resource(request: Request) -> Json:
    uri = request.text("uri")
    place, own_uri = await places.of_resource(request, uri)
    if place is None or _lacks(request, place, "resources"):
        raise _resource_error(request, uri, NO_ACCESS)
    outcome = await waiting.run(request, place.read(request.method, {"uri": own_uri}))
    if isinstance(outcome, dict):
        return outcome
    if not isinstance(outcome, Answer):
        raise _resource_error(request, uri, outcome)
    contents = outcome.result["contents"]
    if uri != own_uri:
        contents = [part | {"uri": place.uri(part["uri"])} for part in contents]
    if any(part.get("text") is not None for part in contents):
        notice = answers.notice(outcome.connector_name)
        contents = [*contents, {"uri": uri, "mimeType": "text/plain", "text": notice}]
    return request.cacheable({"contents": contents})


async def get_prompt(request: Request) -> Json:
    """A prompt is instructions that the person picked, so it gets no notice."""
    place, name = places.of_prompt(request, request.text("name"))
    if _lacks(request, place, "prompts"):
        raise results.error(NO_ACCESS)
    params = {"name": name, "arguments": request.object("arguments")}
    outcome = await waiting.run(request, place.read(request.method, params))
    if isinstance(outcome, dict):
        return outcome
    if not isinstance(outcome, Answer):
        raise results.error(outcome)
    blocks = [message["content"] for message in outcome.result["messages"]]
    await places.remember_links(request, outcome, blocks)
    return downgrade_result(outcome.result, request.client.revision)


async def complete(request: Request) -> Json:
    place: Place | None
    match request.object("ref"):
        case {"type": "ref/prompt", "name": str(name)}:
            place, name = places.of_prompt(request, name)
            ref = {"type": "ref/prompt", "name": name}
        case {"type": "ref/resource", "uri": str(uri)}:
            place, uri = await places.of_resource(request, uri)
            ref = {"type": "ref/resource", "uri": uri}
        case _:
            raise RpcError(INVALID_PARAMS, "params.ref must name a prompt or a resource template.")
    if place is None or _lacks(request, place, "completions"):
        return NO_COMPLETIONS
    params = {"ref": ref, "argument": request.object("argument")}
    if context := request.object("context"):
        params["context"] = context
    outcome = await request.core.pipeline.run(request.context, place.read(request.method, params))
    if isinstance(outcome, Failed):
        raise results.error(outcome)
    return outcome.result if isinstance(outcome, Answer) else NO_COMPLETIONS


def _lacks(request: Request, place: Place, capability: str) -> bool:
    """Where the connector is not the caller's, or has never been read, the pipeline says so."""
    connector = request.context.connector(place.connector)
    return bool(connector and connector.dialect and capability not in connector.capabilities)


def _resource_error(request: Request, uri: str, outcome: NoAnswer) -> RpcError:
    error = results.error(outcome)
    error.data["uri"] = uri
    if error.code == INVALID_PARAMS and not request.modern:
        error.code = RESOURCE_NOT_FOUND
    return error
