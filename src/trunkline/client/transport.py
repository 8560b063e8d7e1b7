"""Send the SDK's requests over HTTP, blocking or async. No request is ever sent twice.

Each operation is written once, as a generator that yields requests and receives responses
(`Steps`). `Blocking` and `Awaiting` drive it, and `@operation` makes it a method of both.
"""

import os
import re
from collections.abc import Callable, Collection, Coroutine, Generator, Mapping
from functools import wraps
from types import EllipsisType, MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Self,
    TypeVar,
    overload,
)
from urllib.parse import quote

import msgspec

T = TypeVar("T")
USUAL_SECONDS = 30.0
# A client's URL or token. `...` means "read the environment variable". None is an error instead, so
# that a token that is missing by mistake never falls back to someone else's.
Setting = str | EllipsisType
CONNECT_SECONDS = 10.0
_ORIGIN = r"https?://(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?"
_ADDRESS = re.compile(rf"({_ORIGIN}(?:/[\w.~%-]+)*?)(?:/api/v1|/api|/mcp)?/*", re.I)
P = ParamSpec("P")


class TrunklineError(Exception):
    """A request failed. A refused or failed tool call does not raise: it returns an `Outcome`.

    `field` names the input to fix. `reason` is the policy's reason, if the policy refused.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        reason: str | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.reason = reason
        self.field = field


class Unreachable(TrunklineError):
    """Nothing was sent, so it is safe to try again."""


class AnswerLost(TrunklineError):
    """The request was sent, and may have been carried out."""


class Request(NamedTuple):
    method: str
    path: str
    body: bytes | None
    seconds: float


class Response(NamedTuple):
    status: int
    body: bytes


Steps = Generator[Request, Response, T]


class _Error(msgspec.Struct):
    code: str
    message: str
    field: str | None
    reason: str | None


class _Failure(msgspec.Struct):
    error: _Error


class _Page(msgspec.Struct, Generic[T]):
    items: list[T]
    next: str | None


def segment(name: str) -> str:
    """Quote an id as one path segment. Dots are quoted too, or `..` would change the path."""
    if not (isinstance(name, str) and name):
        raise TrunklineError(f"An id is a string that is not empty, and {name!r:.60} is not one.")
    return quote(name, safe="").replace(".", "%2E")


def send(
    shape: type[T], method: str, path: str, body: object = None, seconds: float = USUAL_SECONDS
) -> Steps[T]:
    """Yield one request, and decode its response as `shape` or raise its error."""
    encoded = None if body is None else msgspec.json.encode(body, enc_hook=_plain)
    status, answer = yield Request(method, path, encoded, seconds)
    try:
        if status in (200, 204):
            return msgspec.json.decode(answer or b"null", type=shape)
        error = msgspec.json.decode(answer, type=_Failure).error
    except msgspec.DecodeError:
        # A proxy can send its own error page after it has passed the request on.
        raise (TrunklineError if 300 <= status < 500 else AnswerLost)(
            f"The answer (HTTP {status}) is not Trunkline's. Check the address, and any proxy.",
            status=status,
        ) from None
    kind = AnswerLost if status == 500 else TrunklineError
    raise kind(status=status, **msgspec.structs.asdict(error))


def delete(path: str) -> Steps[None]:
    return send(type(None), "DELETE", path)


def every(shape: type[T], path: str) -> Steps[list[T]]:
    """Fetch every page of a list, and return all the items."""
    page_of: Any = _Page
    items: list[T] = []
    cursor = "0"
    while cursor is not None:
        page = yield from send(page_of[shape], "GET", f"{path}?limit=500&cursor={cursor}")
        items += page.items
        cursor = page.next
    return items


def _plain(value: object) -> object:
    """Encode the collections that msgspec does not know, such as a dict's keys."""
    if isinstance(value, Collection):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TrunklineError(f"A value of type {type(value).__name__} cannot be sent as JSON.")


if TYPE_CHECKING:
    import httpx2


