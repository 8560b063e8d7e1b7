"""A light HTTP load generator: each connection repeats one checked operation for a set time."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import cast

import httptools

from bench.processes import BenchError, Child

GRACE_SECONDS = 60


@dataclass
class Response:
    status: int = 0
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytes = b""


def request_head(verb: str, path: str, port: int, headers: Mapping[str, str]) -> bytes:
    """Everything that precedes Content-Length, built once and sent many times."""
    lines = [f"{verb} {path} HTTP/1.1", f"host: 127.0.0.1:{port}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join(lines).encode()


class Connection(asyncio.Protocol):
    """Kept open, with one request at a time. httptools calls the `on_` methods."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.waited = 0.0  # For replies only: checking them is no part of the latency.
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Response] | None = None

    def send(self, head: bytes, body: bytes = b"") -> Awaitable[Response]:
        if self._transport.is_closing():
            raise BenchError("The connection was closed between two requests.")
        self._reply = asyncio.get_running_loop().create_future()
        self._response, self._parts = Response(), list[bytes]()
        self._sent = time.perf_counter()
        self._transport.write(b"%b\r\ncontent-length: %d\r\n\r\n%b" % (head, len(body), body))
        return self._reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(BenchError("The connection was closed before the reply."))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._response.headers[name.lower()] = value

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        self.waited += time.perf_counter() - self._sent
        self._response.status = self._parser.get_status_code()
        self._response.body = b"".join(self._parts)
        if self._reply and not self._reply.done():
            self._reply.set_result(self._response)


# An operation raises BenchError on a wrong reply. A workload readies one for a new connection.
Operation = Callable[[], Awaitable[None]]
Workload = Callable[[Connection], Awaitable[Operation]]


@dataclass
class Sample:
    calls: int
    per_second: float
    median_ms: float
    cpu_us: float


async def measure(target: Child, workload: Workload, connections: int, seconds: float) -> Sample:
    """Every operation that starts is finished and counted, so the count can be audited."""
    loop = asyncio.get_running_loop()
    latencies: list[float] = []

    async def repeat(connection: Connection, operation: Operation, until: float) -> None:
        while True:
            connection.waited = 0
            await operation()
            latencies.append(connection.waited)
            if time.perf_counter() >= until:
                return

    try:
        with ExitStack() as transports:
            async with asyncio.timeout(seconds + GRACE_SECONDS):
                ready = []
                for _ in range(connections):
                    transport, connection = await loop.create_connection(
                        lambda: Connection(target.port), "127.0.0.1", target.port
                    )
                    transports.callback(transport.close)
                    ready.append((connection, await workload(connection)))
                cpu_before, started = target.cpu_seconds(), time.perf_counter()
                await asyncio.gather(*(repeat(*each, started + seconds) for each in ready))
                elapsed, cpu = time.perf_counter() - started, target.cpu_seconds() - cpu_before
    except TimeoutError:
        raise BenchError(f"A reply was still missing after {GRACE_SECONDS} s.") from None
    calls = len(latencies)
    return Sample(calls, calls / elapsed, statistics.median(latencies) * 1e3, cpu / calls * 1e6)
