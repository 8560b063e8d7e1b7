"""MERGED (rewrite this docstring)

Outbound HTTP under the network settings: no cookies, and no proxy but the one that was set.
Kept-alive connections to one origin under one reach.

aiohttp dials, parses and decompresses. Requests are written here, because its session layer costs
several times the rest of an exchange, and does not tell whether a connection had been used before.
How long a server asks to be left alone (RFC 9110, 10.2.3).
"""

import asyncio
import re
import ssl
from collections import deque
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

from aiohttp import ClientError, EofStream, StreamReader
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDictProxy

from trunkline.clock import DAY
from trunkline.egress.dialling import Dialler, Resolver, system_resolver
from trunkline.egress.errors import Blocked, Disconnected, EgressError, Refusal, TimedOut
from trunkline.egress.guard import Guard, Network, Reach
from trunkline.egress.http1 import Response, frame, opening_lines
from trunkline.egress.urls import host_and_port, origin, parse_url, resolve_link
from trunkline.errors import Problem

IDLE_SECONDS = 30
# Servers close idle connections after two seconds or more. A request that cannot be sent twice
# must not race with that, so it takes only a connection that was in use a moment ago.
FRESH_SECONDS = 1
_LONGEST_HEADER = 32 * 1024


class Pool:
    def __init__(self, dialler: Dialler) -> None:
        self.dialler = dialler
        self.host = dialler.host
        self.used_at = monotonic()
        self._idle: deque[tuple[Connection, float]] = deque()
        self._retired = False

    async def exchange(
        self, request: bytes, repeatable: bool, on_sent: Callable[[], None] | None
    ) -> Response:
        connection = self._take(IDLE_SECONDS if repeatable else FRESH_SECONDS)
        may_repeat = repeatable and connection is not None
        while True:
            connection = connection or await self.dialler.dial()
            protocol = connection.protocol
            try:
                if protocol is None or protocol.transport is None or connection.closed:
                    raise ConnectionResetError
                protocol.set_response_params(
                    skip_payload=request.startswith(b"HEAD "),
                    read_until_eof=True,
                    max_field_size=_LONGEST_HEADER,
                )
                if on_sent:
                    on_sent()
                protocol.transport.write(request)
                head, body = await protocol.read()
                while head.code < 200:
                    head, body = await protocol.read()
                return Response(head.code, head.headers, body, connection, self)
            except (ClientError, HttpProcessingError, EofStream, OSError):
                self.discard(connection)
                if not may_repeat:
                    raise Disconnected(self.host) from None
                connection, may_repeat = None, False
            except BaseException:
                self.discard(connection)
                raise

    def _take(self, longest_idle: float) -> Connection | None:
        self.used_at = now = monotonic()
        while self._idle:
            connection, since = self._idle.pop()
            protocol = connection.protocol
            # should_close also covers bytes that nobody asked for, which must answer nobody.
            healthy = protocol is not None and protocol.is_connected() and not protocol.should_close
            if healthy and now - since < longest_idle:
                return connection
            self.discard(connection)
        return None

    def release(self, connection: Connection) -> None:
        if self._retired:
            self.discard(connection)
        else:
            self._idle.append((connection, monotonic()))

    def release_at_end(self, connection: Connection, body: StreamReader) -> None:
        """Keep the connection if the rest of the body, which nobody needs, comes at once."""
        timer = asyncio.get_running_loop().call_later(FRESH_SECONDS, self.discard, connection)

        def ended() -> None:
            timer.cancel()
            self.release(connection)

        body.on_eof(ended)

    def discard(self, connection: Connection) -> None:
        if connection.protocol is not None:
            connection.protocol.abort()
        connection.close()

    def close_idle(self, before: float) -> None:
        while self._idle and self._idle[0][1] <= before:
            self.discard(self._idle.popleft()[0])

    def retire(self) -> None:
        """Let the requests in flight finish, and keep no connection."""
        self._retired = True
        self.close_idle(monotonic())


if TYPE_CHECKING:
    import httpx2

_MAX_REDIRECTS = 5
_MAX_ROUTES = 4096
_SAFE_METHODS = ("GET", "HEAD")
_HARMLESS_HEADERS = ("accept", "accept-language")


class Fetched(NamedTuple):
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes
    url: str


