"""Runs one of the demo's servers on loopback, in the current event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Protocol, TypeVar

import uvicorn
from starlette.applications import Starlette


class HasApp(Protocol):
    def app(self) -> Starlette: ...


S = TypeVar("S", bound=HasApp)


class GuestServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave Ctrl-C to the program that owns the loop."""
        yield


@asynccontextmanager
async def serving(make_service: Callable[[str], S], port: int = 0) -> AsyncIterator[S]:
    # Listening first settles the address, which the service needs for its OAuth metadata.
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        service = make_service(f"http://127.0.0.1:{listener.getsockname()[1]}")
        config = uvicorn.Config(
            service.app(), log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=1
        )
        server = GuestServer(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield service
        finally:
            server.should_exit = True
            await running
