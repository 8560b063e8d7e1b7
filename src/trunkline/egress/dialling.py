"""Open a connection to one origin: resolve its name, judge the addresses, then connect.

Only judged IP addresses reach the socket, so a name that changes its answer gains nothing.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from weakref import WeakSet

from aiohappyeyeballs import AddrInfoType, start_connection
from yarl import URL

from trunkline.egress.errors import Disconnected, EgressError, TimedOut, TlsFailed, Unreachable
from trunkline.egress.guard import Guard, Reach
from trunkline.egress.http1 import Connection, encode_connect
from trunkline.egress.urls import host_and_port, is_ip_address

# Returns the IP addresses of a host name, and raises OSError when there are none.
Resolver = Callable[[str], Awaitable[Sequence[str]]]

CONNECT_SECONDS = 10
_DNS_CACHE_SECONDS = 10
_LONGEST_PROXY_ANSWER = 8192
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)  # OpenSSL's codes for a chain that ends in no trusted CA.


async def system_resolver(host: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(info[4][0]) for info in found]


class Dialler:
    def __init__(
        self,
        url: URL,
        guard: Guard,
        resolver: Resolver,
        proxy: URL | None,
        tls_context: Callable[[], ssl.SSLContext],
    ) -> None:
        self._url, self._guard, self._proxy = url.origin(), guard, proxy
        self._resolver, self._tls_context = resolver, tls_context
        self._lookups: dict[str, tuple[asyncio.Task[Sequence[str]], float]] = {}
        self._opened: WeakSet[Connection] = WeakSet()

    async def dial(self) -> Connection:
        url, proxy = self._url, self._proxy
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                addresses = await self._resolve(url, self._guard)  # Judged behind a proxy too.
                if not proxy:
                    return await self._connect(url, addresses)
                return await self._connect_through(proxy)
        except (OSError, Disconnected) as error:
            raise self._explain(error) from None

    async def open_socket(self) -> socket.socket:
        """Return a connected TCP socket, tunnelled through the proxy if there is one."""
        proxy = self._proxy
        if proxy and proxy.scheme == "https":
            raise Unreachable(f"{self._guard.host} can be reached only through an http:// proxy.")
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                addresses = await self._resolve(self._url, self._guard)
                if not proxy:
                    return await _start(self._url, addresses)
                sock = await _start(proxy, await self._resolve(proxy, Guard(proxy, Reach.ANY)))
                try:
                    self._check_tunnel(await _request_tunnel(sock, self._url, proxy))
                except BaseException:
                    sock.close()
                    raise
                return sock
        except OSError as error:
            raise self._explain(error) from None

    async def close(self) -> None:
        """Close every connection that this has opened, in use or not."""
        for connection in list(self._opened):
            connection.close()
        await asyncio.sleep(0)  # Sockets close on the loop's next turn.

    async def _resolve(self, url: URL, guard: Guard) -> Sequence[str]:
        """Return the addresses of a host, refusing it if the guard refuses any of them."""
        host = url.raw_host or ""
        addresses = [host] if is_ip_address(host) else await self._look_up(host)
        if not addresses:
            self._lookups.pop(host, None)
            raise Unreachable(f"The name {host} could not be found. Check its spelling.")
        for address in addresses:
            guard.check_address(address)
        return addresses

    def _look_up(self, host: str) -> Awaitable[Sequence[str]]:
        """Share one look-up among a burst of dials, since each takes a thread."""

        async def look_up() -> Sequence[str]:
            try:
                return await self._resolver(host)
            except OSError:
                return []

        task, expires = self._lookups.get(host, (None, 0))
        if task is None or (task.done() and monotonic() > expires):
            task = asyncio.create_task(look_up())
            self._lookups[host] = (task, monotonic() + _DNS_CACHE_SECONDS)
        return asyncio.shield(task)

    async def _connect(self, url: URL, addresses: Sequence[str]) -> Connection:
        tls = self._tls_context() if url.scheme == "https" else None
        with _explaining_tls(url):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(self._guard.host),
                sock=await _start(url, addresses),
                ssl=tls,
                server_hostname=_tls_name(url) if tls else None,
            )
        self._opened.add(connection)
        return connection

    async def _connect_through(self, proxy: URL) -> Connection:
        addresses = await self._resolve(proxy, Guard(proxy, Reach.ANY))
        try:
            connection = await self._connect(proxy, addresses)
        except OSError:
            raise Unreachable(
                f"The proxy at {host_and_port(proxy)} could not be reached. Check the setting."
            ) from None
        try:
            if self._url.scheme == "https":
                await self._tunnel(connection, proxy)
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_tunnel(self, status: int) -> None:
        if status != 200:
            advice = "its user name and password" if status == 407 else "its rules"
            raise Unreachable(
                f"The proxy refused to connect to {self._guard.host} (HTTP {status}). "
                f"Check {advice}."
            )

    async def _tunnel(self, connection: Connection, proxy: URL) -> None:
        self._check_tunnel((await connection.send(encode_connect(self._url, proxy))).status)
        if connection.transport.is_closing():
            raise ConnectionResetError
        with _explaining_tls(self._url):
            secured = await asyncio.get_running_loop().start_tls(
                connection.transport,
                connection,
                self._tls_context(),
                server_hostname=_tls_name(self._url),
            )
        if secured is None:
            raise ConnectionResetError
        connection.transport = secured

    def _explain(self, error: Exception) -> EgressError:
        host = self._guard.host
        if self._proxy:
            host += f", through the proxy at {host_and_port(self._proxy)},"
        if isinstance(error, TimeoutError):
            return TimedOut(host, CONNECT_SECONDS, sent=False)
        return Unreachable(
            f"{host} could not be reached. Check the address, and that the server is running."
        )


async def _start(url: URL, addresses: Sequence[str]) -> socket.socket:
    candidates = [_address_info(address, url.port or 0) for address in addresses]
    return await start_connection(candidates, happy_eyeballs_delay=0.25)


async def _request_tunnel(sock: socket.socket, url: URL, proxy: URL) -> int:
    """Send CONNECT on a bare socket, and return the proxy's status."""
    loop, head = asyncio.get_running_loop(), b""
    await loop.sock_sendall(sock, encode_connect(url, proxy))
    # Byte by byte, because what follows the headers is the server's, such as an SMTP greeting.
    while not head.endswith(b"\r\n\r\n"):
        byte = await loop.sock_recv(sock, 1)
        if not byte or len(head) > _LONGEST_PROXY_ANSWER:
            raise ConnectionResetError
        head += byte
    if status := re.match(rb"HTTP/1\.[01] (\d{3})", head):
        return int(status[1])
    raise ConnectionResetError


def _address_info(address: str, port: int) -> AddrInfoType:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return (family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port))


def _tls_name(url: URL) -> str:
    return (url.raw_host or "").removesuffix(".")


@contextmanager
def _explaining_tls(url: URL) -> Iterator[None]:
    host = host_and_port(url)
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        advice = (
            "If a private CA signed it, an admin can add that CA under Admin › System › Network."
            if error.verify_code in _UNKNOWN_ISSUER
            else "Check the address, or ask whoever runs the server for a valid certificate."
        )
        why = error.verify_message.rstrip(".")
        raise TlsFailed(f"The certificate of {host} is not trusted: {why}. {advice}") from None
    except ssl.SSLError:
        raise TlsFailed(f"{host} did not agree on TLS. Check that it serves https there.") from None
