"""Tells an admin, before anyone signs in, that a provider will refuse this install's address."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from trunkline.connectors.catalog.entry import Entry

_PRIVATE_ENDINGS = (".corp", ".home", ".home.arpa", ".internal", ".lan", ".local", ".test")


def redirect_warning(entry: Entry, public_url: str) -> str | None:
    """Why this provider would refuse a redirect URI under `public_url`, and what to do."""
    if entry.oauth is None:
        return None
    rules = entry.oauth.redirect
    address = urlsplit(public_url.strip())
    host = (address.hostname or "").rstrip(".")
    loopback = _is_loopback(host)
    if address.scheme != "https" and not (loopback and rules.loopback_http):
        exception = ", except on localhost" if rules.loopback_http else ", even on localhost"
        return (
            f"{entry.name} needs an https redirect URI{exception}. "
            "Serve Trunkline over https and set public_url to that address."
        )
    if rules.public_domain and not loopback and not _is_public_domain(host):
        return (
            f"{entry.name} refuses a redirect URI on {host}, which is not a public domain name. "
            "Give Trunkline a name under your company's domain and set public_url to it."
        )
    return None if loopback and rules.loopback_approved else rules.approval


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_public_domain(host: str) -> bool:
    # An IPv4 address ends in a number, and an IPv6 address has no dot or ends in one too.
    _, dot, ending = host.rpartition(".")
    return bool(dot) and not ending.isdigit() and not host.endswith(_PRIVATE_ENDINGS)
