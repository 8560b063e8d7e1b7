"""Declare REST routes. A handler's signature drives both parsing and the OpenAPI document.

The first parameter is the authenticated requester. `body` is the JSON body, and a parameter named
in the path comes from there. The rest are query parameters. A struct among them, such as `Paging`,
adds one query parameter for each of its fields.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, get_type_hints

import msgspec

from trunkline.api.authentication import Audience
from trunkline.protocol.bodies import MEGABYTE

PREFIX = "/api/v1"

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)


class Route:
    """One method and path, with the inputs and output that its handler's signature declares.

    `passed` holds the path parameters that the handler takes. Of the handler's query parameters,
    `singles` are the plain values and `groups` are the structs.
    """

    def __init__(
        self, method: str, path: str, audience: Audience, topic: str, handler: Handler, mb: int
    ) -> None:
        self.method, self.path, self.audience = method, path, audience
        self.topic, self.handler, self.largest_body = topic, handler, mb * MEGABYTE
        self.segments = path.split("/")
        self.path_names = [part[1:-1] for part in self.segments if part.startswith("{")]
        types = get_type_hints(handler, include_extras=True)
        parameters = list(inspect.signature(handler).parameters.values())[1:]
        self.passed = {name: types[name] for name in self.path_names if name in types}
        self.body, self.returns = types.get("body"), types["return"]
        self.singles: list[str] = []
        self.groups: dict[str, type[msgspec.Struct]] = {}
        fields: list[Any] = []
        for each in parameters:
            if each.name in ("body", *self.path_names):
                continue
            kind = types[each.name]
            if hasattr(kind, "__struct_fields__"):
                self.groups[each.name] = kind
                fields += [(f.name, f.type, f.default) for f in msgspec.structs.fields(kind)]
            else:
                self.singles.append(each.name)
                default = msgspec.NODEFAULT if each.default is each.empty else each.default
                fields.append((each.name, kind, default))
        self.query = msgspec.defstruct("Query", fields, kw_only=True, forbid_unknown_fields=True)

    def match(self, segments: list[str]) -> dict[str, str] | None:
        """Return the path's parameters if it matches this route, or else None."""
        if len(segments) != len(self.segments):
            return None
        values = {}
        for expected, given in zip(self.segments, segments, strict=True):
            if expected.startswith("{") and given:
                values[expected[1:-1]] = given
            elif expected != given:
                return None
        return values


class Router:
    """A decorator that registers a handler under each path prefix in `audiences`.

    Each prefix accepts only the kind of credential that it maps to.
    """

    def __init__(self, topic: str, audiences: Mapping[str, Audience]) -> None:
        self._topic, self._audiences = topic, audiences
        self.routes: list[Route] = []

    def __call__(self, method: str, path: str = "", *, megabytes: int = 10) -> Callable[[H], H]:
        def register(handler: H) -> H:
            for prefix, audience in self._audiences.items():
                whole = PREFIX + prefix + path
                self.routes.append(Route(method, whole, audience, self._topic, handler, megabytes))
            return handler

        return register


# The prefixes of routes that a member uses for themselves, and an app for one of its people.
PERSONAL = {"/me": Audience.MEMBER, "/app/people/{person}": Audience.APP_PERSON}
