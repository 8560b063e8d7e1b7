"""Count calls for Prometheus, and serve `/metrics` to whoever holds the metrics token."""

import os
import secrets

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
    multiprocess,
)
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from trunkline.activity.log import Entry

BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
REACHED_A_SERVER = ("answer", "error", "failed", "unknown")


class Metrics:
    def __init__(self, token: str) -> None:
        self._authorization = f"Bearer {token}".encode()
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._calls = Counter(
            "trunkline_calls",
            "Calls, refused ones too.",
            ["connector", "surface", "outcome", "reason"],
            registry=self._registry,
        )
        self._seconds = Histogram(
            "trunkline_call_seconds",
            "How long the calls took that were sent to a server.",
            ["connector"],
            buckets=BUCKETS,
            registry=self._registry,
        )
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # report the totals of all worker processes
            self._registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def observe(self, entry: Entry, resolved: bool) -> None:
        # An unresolved name is the client's own text, and would make the labels unbounded.
        connector = entry.connector_id if resolved else ""
        self._calls.labels(connector, entry.surface, entry.outcome, entry.reason or "").inc()
        if entry.outcome in REACHED_A_SERVER:
            self._seconds.labels(connector).observe(entry.duration_ms / 1000)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if secrets.compare_digest(given, self._authorization):
            response = Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
        else:
            message = "Send TRUNKLINE_METRICS_TOKEN as a bearer token.\n"
            response = Response(message, 401, {"WWW-Authenticate": "Bearer"}, "text/plain")
        await response(scope, receive, send)
