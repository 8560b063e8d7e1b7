"""Decide which addresses a request may reach, given the network settings and who named them.

Nothing here does I/O: `dialling` asks before it opens a socket.
"""

import re
import ssl
from contextlib import suppress
from enum import Enum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import msgspec
from yarl import URL

from trunkline.egress.errors import Blocked, Refusal
from trunkline.egress.urls import host_and_port, is_ip_address, parse_internal_host, parse_url
from trunkline.errors import Problem

# How a browser or a client names its own machine.
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


# The first match wins. `is_global` is no substitute: it passes multicast and embedded IPv4.
_RANGES = [
    (ip_network(network), reason)
    for reason, networks in {
        Refusal.METADATA: (
            "169.254.169.0/24",  # Most clouds.
            "169.254.170.0/24",  # Credentials of AWS containers.
            "169.254.0.23/32",  # Tencent.
            "169.254.42.42/32",  # Scaleway.
            "100.100.100.200/32",  # Alibaba.
            "168.63.129.16/32",  # Azure's host agent.
            "192.0.0.192/32",  # Oracle.
            "fd00:ec2::/32",
            "fd00:42::42/128",
            "fd20:ce::254/128",
            "fd00:c1::a9fe:a9fe/128",
            "fd00:a9fe:a9fe::1/128",
            "fe80::a9fe:a9fe/128",
        ),
        Refusal.LOOPBACK: ("127.0.0.0/8", "0.0.0.0/8", "::/127"),
        Refusal.PRIVATE: (
            *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
            *("fc00::/7", "fec0::/10"),
        ),
        Refusal.LINK_LOCAL: ("169.254.0.0/16", "fe80::/10"),
        Refusal.RESERVED: (
            *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15"),
            *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
            *("2001::/23", "2001:db8::/32", "3fff::/20"),
        ),
    }.items()
    for network in networks
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_ENDING_IN_IPV4 = [ip_network(n) for n in ("::/96", "::ffff:0:0:0/96", "64:ff9b:1::/48")]


def classify(text: str) -> Refusal | None:
    """Return the reason that an IP address is not public, or None if it is public."""
    address = ip_address(text.partition("%")[0])
    reason = next((reason for network, reason in _RANGES if address in network), None)
    if isinstance(address, IPv4Address) or (reason and not address.teredo):
        return reason
    if address.ipv4_mapped or address in _NAT64:
        return classify(_last_four_bytes(address))
    if address.sixtofour or address.teredo:
        inner = address.teredo[1] if address.teredo else address.sixtofour
        return classify(str(inner)) or Refusal.RESERVED
    if any(address in network for network in _ENDING_IN_IPV4):
        return classify(_last_four_bytes(address)) or Refusal.RESERVED
    return None if address in _GLOBAL_UNICAST else Refusal.RESERVED


def _last_four_bytes(address: IPv6Address) -> str:
    return str(IPv4Address(address.packed[-4:]))


class Reach(Enum):
    """Which addresses a request may go to. It depends on who entered the URL."""

    PUBLIC = "public"  # https on a public address: what a member entered.
    LISTED = "listed"  # Also the internal hosts: what an admin entered.
    ANY = "any"  # All but metadata addresses: the model and the sign-in provider.

    __hash__ = object.__hash__  # `Enum`'s is in Python, and every call looks its pool up by this


class Network(msgspec.Struct, frozen=True):
    internal_hosts: tuple[str, ...] = ()
    proxy: str | None = None
    ca_certificates: str | None = None
    proxy_bypass: tuple[str, ...] = ()  # each as `parse_bypass` returns it

    def __repr__(self) -> str:
        return f"Network(internal_hosts={self.internal_hosts}, ...)"  # The proxy has a password.

    def check(self) -> None:
        self.listed()
        self.proxy_url()
        self._add_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def listed(self) -> frozenset[str]:
        try:
            return frozenset(map(parse_internal_host, self.internal_hosts))
        except Problem as problem:
            raise Problem(problem.message, field="internal_hosts") from None

    def proxy_url(self) -> URL | None:
        if not self.proxy or self.proxy.isspace():
            return None
        try:
            return parse_url(self.proxy.strip(), allow_login=True)
        except Problem:
            raise Problem(
                "Write the proxy as http://host:port or http://user:password@host:port, "
                "with any / \\ # ? or space in the name or password percent-encoded.",
                field="proxy",
            ) from None

    def proxy_for(self, url: URL) -> URL | None:
        """Return the proxy for requests to `url`, or None if they go direct."""
        bypassed = any(_bypasses(entry, url) for entry in self.proxy_bypass)
        return None if bypassed else self.proxy_url()

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        # The same on every Python: a company's issuing CA will do without its root, and so will
        # one that lacks the extensions on which 3.13 began to insist.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["http/1.1"])
        self._add_certificates(context)
        return context

    def _add_certificates(self, context: ssl.SSLContext) -> None:
        if not self.ca_certificates or self.ca_certificates.isspace():
            return
        # Pasted bundles come indented, and with comments in any script; PEM itself is ASCII.
        lines = self.ca_certificates.encode("ascii", "ignore").decode().splitlines()
        try:
            context.load_verify_locations(cadata="\n".join(map(str.strip, lines)))
        except (ssl.SSLError, ValueError):
            raise Problem(
                "The CA certificates could not be read. Paste them in PEM form, each from "
                "-----BEGIN CERTIFICATE----- to -----END CERTIFICATE-----.",
                field="ca_certificates",
            ) from None


def parse_bypass(text: str) -> str:
    """Normalize an entry of the proxy's bypass list: a domain, a `host:port` or an IP range."""
    text = text.strip()
    with suppress(ValueError):
        return str(ip_network(text.strip("[]"), strict=False))
    name = text.removeprefix("*").removeprefix(".")
    with suppress(Problem):
        if ":" in name:
            return parse_internal_host(name)
        if re.fullmatch(r"[\w.-]+", name):
            return host_and_port(parse_url(f"http://{name}")).removesuffix(":80")
    raise Problem(
        f"{text[:100]!r} is not a domain, a host:port or an IP range, such as corp.example, "
        "tools.corp.example:8443 or 10.0.0.0/8."
    )


def _bypasses(entry: str, url: URL) -> bool:
    host = (url.raw_host or "").removesuffix(".")
    if "/" in entry:
        return is_ip_address(host) and ip_address(host) in ip_network(entry)
    return entry in (host, host_and_port(url)) or host.endswith(f".{entry}")


class Guard:
    """Checks the scheme and the IP addresses of one host against a reach."""

    def __init__(self, url: URL, reach: Reach, listed: frozenset[str] = frozenset()) -> None:
        self.host = host_and_port(url)
        self._secure = url.scheme == "https"
        self._excepted = reach is Reach.ANY or (reach is Reach.LISTED and self.host in listed)
        self._remedy = (
            f"If it is your own server, an admin can add {self.host} to internal_hosts "
            "(Admin › System › Network)."
            if reach is Reach.LISTED
            else "Only public https addresses can be used here."
        )

    def check_scheme(self) -> None:
        if not (self._secure or self._excepted):
            raise Blocked(
                f"The address of {self.host} must start with https://. {self._remedy}",
                Refusal.NOT_HTTPS,
            )

    def check_address(self, address: str) -> None:
        reason = classify(address)
        if reason is Refusal.METADATA:
            raise Blocked(f"{self.host} is a cloud metadata address, never allowed.", reason)
        if reason and not self._excepted:
            kind = reason.replace("_", "-")
            raise Blocked(f"{self.host} is a {kind} address. {self._remedy}", reason)
