"""Define the bodies that all REST routes share: lists, errors and the outcomes of calls.

Here and in `routes`, the docstring of a body or a handler is published in the OpenAPI document.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Annotated, Any, Generic, TypeVar, get_args

from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict
from starlette.responses import Response, StreamingResponse

from trunkline import calls
from trunkline.assistant.prompts import result_text
from trunkline.errors import Forbidden, NotFound, Problem, Unavailable
from trunkline.identity import Role
from trunkline.protocol import encode_json

S = TypeVar("S", bound=Struct)
T = TypeVar("T")
Row = TypeVar("Row")

CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    422: "invalid",
    429: "rate_limited",
    500: "internal_error",
    503: "unavailable",
}
_STATUSES = ((NotFound, 404), (Forbidden, 403), (Unavailable, 503))


class Body(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of request bodies. An unknown field is an error: ignoring it could grant more."""


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return encode_json(content)


class Csv(StreamingResponse):
    """The only response that is not JSON."""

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
    """Build `shape` from the same-named attributes of `source`, so that no other field leaks."""
    copied = (name for name in shape.__struct_fields__ if name not in others)
    return shape(**{name: getattr(source, name) for name in copied}, **others)


def showing(shape: type[S]) -> Callable[[object], S]:
    return partial(shown, shape)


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
        """How many rows to read: one more than a page, to learn whether another follows."""
        return self.limit + 1

    def for_large_items(self) -> "Paging":
        """Limit the page to 20 items, for lists in which one item can hold megabytes."""
        return Paging(min(self.limit, 20), self.cursor)

    def of_all(self, rows: Sequence[Row], show: Callable[[Row], T]) -> Page[T]:
        """Cut the requested page out of a complete list, and convert each row with `show`."""
        return self.of_wanted(rows[self.offset : self.offset + self.wanted], show)

    def of_wanted(self, rows: Sequence[Row], show: Callable[[Row], T]) -> Page[T]:
        """Make a page of rows that were read with `wanted` and `offset`."""
        following = str(self.offset + self.limit) if len(rows) > self.limit else None
        return Page([show(row) for row in rows[: self.limit]], following)

    def of_log(self, rows: Sequence[Any], show: Callable[[Any], T]) -> Page[T]:
        """Make a page of a log, newest first. The cursor is an id, so new rows shift nothing."""
        following = str(rows[self.limit - 1].id) if len(rows) > self.limit else None
        return Page([show(row) for row in rows[: self.limit]], following)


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
    """A problem that states its own HTTP status, instead of taking one from its class."""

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


# What the OpenAPI document says of each outcome of a call.
_OUTCOME_DOCS = {
    calls.Answer: "`result` is the MCP result, which is external data. `text` is the same, fenced.",
    calls.Refused: "The call did not run. `reason` is the policy's.",
    calls.NeedsConnection: (
        "Show `url`. For an app's person it is null, and the app makes a connect link."
    ),
    calls.NeedsApproval: "Once the person has decided, resume the call by its `id`.",
    calls.NeedsInput: (
        "The server has questions for the person. Once they have answered, resume by `id`."
    ),
    calls.Failed: (
        "The call did not run, only read, or got the JSON-RPC error in `server_error`. "
        "A change that got one may have partly run."
    ),
    calls.Unknown: "A change was sent and its answer was lost. Do not repeat it.",
}
_OUTCOME_BODIES = {
    kind: defstruct(
        kind.__name__,
        [("text", str)],
        bases=(kind,),
        namespace={"__doc__": _OUTCOME_DOCS[kind]},
        kw_only=True,
        tag=kind.__struct_config__.tag,
    )
    for kind in get_args(calls.Outcome)
}
Outcome: Any = reduce(or_, _OUTCOME_BODIES.values())


def presented(outcome: calls.Outcome) -> Outcome:
    """Return the pipeline's outcome with one more field, the `text` to give a model."""
    return _OUTCOME_BODIES[type(outcome)](**asdict(outcome), text=result_text(outcome))
