"""Run a node on a port, in one process or in several that share it."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import uvloop

from trunkline import settings
from trunkline.errors import Problem
from trunkline.identity import invitations
from trunkline.operations import logs, nodes
from trunkline.server.http_server import Server
from trunkline.server.node import open_node
from trunkline.settings import Environment
from trunkline.store import Tx

log = logging.getLogger(__name__)

MOST_DIGITS = 640
RESTART_PAUSE = 1.0
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


class Ready(NamedTuple):
    public_url: str
    first_admin_link: str | None  # set only while no admin can sign in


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


def prepare_process(environment: Environment) -> None:
    """Configure logging and the allocator, and raise the limit on open files."""
    logs.configure(environment.log_format)
    _keep_freed_memory()
    # The event loop waits this long for a busy thread after each system call. The default is 5 ms.
    sys.setswitchinterval(0.001)
    # Converting an integer takes quadratic time, so a message full of long ones would take seconds.
    sys.set_int_max_str_digits(MOST_DIGITS)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):  # each waiting call holds two sockets
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 20), most_files))


def _keep_freed_memory() -> None:
    """Stop glibc from returning memory to the kernel after each long answer, only to ask again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_TRIM_THRESHOLD, 16 << 20)
        mallopt(M_MMAP_THRESHOLD, 1 << 20)


def register_url(tx: Tx, url: str) -> Ready:
    """Record the URL that this node serves, and return what to tell the operator."""
    nodes.check_public_url(tx)
    settings.note_served_url(tx, url)
    if nodes.rival_urls(tx, url):
        log.warning("Other nodes are serving. Set public_url, or links will point at one node.")
    public_url = settings.read(tx).public_url
    return Ready(public_url, invitations.first_admin_link(tx, public_url))


async def serve(
    environment: Environment,
    listener: socket.socket,
    on_ready: Callable[[Ready], object],
    parent_sentinel: int | None = None,
) -> None:
    """Serve until a signal arrives or, in a worker process, until its parent has ended."""
    loop, url = asyncio.get_running_loop(), url_of(listener)
    async with open_node(environment) as node, contextlib.AsyncExitStack() as leaving:
        ready = await node.core.db.write(register_url, url)
        await leaving.enter_async_context(nodes.announced(node.core, url))
        server = Server(node)

        def orphaned(descriptor: int) -> None:
            loop.remove_reader(descriptor)
            server.should_exit = True

        for stop in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(stop, server.handle_exit, stop, None)
        if parent_sentinel is not None:
            loop.add_reader(parent_sentinel, orphaned, parent_sentinel)
        await node.core.worker.start()
        # Objects made at start-up are never freed, so the garbage collector can skip them.
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000)
        listener.listen()
        on_ready(ready)
        await server.serve([listener])


def supervise(
    environment: Environment,
    listener: socket.socket,
    count: int,
    on_ready: Callable[[Ready], object],
) -> None:
    """Run `count` worker processes, each a whole node, and replace any that dies."""
    context = multiprocessing.get_context("spawn")
    stop, stopped = socket.socketpair()
    reports, report = context.Pipe(duplex=False)  # each worker sends Ready, or why it is not
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.send(b"."))

    def start() -> BaseProcess:
        worker = context.Process(target=_run_worker, args=(environment, listener, report))
        worker.start()
        return worker

    with stop, stopped, tempfile.TemporaryDirectory(prefix="trunkline-metrics-") as shared:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        workers, has_served = [start()], False  # one first: it may create the database
        try:
            while stop not in wait([stop, reports, *(worker.sentinel for worker in workers)]):
                if not reports.poll():
                    if not wait([stop], RESTART_PAUSE):
                        log.warning("A worker has ended, and another takes its place.")
                        workers = [worker if worker.is_alive() else start() for worker in workers]
                elif isinstance(message := reports.recv(), str):
                    if not has_served:
                        raise Problem(message)
                    log.error("A worker could not start: %s", message)
                elif not has_served:
                    has_served = True
                    workers += [start() for _ in range(count - 1)]
                    on_ready(message)
        finally:
            listener.close()
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


def _run_worker(environment: Environment, listener: socket.socket, report: Connection) -> None:
    parent = multiprocessing.parent_process()
    prepare_process(environment)
    orphaned = parent.sentinel if parent else None
    try:
        uvloop.run(serve(environment, listener, report.send, orphaned))
    except Problem as problem:
        report.send(problem.message)
