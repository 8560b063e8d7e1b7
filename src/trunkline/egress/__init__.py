"""All outbound connections. The address guard judges every IP address before it is dialled."""

from trunkline.egress.client import Egress, Fetched, retry_after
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
from trunkline.egress.guard import Network, Reach, classify, parse_bypass
from trunkline.egress.http1 import MAX_ANSWER_BYTES, Response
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
    "parse_bypass",
    "parse_internal_host",
    "resolve_link",
    "retry_after",
]
