"""The lists of resources, templates and prompts, gathered from every server that has them."""

import asyncio

from trunkline.calls import Answer, Failed, Outcome, Refused
from trunkline.calls.outcomes import Cause
from trunkline.calls.resource_answers import LISTS
from trunkline.gateway import places, results
from trunkline.gateway.places import Place
from trunkline.gateway.requests import Request
from trunkline.protocol import INVALID_PARAMS, Json, RpcError, encode_json

PATIENCE_SECONDS = 5.0
LEFT_OUT = "trunkline/unavailable"


async def list_page(request: Request) -> Json:
    """A cursor is a place, and how many of its entries have been given."""
    key = LISTS[request.method].key
    start, given = _cursor(request)
    sources = [place for place in _sources(request) if place.uri("") >= start]
    page: Json = {key: []}
    room = request.context.settings.longest_answer
    for place, outcome in zip(sources, await _ask_all(request, sources), strict=True):
        if not isinstance(outcome, Answer):
            _note_failure(request, page, place, outcome)
            continue
        first = given if place.uri("") == start else 0
        for position, entry in enumerate(outcome.result[key][first:], first):
            shown = entry if request.connector else _namespaced(place, entry)
            if (room := room - len(encode_json(shown))) < 0 and page[key]:
                return request.cacheable(page | {"nextCursor": f"{position} {place.uri('')}"})
            page[key].append(shown)
    return request.cacheable(page)


def _sources(request: Request) -> list[Place]:
    capability, context = request.method.partition("/")[0], request.context
    # Only a namespaced URI has room for an account.
    most_accounts = None if capability == "resources" and not request.connector else 1
    found = [
        place
        for connector in context.granted()
        if capability in connector.capabilities
        for place in places.usable(context, connector)[:most_accounts]
    ]
    return sorted(found, key=lambda place: place.uri(""))


async def _ask_all(request: Request, sources: list[Place]) -> list[Outcome]:
    async def ask(place: Place) -> Outcome:
        try:
            async with asyncio.timeout(None if request.connector else PATIENCE_SECONDS):
                return await request.core.pipeline.run(
                    request.context, place.read(request.method, {})
                )
        except TimeoutError:
            return Failed(Cause.TIMEOUT, "The server was too slow.")

    return await asyncio.gather(*map(ask, sources))


def _note_failure(request: Request, page: Json, place: Place, outcome: Outcome) -> None:
    if isinstance(outcome, Refused) and outcome.reason != Cause.RATE_LIMITED:
        return  # policy hides it
    if request.connector and not isinstance(outcome, Answer):
        raise results.error(outcome)
    page.setdefault("_meta", {LEFT_OUT: []})[LEFT_OUT].append(place.connector)


def _namespaced(place: Place, entry: Json) -> Json:
    for field in ("uri", "uriTemplate"):
        if field in entry:
            return entry | {field: place.uri(entry[field])}
    return entry | {"name": place.name(entry["name"])}


def _cursor(request: Request) -> tuple[str, int]:
    if not request.params.get("cursor"):
        return "", 0
    given, _, start = request.text("cursor").partition(" ")
    if not (given.isdecimal() and len(given) < 10 and start.startswith(places.SCHEME)):
        raise RpcError(INVALID_PARAMS, "This cursor is not from here. List again without one.")
    return start, int(given)
