"""Send HTTP requests under the network settings, on pooled connections.

Redirects are followed here, so that each is judged. No cookies are kept, and no proxy is used but
the one in the settings.
"""

import asyncio
import re
import socket
import ssl
from collections import deque
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

from multidict import CIMultiDict

from trunkline.clock import DAY
from trunkline.egress.dialling import Dialler, Resolver, system_resolver
from trunkline.egress.errors import Blocked, Disconnected, EgressError, Refusal, TimedOut
from trunkline.egress.guard import Guard, Network, Reach
from trunkline.egress.http1 import Connection, Response, encode_request, request_prefix
from trunkline.egress.urls import host_and_port, origin, parse_url, resolve_link
from trunkline.errors import Problem

if TYPE_CHECKING:
    import httpx2

IDLE_SECONDS = 30
# Servers close idle connections after two seconds or more. A request that cannot be sent twice
# must not race with that, so it takes only a connection that was in use a moment ago.
FRESH_SECONDS = 1
_MAX_REDIRECTS = 5
_MAX_ROUTES = 4096
_SAFE_METHODS = ("GET", "HEAD")
_HARMLESS_HEADERS = ("accept", "accept-language")


class Fetched(NamedTuple):
    status: int
    headers: CIMultiDict[str]
    body: bytes
    url: str


class Pool:
    """The kept-alive connections to one origin under one reach."""

    def __init__(self, dialler: Dialler) -> None:
        self.used_at = monotonic()
        self._dialler = dialler
        self._idle: deque[tuple[Connection, float]] = deque()  # longest idle first
        self._retired = False

    async def exchange(
        self, request: bytes, repeatable: bool, on_sent: Callable[[], None] | None
    ) -> Response:
        """Send a request, and return its response.

        If a reused connection drops, the request goes once more on a new one, provided that it is
        `repeatable` or had not been written yet.
        """
        connection = self._take(IDLE_SECONDS if repeatable else FRESH_SECONDS)
        is_reused = connection is not None
        while True:
            if connection is None:
                connection = await self._dialler.dial()
                connection.on_idle = self._release
            try:
                return await connection.send(request, on_sent)
            except Disconnected:
                if not is_reused or (connection.is_written and not repeatable):
                    raise
                connection, is_reused = None, False

    def _take(self, longest_idle: float) -> Connection | None:
        self.used_at = now = monotonic()
        while self._idle:
            connection, since = self._idle[-1]
            if now - since >= longest_idle:
                # The rest still serve reads. The oldest makes way for the one about to be dialled.
                self._idle.popleft()[0].close()
                break
            self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    def _release(self, connection: Connection) -> None:
        # A server may answer before it has read the whole request.
        unsent = connection.transport.get_write_buffer_size()
        if connection.keep_alive and not (self._retired or unsent):
            self._idle.append((connection, monotonic()))
        else:
            connection.close()

    def close_idle(self, before: float) -> None:
        while self._idle and self._idle[0][1] <= before:
            self._idle.popleft()[0].close()

    def retire(self) -> None:
        """Let the requests in flight finish, and keep no connection."""
        self._retired = True
        self.close_idle(monotonic())


