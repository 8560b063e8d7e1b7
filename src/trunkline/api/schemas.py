"""MERGED (rewrite this docstring)

What request and response bodies are made from.
The one shape of every list.
The one shape of every error.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from trunkline.errors import Forbidden, NotFound, Problem, Unavailable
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


T = TypeVar("T")
Row = TypeVar("Row")


class Page(Struct, Generic[T]):
    """For more, send `next` as `cursor`. It is null on the last page."""

    items: list[T]
    next: str | None


class Paging(Struct, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    cursor: Annotated[str, Meta(pattern="^[0-9]{0,18}$", description="`next` of a page")] = ""

    @property
    def offset(self) -> int:
        return int(self.cursor or 0)

    @property
    def wanted(self) -> int:
        """One more than a page, which tells whether another follows."""
        return self.limit + 1

    def for_large_items(self) -> "Paging":
        """For what can hold megabytes each."""
        return Paging(min(self.limit, 20), self.cursor)

    def of_all(self, rows: Sequence[Row], show: Callable[[Row], T]) -> Page[T]:
        return self.of_wanted(rows[self.offset : self.offset + self.wanted], show)

    def of_wanted(self, rows: Sequence[Row], show: Callable[[Row], T]) -> Page[T]:
        """`rows` were read with `wanted` and `offset`."""
        following = str(self.offset + self.limit) if len(rows) > self.limit else None
        return Page([show(row) for row in rows[: self.limit]], following)

    def of_log(self, rows: Sequence[Any], show: Callable[[Any], T]) -> Page[T]:
        """Newest first, where the cursor is an id, so that new rows shift no page."""
        following = str(rows[self.limit - 1].id) if len(rows) > self.limit else None
        return Page([show(row) for row in rows[: self.limit]], following)


CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    422: "invalid",
    429: "rate_limited",
    500: "internal_error",
    503: "unavailable",
}
_STATUSES = ((NotFound, 404), (Forbidden, 403), (Unavailable, 503))


class Error(Struct):
    code: str
    message: str
    field: str | None
    reason: str | None
    details: list[str]


class Failure(Struct):
    """`field` names the input to fix. `reason` is the policy's, if that is what refused."""

    error: Error


class ApiError(Problem):
    """A problem that knows its own status."""

    def __init__(
        self,
        status: int,
        message: str,
        reason: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.reason, self.headers = status, reason, headers


def error_response(problem: Problem) -> JsonResponse:
    if isinstance(problem, ApiError):
        status, reason, headers = problem.status, problem.reason, problem.headers
    else:
        status = next((s for kind, s in _STATUSES if isinstance(problem, kind)), 422)
        reason = headers = None
    details = getattr(problem, "__notes__", [])
    error = Error(CODES[status], problem.message, problem.field, reason, details)
    return JsonResponse(Failure(error), status, headers)
