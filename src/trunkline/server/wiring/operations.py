"""What a load balancer and a monitoring system ask."""

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from trunkline.errors import Unavailable
from trunkline.server.node import Node


def wire(node: Node) -> None:
    async def health(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await node.core.cache.refresh()
            response = JSONResponse({"status": "ready"})
        except Unavailable:
            response = JSONResponse({"status": "the database is away"}, 503)
        await response(scope, receive, send)

    node.doors["healthz"] = health
    # Each of these is imported only where it is asked for, since it costs memory and time.
    environment, observers = node.core.environment, node.core.pipeline.observers
    if environment.metrics_token:
        from trunkline.operations.metrics import Metrics

        metrics = node.doors["metrics"] = Metrics(environment.metrics_token)
        observers.append(metrics.observe)
    if environment.exports_traces:
        from trunkline.operations.traces import Traces

        traces = Traces(lambda: node.core.egress.network)
        observers.append(traces.observe)
        node.closing.callback(traces.close)
