"""An OpenTelemetry span for each call, made from its activity entry and so holding no more.

The provider is Trunkline's own and not the global one, so that no library adds spans of its own
with addresses or content in them.
"""

import os

from trunkline.broker.activity import Entry
from trunkline.errors import Problem

try:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import SpanKind, StatusCode
except ImportError:
    raise Problem(
        "Traces need Trunkline's `traces` extra. Install it, or unset the OTEL_EXPORTER_OTLP_* "
        "variables."
    ) from None


class Traces:
    def __init__(self) -> None:
        service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "trunkline")}
        self._provider = TracerProvider(resource=Resource.create(service))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("trunkline")

    def observe(self, entry: Entry, resolved: bool) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "trunkline.person": entry.person_id,
            "trunkline.surface": str(entry.surface),
            "trunkline.outcome": entry.outcome,
            "trunkline.reason": str(entry.reason or ""),
        }
        if resolved:
            attributes |= {
                "trunkline.connector": entry.connector_id,
                "gen_ai.tool.name": entry.tool,
            }
        name = f"execute_tool {entry.tool}" if resolved else "execute_tool"
        started = int(entry.at * 1e9)
        span = self._tracer.start_span(name, None, SpanKind.SERVER, attributes, start_time=started)
        if entry.outcome in ("failed", "unknown"):
            span.set_status(StatusCode.ERROR)
        span.end(started + int(entry.duration_ms * 1e6))

    def close(self) -> None:
        self._provider.shutdown()
