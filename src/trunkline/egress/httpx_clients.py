"""httpx2 clients that obey the address guard and the network settings, for libraries."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from trunkline.egress.errors import EgressError
from trunkline.egress.guard import Guard, Network, Reach
from trunkline.egress.http1 import Response
from trunkline.egress.urls import origin, parse_url

Send = Callable[..., Awaitable[Response]]  # `Egress.send`

# The body arrives decompressed, and a cookie would pass from one person's request to the next.
_WITHHELD = (b"content-encoding", b"content-length", b"transfer-encoding", b"set-cookie")


class GuardedClient(httpx2.AsyncClient):
    def __init__(self, send: Send, reach: Reach) -> None:
        super().__init__(transport=_Transport(send, reach), trust_env=False, timeout=30)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # httpx2 would take a body, or a key in a header of another name, to another origin.
        options["follow_redirects"] = False
        return await super().send(request, **options)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, send: Send, reach: Reach) -> None:
        self._send = send
        self._reach = reach

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        method, body = request.method, await request.aread()
        read_timeout = request.extensions.get("timeout", {}).get("read")
        with _as_httpx_errors(request):
            async with asyncio.timeout(read_timeout):
                response = await self._send(
                    method, str(request.url), self._reach, request.headers, body, method == "GET"
                )
        headers = [
            (name.encode(errors="surrogateescape"), value.encode(errors="surrogateescape"))
            for name, value in response.headers.items()
        ]
        return httpx2.Response(
            response.status,
            headers=[header for header in headers if header[0].lower() not in _WITHHELD],
            stream=_Body(request, response, read_timeout),
        )


class _Body(httpx2.AsyncByteStream):
    def __init__(
        self, request: httpx2.Request, response: Response, read_timeout: float | None
    ) -> None:
        self._request = request
        self._response = response
        self._read_timeout = read_timeout

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._response, _as_httpx_errors(self._request):
            while True:
                async with asyncio.timeout(self._read_timeout):
                    chunk = await self._response.read_chunk()
                if not chunk:
                    return
                yield chunk

    async def aclose(self) -> None:
        self._response.close()


@contextmanager
def _as_httpx_errors(request: httpx2.Request) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        message = f"{request.url.host} did not answer in time. Try again later."
        raise httpx2.ReadTimeout(message, request=request) from None
    except EgressError as error:
        kind = httpx2.ReadError if error.sent else httpx2.ConnectError
        raise kind(error.message, request=request) from error


def blocking_client(network: Network, site: str) -> httpx2.Client:
    """Return a blocking client, for a library that downloads from `site` in a thread.

    It dials by itself, so each request and redirect is judged first, as behind a proxy. `site` is
    the operator's choice and need not be in `internal_hosts`; a host that it redirects to must be.
    Whether `site` bypasses the proxy also decides for those hosts.
    """
    listed, trusted = network.listed(), network.tls_context()
    proxy = network.proxy_for(parse_url(site))

    def judge(request: httpx2.Request) -> None:
        url = parse_url(str(request.url))
        guard = Guard(url, Reach.ANY if origin(str(url)) == origin(site) else Reach.LISTED, listed)
        guard.check_scheme()
        for *_, address in socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM):
            guard.check_address(str(address[0]))

    through = None
    if proxy:
        through = httpx2.Proxy(str(proxy), ssl_context=trusted if proxy.scheme == "https" else None)
    return httpx2.Client(
        proxy=through,
        verify=trusted,
        follow_redirects=True,
        event_hooks={"request": [judge]},
        trust_env=False,
    )
