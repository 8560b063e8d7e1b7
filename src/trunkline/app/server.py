"""Serves a node over HTTP until it is told to stop."""

import asyncio
import contextlib
import gc
import resource
import signal
import socket
from collections.abc import Callable, Iterator

import uvicorn

from trunkline import settings
from trunkline.app.node import Node, open_node
from trunkline.errors import Problem
from trunkline.people import signin
from trunkline.settings import Environment

SHUTDOWN_SECONDS = 20


class Server(uvicorn.Server):
    def __init__(self, node: Node) -> None:
        # No access log: some paths are secrets, and calls have the activity log.
        config = uvicorn.Config(
            node,
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            access_log=False,
            log_config=None,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._node = node

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._node.stopping.set()
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's own handler raises the signal again, before the node has closed


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, proto=socket.IPPROTO_TCP)  # or asyncio leaves Nagle's delay on
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        cause = getattr(error, "strerror", None) or error
        raise Problem(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with --host or --port."
        ) from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(
    environment: Environment, host: str, port: int, on_ready: Callable[[str, str | None], None]
) -> None:
    """`on_ready` gets the public URL and, while no admin can sign in, the link that makes one."""

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):  # each waiting call holds two sockets
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 20), most_files))
    with bind(host, port) as listener:
        async with open_node(environment) as node:
            core, server = node.core, Server(node)
            await core.db.write(settings.note_served_url, url_of(listener))
            public_url = (await core.settings()).public_url
            first_admin_link = await core.db.write(signin.first_admin_link, public_url)
            await core.worker.start()
            for stop in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(stop, server.handle_exit, stop, None)
            # What start-up made lives for good, so the collector need not look at it again.
            gc.collect()
            gc.freeze()
            gc.set_threshold(20_000)
            listener.listen(2048)
            on_ready(public_url, first_admin_link)
            await server.serve([listener])
