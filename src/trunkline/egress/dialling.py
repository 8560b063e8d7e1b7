"""Opening a connection to one origin: names, the guard, the proxy and TLS."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from aiohttp.helpers import is_ip_address
from yarl import URL

from trunkline.egress.errors import EgressError, TimedOut, TlsFailed, Unreachable
from trunkline.egress.guard import Guard, Reach
from trunkline.egress.http1 import proxy_login

# From a host name to its IP addresses; raises OSError when there are none.
Resolver = Callable[[str], Awaitable[Sequence[str]]]

CONNECT_SECONDS = 10
_NO_TIMEOUT = aiohttp.ClientTimeout()
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)  # OpenSSL's codes for a chain that ends in no trusted CA.


async def system_resolver(host: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(info[4][0]) for info in found]


class _GuardedResolver(AbstractResolver):
    """Refuses a name if any of its addresses is refused, and says why."""

    def __init__(self, resolver: Resolver, guard: Guard) -> None:
        self._resolver = resolver
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        try:
            addresses = [host] if is_ip_address(host) else await self._resolver(host)
        except OSError:
            addresses = []
        if not addresses:
            raise Unreachable(f"The name {host} could not be found. Check its spelling.")
        for address in addresses:
            self._guard.check_address(address)
        return [
            ResolveResult(hostname=host, host=address, port=port, family=family, proto=0, flags=0)
            for address in addresses
        ]

    async def close(self) -> None:
        pass


class Dialler:
    def __init__(
        self,
        url: URL,
        guard: Guard,
        resolver: Resolver,
        proxy: URL | None,
        tls_context: Callable[[], ssl.SSLContext],
    ) -> None:
        self.host = guard.host
        self._url = url.origin()
        self._proxy = proxy
        self._tls_context = tls_context
        self._target = _GuardedResolver(resolver, guard)
        self._first_hop = Guard(proxy, Reach.ANY) if proxy else guard
        self._connector = aiohttp.TCPConnector(
            limit=0,
            resolver=_GuardedResolver(resolver, self._first_hop),
            socket_factory=self._guarded_socket,
        )

    def _guarded_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        """Every socket is made here, also for literal addresses, which skip the resolver."""
        family, kind, protocol, _, address = info
        self._first_hop.check_address(address[0])
        return socket.socket(family, kind, protocol)

    async def dial(self) -> Connection:
        secure = "https" in (self._url.scheme, self._proxy and self._proxy.scheme)
        request = aiohttp.ClientRequest(
            "GET",
            self._url,
            loop=asyncio.get_running_loop(),
            proxy=self._proxy and self._proxy.origin(),
            proxy_headers=proxy_login(self._proxy) if self._proxy else None,
            ssl=self._tls_context() if secure else True,
        )
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if self._proxy:
                    await self._target.resolve(self._url.raw_host or "")
                return await self._connector.connect(request, [], _NO_TIMEOUT)
        except (aiohttp.ClientError, OSError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> EgressError:
        host = self.host
        if isinstance(error, aiohttp.ClientSSLError):
            at_target = (error.host, error.port) == (self._url.raw_host, self._url.port)
            return _tls_failure(error, host if at_target else self._first_hop.host)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            advice = "its user name and password" if error.status == 407 else "its rules"
            return Unreachable(
                f"The proxy refused to connect to {host} (HTTP {error.status}). Check {advice}."
            )
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return Unreachable(
                f"The proxy at {self._first_hop.host} could not be reached. Check the setting."
            )
        if self._proxy:
            host += f", through the proxy at {self._first_hop.host},"
        if isinstance(error, TimeoutError):
            return TimedOut(host, CONNECT_SECONDS, sent=False)
        return Unreachable(
            f"{host} could not be reached. Check the address, and that the server is running."
        )

    async def close(self) -> None:
        await self._connector.close()


def _tls_failure(error: aiohttp.ClientSSLError, host: str) -> TlsFailed:
    cause = getattr(error, "certificate_error", None)
    if not isinstance(cause, ssl.SSLCertVerificationError):
        return TlsFailed(f"{host} did not agree on TLS. Check that it serves https there.")
    advice = (
        "If a private CA signed it, an admin can add that CA under Admin › System › Network."
        if cause.verify_code in _UNKNOWN_ISSUER
        else "Check the address, or ask whoever runs the server for a valid certificate."
    )
    why = cause.verify_message.rstrip(".")
    return TlsFailed(f"The certificate of {host} is not trusted: {why}. {advice}")
