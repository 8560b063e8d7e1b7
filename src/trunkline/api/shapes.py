"""What request and response bodies are made from."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from starlette.responses import Response, StreamingResponse

from trunkline.identity import Role
from trunkline.protocol import encode_json

S = TypeVar("S", bound=Struct)


class Body(Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelt field is an error, since ignoring it could leave something wider open."""


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return encode_json(content)


class Csv(StreamingResponse):
    """The one answer that is not JSON."""

    media_type = "text/csv"


class Member(Struct):
    """Groups and workspaces are given by id."""

    id: str
    email: str
    name: str
    role: Role
    active: bool
    groups: frozenset[str]
    editor_of: frozenset[str]
    viewer_of: frozenset[str]
    time_zone: str | None


def shown(shape: type[S], source: object, **others: Any) -> S:
    """Only the fields that `shape` names, so one added to `source` later is not given away."""
    copied = (name for name in shape.__struct_fields__ if name not in others)
    return shape(**{name: getattr(source, name) for name in copied}, **others)


def showing(shape: type[S]) -> Callable[[object], S]:
    return partial(shown, shape)
