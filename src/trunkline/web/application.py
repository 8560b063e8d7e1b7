"""Build the FastAPI application that serves the pages."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from trunkline.core import Core
from trunkline.errors import Unavailable
from trunkline.fairness import take_turn
from trunkline.features import Features
from trunkline.protocol.bodies import Lingering
from trunkline.web import assets, failures, pages
from trunkline.web.routing import GuardedRoute
from trunkline.web.security import SecurityHeaders


def create(core: Core, features: Features) -> FastAPI:
    """Return the application, with every route found under `pages`."""
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        # FastAPI's telemetry would export URLs and exception texts, which can hold secrets.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.core, app.state.features = core, features
    app.state.page_routes = list(_page_routes())
    app.router.routes.extend([assets.ROUTE, *app.state.page_routes])
    app.add_middleware(SecurityHeaders)
    app.add_middleware(Lingering)
    app.add_middleware(_taking_turns)
    for error in (HTTPException, RequestValidationError, Unavailable, Exception):
        app.add_exception_handler(error, failures.outside_a_handler)
    return app


def _taking_turns(app: ASGIApp) -> ASGIApp:
    """Wrap the app so that each request waits for `take_turn` before it is routed.

    Routing a page request costs as much CPU as several tool calls, so a burst of page requests
    would otherwise delay calls.
    """

    async def in_its_turn(scope: Scope, receive: Receive, send: Send) -> None:
        await take_turn()
        await app(scope, receive, send)

    return in_its_turn


def guarded_routes(router: APIRouter) -> Iterator[GuardedRoute]:
    """Yield the router's routes, and raise if one has no access level."""
    for route in router.routes:
        if not isinstance(route, GuardedRoute):
            raise TypeError(
                f"{route} does not say who may use it. "
                "Make it with admin_router, member_router or public_router."
            )
        yield route


@cache
def _page_routes() -> list[GuardedRoute]:
    routes = [route for router in _routers() for route in guarded_routes(router)]
    return sorted(routes, key=_fixed_segments_first)


def _routers() -> Iterator[APIRouter]:
    """Import every module under `pages`, and yield their routers without duplicates."""
    found: dict[int, APIRouter] = {}
    for module in pkgutil.walk_packages(pages.__path__, f"{pages.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, APIRouter):
                found[id(value)] = value
    yield from found.values()


def _fixed_segments_first(route: GuardedRoute) -> list[bool]:
    """Return a sort key under which `/things/new` is matched before `/things/{id}`."""
    return [segment.startswith("{") for segment in route.path.split("/")]