class Transport:
    """Holds the address and the credential, which no repr or message shows."""

    secret_variable: ClassVar[str]

    def __init__(self, url: Setting, secret: Setting, http: Any, http_class: str) -> None:
        import httpx2

        address = _ADDRESS.fullmatch(_given(url, "TRUNKLINE_URL"))
        if address is None:
            raise TrunklineError("Give Trunkline's address as https://trunkline.example.com.")
        self.url = address[1]
        self._secret = _given(secret, self.secret_variable)
        if not re.fullmatch(r"[!-~]+", self._secret):
            raise TrunklineError(
                "The token or key holds a space or an odd character. Copy it anew."
            )
        self._owns_http = http is None
        # Connections are unlimited, so that calls waiting for a person do not block other calls.
        # Idle connections expire before a server or proxy would drop them, because a call sent on a
        # dropped connection has an unknown outcome.
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=4)
        self._http = http or getattr(httpx2, http_class)(limits=limits)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}>"

    def _options(self, request: Request) -> dict[str, Any]:
        import httpx2

        return {
            "method": request.method,
            "url": f"{self.url}/api/v1{request.path}",
            "content": request.body,
            "headers": {
                "Authorization": f"Bearer {self._secret}",
                "Content-Type": "application/json",
            },
            "timeout": httpx2.Timeout(request.seconds, connect=CONNECT_SECONDS),
            "follow_redirects": False,
        }

    def _failure(self, error: Exception) -> Exception:
        import httpx2

        unsent = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
        if isinstance(error, unsent):
            cause = str(error) or "no answer in time"
            return Unreachable(f"Trunkline cannot be reached at {self.url}: {cause}.")
        if isinstance(error, httpx2.RequestError):
            return AnswerLost(f"Trunkline's answer did not arrive ({type(error).__name__}).")
        return error


class Blocking(Transport):
    _http: "httpx2.Client"

    def __init__(
        self, url: Setting = ..., token: Setting = ..., *, http: "httpx2.Client | None" = None
    ) -> None:
        super().__init__(url, token, http, "Client")

    def _run(self, steps: Steps[T]) -> T:
        turn = _advance(steps, None)
        while isinstance(turn, Request):
            turn = _advance(steps, self._exchange(turn))
        return turn[0]

    def _exchange(self, request: Request) -> Response | Exception:
        try:
            response = self._http.request(**self._options(request))
        except Exception as error:
            return self._failure(error)
        return Response(response.status_code, response.content)

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Awaiting(Transport):
    _http: "httpx2.AsyncClient"

    def __init__(
        self, url: Setting = ..., token: Setting = ..., *, http: "httpx2.AsyncClient | None" = None
    ) -> None:
        super().__init__(url, token, http, "AsyncClient")

    async def _run(self, steps: Steps[T]) -> T:
        turn = _advance(steps, None)
        while isinstance(turn, Request):
            turn = _advance(steps, await self._exchange(turn))
        return turn[0]

    async def _exchange(self, request: Request) -> Response | Exception:
        try:
            response = await self._http.request(**self._options(request))
        except Exception as error:
            return self._failure(error)
        return Response(response.status_code, response.content)

    async def close(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _advance(steps: Steps[T], last: Response | Exception | None) -> Request | list[T]:
    """Resume an operation with the last response or error, and return its next request.

    Once the operation has ended, return its result instead, wrapped in a list to tell it from a
    request.
    """
    try:
        if last is None:
            return next(steps)
        return steps.throw(last) if isinstance(last, Exception) else steps.send(last)
    except StopIteration as end:
        return [end.value]


def _given(value: Setting, variable: str) -> str:
    if found := (os.environ.get(variable, "") if value is ... else value or "").strip():
        return found
    raise TrunklineError(f"Set {variable}, or give its value to the client.")


class operation(Generic[P, T]):
    """Turns a `Steps` generator into a method that blocks or is awaited, to suit its client."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        @wraps(steps)
        def blocking(client: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return client._run(steps(client, *args, **kwargs))

        @wraps(steps)
        async def awaiting(client: Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await client._run(steps(client, *args, **kwargs))

        self._blocking, self._awaiting = blocking, awaiting
        self.__doc__ = steps.__doc__

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...

    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...

    def __get__(self, client: Blocking | Awaiting | None, owner: type) -> object:
        if client is None:
            return self
        return MethodType(
            self._blocking if isinstance(client, Blocking) else self._awaiting, client
        )
