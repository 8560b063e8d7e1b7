"""The only place that opens outbound connections, each judged by the address actually dialled."""

from trunkline.egress.addresses import classify
from trunkline.egress.client import Egress, Fetched
from trunkline.egress.dialling import Resolver
from trunkline.egress.errors import (
    Blocked,
    Disconnected,
    EgressError,
    Refusal,
    TimedOut,
    TlsFailed,
    TooLarge,
    Unreachable,
)
from trunkline.egress.network import Network, Reach
from trunkline.egress.response import MAX_ANSWER_BYTES, Response
from trunkline.egress.retry_after import retry_after
from trunkline.egress.urls import clean_url, origin, parse_internal_host, resolve_link

__all__ = [
    "MAX_ANSWER_BYTES",
    "Blocked",
    "Disconnected",
    "Egress",
    "EgressError",
    "Fetched",
    "Network",
    "Reach",
    "Refusal",
    "Resolver",
    "Response",
    "TimedOut",
    "TlsFailed",
    "TooLarge",
    "Unreachable",
    "classify",
    "clean_url",
    "origin",
    "parse_internal_host",
    "resolve_link",
    "retry_after",
]
