"""Find the route for a request. Every `Router` in the modules of this package is served."""

import importlib
import pkgutil
from functools import cache
from urllib.parse import unquote

from trunkline.api.routing import Route, Router
from trunkline.api.schemas import ApiError


@cache
def all_routes() -> list[Route]:
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    values = (v for module in modules for v in vars(importlib.import_module(module.name)).values())
    return [route for value in values if isinstance(value, Router) for route in value.routes]


def find_route(method: str, raw_path: bytes) -> tuple[Route, dict[str, str]]:
    if route := _fixed().get((method, raw_path)):
        return route, {}
    try:  # split first, so that an id can hold an encoded slash
        segments = [unquote(part, errors="strict") for part in raw_path.decode().split("/")]
    except UnicodeDecodeError:
        raise ApiError(400, "The path is not UTF-8.") from None
    if any("\0" in segment for segment in segments):
        raise ApiError(400, "Remove the null character from the path.")
    allowed = set()
    for route in all_routes():
        if (values := route.match(segments)) is not None:
            if route.method == method:
                return route, values
            allowed |= {"GET", "HEAD"} if route.method == "GET" else {route.method}
    if methods := ", ".join(sorted(allowed)):
        raise ApiError(405, f"This address takes {methods}.", headers={"Allow": methods})
    raise ApiError(404, "The API has nothing at this address. It is described at /api/docs.")


@cache
def _fixed() -> dict[tuple[str, bytes], Route]:
    """Return the routes that have no path parameters, by method and path."""
    return {(r.method, r.path.encode()): r for r in all_routes() if not r.path_names}
