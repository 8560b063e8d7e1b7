"""Kept-alive connections to one origin under one reach.

aiohttp dials, parses and decompresses. Requests are written here, because its session layer costs
several times the rest of an exchange, and does not tell whether a connection had been used before.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic

from aiohttp import ClientError, EofStream, StreamReader
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError

from trunkline.egress.dialling import Dialler
from trunkline.egress.errors import Disconnected
from trunkline.egress.response import Response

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