class Egress:
    def __init__(self, resolver: Resolver | None = None) -> None:
        self._resolver = resolver or system_resolver
        self._pools: dict[tuple[str, Reach], Pool] = {}
        self._routes: dict[tuple[str, Reach], tuple[Pool, str]] = {}
        self._diallers: WeakSet[Dialler] = WeakSet()
        self._sweeper: asyncio.TimerHandle | None = None
        self.network = Network()
        self._adopt(self.network)

    def configure(self, network: Network) -> None:
        if network is not self.network and network != self.network:
            self._adopt(network)
        self.network = network

    def _adopt(self, network: Network) -> None:
        self._listed, self._proxy = network.listed(), network.proxy_url()
        self._tls_context: Callable[[], ssl.SSLContext] = cache(network.tls_context)
        self._retire_pools()

    def is_internal(self, url: str) -> bool:
        return host_and_port(parse_url(url)) in self._listed

    def reach_named_by(self, url: str, reach: Reach) -> Reach:
        """The reach of addresses named by the server at `url`: a public one names none inside."""
        return Reach.PUBLIC if reach is Reach.LISTED and not self.is_internal(url) else reach

    async def send(
        self,
        method: str,
        url: str,
        reach: Reach,
        headers: Mapping[str, str],
        body: bytes | None = None,
        repeatable: bool = False,
        on_sent: Callable[[], None] | None = None,
        follow_redirects: bool = True,
    ) -> Response:
        """One request, with no time limit. Only redirects within the origin are followed."""
        for _ in range(_MAX_REDIRECTS + 1):
            pool, opening = self._routes.get((url, reach)) or self._route(url, reach)
            response = await pool.exchange(
                frame(method, opening, headers, body), repeatable, on_sent
            )
            response.url = url
            moved = (
                _redirect(method, response) if response.status > 300 and follow_redirects else None
            )
            if moved is None or origin(moved) != origin(url):
                return response
            response.close(nearly_over=True)
            url = moved
        raise _endless_redirects(response)

    async def fetch(
        self,
        method: str,
        url: str,
        *,
        reach: Reach,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: float = 15,
        max_bytes: int = 2**20,
        follow_redirects: bool = True,
    ) -> Fetched:
        """A whole answer. Only a GET or HEAD goes on to another origin, without its credentials."""
        headers, repeatable, sent = headers or {}, method in _SAFE_METHODS, False

        def on_sent() -> None:
            nonlocal sent
            sent = True

        try:
            async with asyncio.timeout(timeout):
                for _ in range(_MAX_REDIRECTS + 1):
                    response = await self.send(
                        method, url, reach, headers, body, repeatable, on_sent, follow_redirects
                    )
                    with response:
                        moved = _redirect(method, response) if follow_redirects else None
                        if moved is None:
                            content = await response.read(max_bytes)
                            return Fetched(response.status, response.headers, content, response.url)
                    headers = _headers_for_elsewhere(method, headers, body, moved)
                    url, reach = moved, self.reach_named_by(url, reach)
        except TimeoutError:
            raise TimedOut(host_and_port(parse_url(url)), timeout, sent=sent) from None
        raise _endless_redirects(response)

    def httpx_client(self, reach: Reach) -> "httpx2.AsyncClient":
        """For libraries that want one. It fails with httpx2's errors, caused by ours."""
        from trunkline.egress.httpx_clients import GuardedClient

        return GuardedClient(self, reach)

    async def close(self) -> None:
        diallers = list(self._diallers)
        self._retire_pools()
        for dialler in diallers:
            await dialler.close()

    def _route(self, text: str, reach: Reach) -> tuple[Pool, str]:
        try:
            url = parse_url(text)
        except Problem as problem:
            raise EgressError(problem.message) from None
        key = (str(url.origin()), reach)
        if key not in self._pools:
            guard = Guard(url, reach, self._listed)
            guard.check_scheme()
            dialler = Dialler(url, guard, self._resolver, self._proxy, self._tls_context)
            self._diallers.add(dialler)
            self._pools[key] = Pool(dialler)
            self._sweep_later()
        if len(self._routes) >= _MAX_ROUTES:
            self._routes.clear()
        route = self._routes[text, reach] = (self._pools[key], opening_lines(url, self._proxy))
        return route

    def _sweep_later(self) -> None:
        if self._pools and self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(IDLE_SECONDS / 2, self._sweep)

    def _sweep(self) -> None:
        self._sweeper = None
        stale = monotonic() - IDLE_SECONDS
        for key, pool in list(self._pools.items()):
            pool.close_idle(stale)
            if pool.used_at < stale:
                self._pools.pop(key).retire()
                self._routes.clear()
        self._sweep_later()

    def _retire_pools(self) -> None:
        self._routes.clear()
        while self._pools:
            self._pools.popitem()[1].retire()
        if self._sweeper:
            self._sweeper.cancel()
            self._sweeper = None


def _redirect(method: str, response: Response) -> str | None:
    """Where to repeat the request. Only 307 and 308 say that a change was not carried out."""
    statuses = (301, 302, 303, 307, 308) if method in _SAFE_METHODS else (307, 308)
    if response.status not in statuses or "Location" not in response.headers:
        return None
    try:
        return resolve_link(response.url, response.headers["Location"])
    except Problem:
        return None


def _headers_for_elsewhere(
    method: str, headers: Mapping[str, str], body: bytes | None, moved: str
) -> Mapping[str, str]:
    if body or method not in _SAFE_METHODS:
        raise Blocked(
            f"The server redirects to {origin(moved)}, and what is meant for one site is never "
            "sent on to another. If the service has moved, enter its new address.",
            Refusal.REDIRECT,
        )
    return {name: value for name, value in headers.items() if name.lower() in _HARMLESS_HEADERS}


def _endless_redirects(response: Response) -> Blocked:
    return Blocked(
        f"{response.host} redirects more than {_MAX_REDIRECTS} times. Check the address.",
        Refusal.REDIRECT,
    )


LONGEST_SECONDS = DAY


def retry_after(headers: Mapping[str, str]) -> int | None:
    """In seconds. A date is measured from the answer's own, so the two clocks need not agree."""
    asked = headers.get("Retry-After", "")
    if re.fullmatch("[0-9]{1,18}", asked):
        return min(int(asked), LONGEST_SECONDS)
    try:
        wait = parsedate_to_datetime(asked) - parsedate_to_datetime(headers.get("Date", ""))
    except (ValueError, TypeError, OverflowError):
        return None
    return min(max(int(wait.total_seconds()), 0), LONGEST_SECONDS)
