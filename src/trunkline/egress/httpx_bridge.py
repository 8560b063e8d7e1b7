"""An httpx2 client whose every request goes through the guard."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from trunkline.egress.client import Egress
from trunkline.egress.errors import EgressError
from trunkline.egress.network import Reach
from trunkline.egress.response import Response

# The body arrives decompressed, and a cookie would pass from one person's request to the next.
_WITHHELD = (b"content-encoding", b"content-length", b"transfer-encoding", b"set-cookie")


class GuardedClient(httpx2.AsyncClient):
    def __init__(self, egress: Egress, reach: Reach) -> None:
        super().__init__(transport=_Transport(egress, reach), trust_env=False, timeout=30)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # httpx2 would take a body, or a key in a header of another name, to another origin.
        options["follow_redirects"] = False
        return await super().send(request, **options)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, egress: Egress, reach: Reach) -> None:
        self._egress = egress
        self._reach = reach

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        method, body = request.method, await request.aread()
        patience = request.extensions.get("timeout", {}).get("read")
        with _as_httpx_errors(request):
            async with asyncio.timeout(patience):
                response = await self._egress.send(
                    method, str(request.url), self._reach, request.headers, body, method == "GET"
                )
        headers = [
            (name.encode(errors="surrogateescape"), value.encode(errors="surrogateescape"))
            for name, value in response.headers.items()
        ]
        return httpx2.Response(
            response.status,
            headers=[header for header in headers if header[0].lower() not in _WITHHELD],
            stream=_Body(request, response, patience),
        )


class _Body(httpx2.AsyncByteStream):
    def __init__(self, request: httpx2.Request, response: Response, patience: float | None) -> None:
        self._request = request
        self._response = response
        self._patience = patience

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._response, _as_httpx_errors(self._request):
            while True:
                async with asyncio.timeout(self._patience):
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
