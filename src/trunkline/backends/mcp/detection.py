"""Starting a session: in the dialect that is remembered, or in whichever the server speaks."""

import asyncio
from contextlib import suppress

from trunkline.backends.mcp import errors
from trunkline.backends.mcp.background import Background
from trunkline.backends.mcp.http_sse import HttpSseSession
from trunkline.backends.mcp.session import Session
from trunkline.backends.mcp.streamable import StreamableSession
from trunkline.backends.mcp.target import HTTP_SSE, ServerDescription, Target, of_type
from trunkline.egress import Disconnected, Egress
from trunkline.protocol import MODERN, UNSUPPORTED_VERSION

_PROBE_SECONDS = 10
_NOT_THIS_DIALECT = (errors.Misunderstood, errors.ServerRefused, errors.Nonsense)
# Legacy servers meet a method that they do not know in all of these ways, silence included.
_NOT_MODERN = (errors.Rejected, errors.ServerFailed, errors.Interrupted, Disconnected, TimeoutError)
_NOT_HTTP_SSE = (errors.Misunderstood, errors.ServerRefused, errors.ServerFailed, TimeoutError)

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
        except _NOT_THIS_DIALECT as refusal:
            if _offers_modern(refusal):  # It was only waking up, or failed for a moment.
                session = self._modern(target)
                if description := await session.discover(target):
                    return session, description
            # One that has read the handshake and refused it may open a stream, and stay silent.
            likely = isinstance(refusal, errors.Misunderstood)
            with suppress(*_NOT_HTTP_SSE):
                async with asyncio.timeout(None if likely else _patience(target)):
                    return await self._handshake(HttpSseSession, target)
            raise

    def _modern(self, target: Target) -> StreamableSession:
        session = StreamableSession(self._egress, self._background, target)
        session.speak_modern()
        return session

    async def _probe(self, target: Target, *, again: bool = True) -> Started | None:
        session = self._modern(target)
        try:
            async with asyncio.timeout(_patience(target)):
                description = await session.discover(target)
        except (errors.Unauthorized, errors.NeedsScope, errors.RateLimited):
            raise
        except errors.ServerRefused as refusal:
            # The specification has clients retry with a version that the refusal offers.
            retry = again and _offers_modern(refusal)
            return await self._probe(target, again=False) if retry else None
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


def _patience(target: Target) -> float:
    """The seconds for a guess, which must leave time for what follows it."""
    return min(_PROBE_SECONDS, target.timeout / 2)


def _offers_modern(error: errors.UpstreamError) -> bool:
    return (
        isinstance(error, errors.ServerRefused)
        and error.code == UNSUPPORTED_VERSION
        and MODERN in of_type(list, of_type(dict, error.data).get("supported"))
    )
