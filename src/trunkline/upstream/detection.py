"""Starting a session: in the dialect that is remembered, or in whichever the server speaks."""

import asyncio
from contextlib import suppress

from trunkline.egress import Disconnected, Egress
from trunkline.protocol import MODERN, UNSUPPORTED_VERSION
from trunkline.upstream import errors
from trunkline.upstream.background import Background
from trunkline.upstream.http_sse import HttpSseSession
from trunkline.upstream.session import Session
from trunkline.upstream.streamable import StreamableSession
from trunkline.upstream.target import HTTP_SSE, ServerDescription, Target

_PROBE_SECONDS = 10
_NOT_THIS_DIALECT = (errors.Misunderstood, errors.ServerRefused, errors.Nonsense)
# Legacy servers meet a method that they do not know in all of these ways, silence included.
_NOT_MODERN = (errors.Rejected, errors.ServerFailed, errors.Interrupted, Disconnected, TimeoutError)

Started = tuple[Session, ServerDescription]


class Starter:
    def __init__(self, egress: Egress, background: Background) -> None:
        self._egress = egress
        self._background = background

    async def start(self, target: Target, dialect: str | None) -> Session:
        if dialect == MODERN:
            return self._modern(target)
        if dialect:
            kind = HttpSseSession if dialect == HTTP_SSE else StreamableSession
            with suppress(*_NOT_THIS_DIALECT):
                return (await self._handshake(kind, target))[0]
        return (await self.detect(target))[0]

    async def detect(self, target: Target) -> Started:
        if started := await self._probe(target):
            return started
        try:
            return await self._handshake(StreamableSession, target)
        except _NOT_THIS_DIALECT:
            with suppress(errors.Misunderstood, errors.ServerRefused, errors.ServerFailed):
                return await self._handshake(HttpSseSession, target)
            raise

    def _modern(self, target: Target) -> StreamableSession:
        session = StreamableSession(self._egress, self._background, target)
        session.speak_modern()
        return session

    async def _probe(self, target: Target, *, again: bool = True) -> Started | None:
        session = self._modern(target)
        try:
            async with asyncio.timeout(min(_PROBE_SECONDS, target.timeout / 2)):
                description = await session.discover(target)
        except (errors.Unauthorized, errors.NeedsScope, errors.RateLimited):
            raise
        except errors.ServerRefused as refused:
            # The specification has clients retry with a version that the refusal offers.
            offered = refused.code == UNSUPPORTED_VERSION and MODERN in str(refused.data)
            return await self._probe(target, again=False) if offered and again else None
        except (errors.Nonsense, *_NOT_MODERN):
            return None
        return (session, description) if description else None

    async def _handshake(
        self, kind: type[StreamableSession | HttpSseSession], target: Target
    ) -> Started:
        session = kind(self._egress, self._background, target)
        try:
            if isinstance(session, HttpSseSession):
                await session.connect(target)
            return session, await session.initialize(target)
        except BaseException:
            session.end()
            raise
