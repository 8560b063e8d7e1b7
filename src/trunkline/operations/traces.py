"""Export an OpenTelemetry span for each call, holding no more than its activity entry.

The tracer provider is Trunkline's own and not the global one, so that no library can add spans
with URLs or content in them.
"""

import os
from collections.abc import Callable
from typing import Any

from yarl import URL

from trunkline.activity.log import Entry
from trunkline.egress import Network
from trunkline.errors import Problem

try:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import SpanKind, StatusCode
    from requests import PreparedRequest, Response, Session
    from requests.adapters import HTTPAdapter
except ImportError:
    raise Problem(
        "Traces need Trunkline's `traces` extra. Install it, or unset the OTEL_EXPORTER_OTLP_* "
        "variables."
    ) from None


class _NetworkAdapter(HTTPAdapter):
    """Sends through one network's proxy, whatever the environment says, and trusts its CA."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        # The proxy gets its own TLS context, so that it is not sent the client certificate that is
        # loaded for the collector.
        self._trusted, self._trusted_proxy = network.tls_context(), network.tls_context()

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, proxy_ssl_context=self._trusted_proxy, **options)

    def build_connection_pool_key_attributes(
        self, request: PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": self._trusted} if host["scheme"] == "https" else pool


class _NetworkSession(Session):
    """The exporter's session. It follows the network settings, which can change while it runs."""

    def __init__(self, network: Callable[[], Network]) -> None:
        super().__init__()
        self._network = network
        self._adapter: _NetworkAdapter | None = None

    def send(self, request: PreparedRequest, **options: Any) -> Response:
        network = self._network()
        if self._adapter is None or self._adapter.network != network:
            self.close()
            self._adapter = _NetworkAdapter(network)
            for scheme in ("http://", "https://"):
                self.mount(scheme, self._adapter)
        proxy = network.proxy_for(URL(request.url or ""))
        options["proxies"] = {"all": str(proxy)} if proxy else {}
        return super().send(request, **options)


class Traces:
    def __init__(self, network: Callable[[], Network]) -> None:
        service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "trunkline")}
        self._provider = TracerProvider(resource=Resource.create(service))
        exporter = OTLPSpanExporter(session=_NetworkSession(network))
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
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
