"""Several processes on one port. Each is a whole node, and one that dies is replaced."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import uvloop

from trunkline.app import server
from trunkline.settings import Environment

log = logging.getLogger(__name__)

RESTART_PAUSE = 1.0


def supervise(environment: Environment, listener: socket.socket, count: int) -> None:
    context = multiprocessing.get_context("spawn")
    stop, stopped = socket.socketpair()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.send(b"."))

    def start() -> BaseProcess:
        worker = context.Process(target=_work, args=(environment, listener))
        worker.start()
        return worker

    with stop, stopped, tempfile.TemporaryDirectory(prefix="trunkline-metrics-") as shared:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        workers = [start() for _ in range(count)]
        while stop not in wait([stop, *(worker.sentinel for worker in workers)]):
            if wait([stop], RESTART_PAUSE):
                break
            log.warning("A worker has ended, and another takes its place.")
            workers = [worker if worker.is_alive() else start() for worker in workers]
        listener.close()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _work(environment: Environment, listener: socket.socket) -> None:
    parent = multiprocessing.parent_process()
    server.prepare_process(environment)
    uvloop.run(server.serve(environment, listener, stop_with=parent.sentinel if parent else None))