class Egress:
    """The HTTP client for every outbound request."""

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
        self._listed, self._proxy_for = network.listed(), network.proxy_for
        self._tls_context: Callable[[], ssl.SSLContext] = cache(network.tls_context)
        self._retire_pools()

    def is_internal(self, url: str) -> bool:
        return host_and_port(parse_url(url)) in self._listed

    def reach_named_by(self, url: str, reach: Reach) -> Reach:
        """Return the reach for links that come from `url`. A public server's must be public."""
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
        """Send a request with no time limit, following redirects only within its origin."""
        for _ in range(_MAX_REDIRECTS + 1):
            pool, prefix = self._routes.get((url, reach)) or self._route(url, reach)
            request = encode_request(method, prefix, headers, body)
            response = await pool.exchange(request, repeatable, on_sent)
            response.url = url
            if response.status < 300 or not follow_redirects:
                return response
            moved = _redirect_target(method, response)
            if moved is None or origin(moved) != origin(url):
                return response
            response.close(nearly_over=True)
            url = moved
        raise _too_many_redirects(response)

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
        """Send a request and read the whole response.

        Only a GET or HEAD follows a redirect to another origin, and without its credentials.
        """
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
                        moved = _redirect_target(method, response) if follow_redirects else None
                        if moved is None:
                            content = await response.read(max_bytes)
                            return Fetched(response.status, response.headers, content, response.url)
                    headers = _headers_for_another_origin(method, headers, body, moved)
                    url, reach = moved, self.reach_named_by(url, reach)
        except TimeoutError:
            raise TimedOut(host_and_port(parse_url(url)), timeout, sent=sent) from None
        raise _too_many_redirects(response)

    async def open_socket(self, url: str, reach: Reach) -> socket.socket:
        """Connect to the host and port of `url`, for a library that speaks another protocol.

        The address guard and the proxy apply. The library's transport takes the socket over, closes
        it and, for an https URL, must start TLS on it with `network.tls_context()`.
        """
        parsed = parse_url(url)
        guard = Guard(parsed, reach, self._listed)
        guard.check_scheme()
        dialler = Dialler(parsed, guard, self._resolver, self._proxy_for(parsed), self._tls_context)
        return await dialler.open_socket()

    def httpx_client(self, reach: Reach) -> "httpx2.AsyncClient":
        """Return a guarded httpx2 client, for libraries that need one."""
        from trunkline.egress.httpx_clients import GuardedClient

        return GuardedClient(self.send, reach)

    async def close(self) -> None:
        diallers = list(self._diallers)
        self._retire_pools()
        for dialler in diallers:
            await dialler.close()

    def _route(self, text: str, reach: Reach) -> tuple[Pool, str]:
        """Return the pool and the request prefix for a URL, and cache them."""
        try:
            url = parse_url(text)
        except Problem as problem:
            raise EgressError(problem.message) from None
        key, proxy = (str(url.origin()), reach), self._proxy_for(url)
        if key not in self._pools:
            guard = Guard(url, reach, self._listed)
            guard.check_scheme()
            dialler = Dialler(url, guard, self._resolver, proxy, self._tls_context)
            self._diallers.add(dialler)
            self._pools[key] = Pool(dialler)
            self._sweep_later()
        if len(self._routes) >= _MAX_ROUTES:
            self._routes.clear()
        route = self._routes[text, reach] = (self._pools[key], request_prefix(url, proxy))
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


def _redirect_target(method: str, response: Response) -> str | None:
    """Return the URL to repeat the request at. Only 307 and 308 say that a change did not run."""
    statuses = (301, 302, 303, 307, 308) if method in _SAFE_METHODS else (307, 308)
    if response.status not in statuses or "Location" not in response.headers:
        return None
    try:
        return resolve_link(response.url, response.headers["Location"])
    except Problem:
        return None


def _headers_for_another_origin(
    method: str, headers: Mapping[str, str], body: bytes | None, moved: str
) -> Mapping[str, str]:
    if body or method not in _SAFE_METHODS:
        raise Blocked(
            f"The server redirects to {origin(moved)}, and what is meant for one site is never "
            "sent on to another. If the service has moved, enter its new address.",
            Refusal.REDIRECT,
        )
    return {name: value for name, value in headers.items() if name.lower() in _HARMLESS_HEADERS}


def _too_many_redirects(response: Response) -> Blocked:
    return Blocked(
        f"{response.host} redirects more than {_MAX_REDIRECTS} times. Check the address.",
        Refusal.REDIRECT,
    )


def retry_after(headers: Mapping[str, str]) -> int | None:
    """Return the seconds that Retry-After asks for, up to a day (RFC 9110, 10.2.3).

    A date is measured from the response's own Date, so the two clocks need not agree.
    """
    asked = headers.get("Retry-After", "")
    if re.fullmatch("[0-9]{1,18}", asked):
        return min(int(asked), DAY)
    try:
        wait = parsedate_to_datetime(asked) - parsedate_to_datetime(headers.get("Date", ""))
    except (ValueError, TypeError, OverflowError):
        return None
    return min(max(int(wait.total_seconds()), 0), DAY)
