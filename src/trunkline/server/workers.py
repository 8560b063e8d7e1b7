"""Several processes on one port. Each is a whole node, and one that dies is replaced."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import uvloop

from trunkline.errors import Problem
from trunkline.server import server
from trunkline.settings import Environment

log = logging.getLogger(__name__)

RESTART_PAUSE = 1.0


def supervise(
    environment: Environment,
    listener: socket.socket,
    count: int,
    on_ready: Callable[[server.Ready], object],
) -> None:
    context = multiprocessing.get_context("spawn")
    stop, stopped = socket.socketpair()
    reports, report = context.Pipe(duplex=False)  # each worker sends Ready, or why it is not
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.send(b"."))

    def start() -> BaseProcess:
        worker = context.Process(target=_work, args=(environment, listener, report))
        worker.start()
        return worker

    with stop, stopped, tempfile.TemporaryDirectory(prefix="trunkline-metrics-") as shared:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        workers, has_served = [start()], False  # alone at first, as it may make the database
        try:
            while stop not in wait([stop, reports, *(worker.sentinel for worker in workers)]):
                if not reports.poll():
                    if not wait([stop], RESTART_PAUSE):
                        log.warning("A worker has ended, and another takes its place.")
                        workers = [worker if worker.is_alive() else start() for worker in workers]
                elif isinstance(word := reports.recv(), str):
                    if not has_served:
                        raise Problem(word)
                    log.error("A worker could not start: %s", word)
                elif not has_served:
                    has_served = True
                    workers += [start() for _ in range(count - 1)]
                    on_ready(word)
        finally:
            listener.close()
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


def _work(environment: Environment, listener: socket.socket, report: Connection) -> None:
    parent = multiprocessing.parent_process()
    server.prepare_process(environment)
    orphaned = parent.sentinel if parent else None
    try:
        uvloop.run(server.serve(environment, listener, report.send, orphaned))
    except Problem as problem:
        report.send(problem.message)
