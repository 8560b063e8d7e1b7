"""Parse and check URLs, and recognise the keys that some providers put in them.

There is one parser, so that the host which is checked is the host which is dialled.
"""

import re
import socket
from ipaddress import IPv6Address
from urllib.parse import urljoin, urlsplit

from yarl import URL

from trunkline.errors import Problem

_UNSAFE = re.compile(r"[\s\\\x00-\x1f\x7f]")
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)\.?$")
_ENCODED = re.compile(r"[\w%:/?#\[\]@!$&'()*+,;=.~-]+", re.ASCII)
_AFTER_HOST = re.compile(r"[/?#].*")
_LONGEST = 8192


def parse_url(text: str, *, allow_login: bool = False) -> URL:
    """Parse an http(s) URL, with its host in canonical form. Errors never quote the URL."""
    if len(text) > _LONGEST:
        raise Problem(f"The address is longer than {_LONGEST:,} characters.")
    if _UNSAFE.search(text):
        raise Problem("The address holds a space, a backslash or a line break. Copy it again.")
    if not text.lower().startswith(("https://", "http://")):
        raise Problem("The address must start with https:// or http://.")
    try:
        url = URL(text)
        url = url.with_host(_canonical_host(url.raw_host or ""))
        if url.port == 0:
            raise ValueError
    except (ValueError, OSError, IndexError):
        raise Problem("The address has no valid host name and port. Check its spelling.") from None
    if not allow_login and (url.raw_user or url.raw_password):
        raise Problem("Take the user name and password out of the address; enter them separately.")
    return _with_original_escapes(url, text) if _ENCODED.fullmatch(text) else url


def _with_original_escapes(url: URL, text: str) -> URL:
    """Restore the path and query as written: turning %2F into / would break a signed URL."""
    rest = _AFTER_HOST.search(text, len(url.scheme) + len("://"))
    return URL(f"{url.scheme}://{url.raw_authority}{rest[0] if rest else ''}", encoded=True)


def _canonical_host(host: str) -> str:
    if ":" in host:
        return str(IPv6Address(host.partition("%")[0]))
    if len(host) > 254 or not _NAME.fullmatch(host):
        raise ValueError
    if _ENDS_IN_NUMBER.search(host):  # Resolvers read 0x7f.1 and 2130706433 as 127.0.0.1.
        return socket.inet_ntoa(socket.inet_aton(host.removesuffix(".")))
    return host


def clean_url(text: str) -> str:
    """Check a URL that someone typed, and return it in the form that is stored."""
    url = parse_url(text.strip())
    if url.raw_fragment:
        raise Problem("Take the # and what follows it out of the address: servers never see it.")
    return str(url)


def origin(url: str) -> str:
    return str(parse_url(url).origin())


def resolve_link(base: str, link: str) -> str:
    """Return the URL that `link`, which may be relative, names on the page at `base`."""
    try:
        joined = urljoin(base, link).partition("#")[0]
    except ValueError:
        raise Problem("The server named an address that is not valid.") from None
    return str(parse_url(joined))


def is_ip_address(host: str) -> bool:
    """Tell whether the host of a URL from `parse_url` is an IP address and not a name."""
    return ":" in host or bool(_ENDS_IN_NUMBER.search(host))


def host_and_port(url: URL) -> str:
    return f"{url.host_subcomponent}".removesuffix(".") + f":{url.port}"


def parse_internal_host(text: str) -> str:
    """Return `host:port`, given that form or a pasted URL."""
    text = text.strip()
    if "://" in text:
        return host_and_port(parse_url(text))
    text = re.sub(r" ?: ?", ":", " ".join(text.split()))
    if "*" in text or not re.fullmatch(r"(\[.*\]|[^:/]+):\d+(/.*)?", text):
        raise Problem(
            "Write an internal host as one host and its port, such as tools.corp.example:8443, "
            "10.0.0.5:80 or [fd00::5]:443."
        )
    return host_and_port(parse_url(f"http://{text}"))


SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|auth|sig|credential|assertion|^code$", re.I)
# A long mix of letters and digits, unlike any word or version number.
LOOKS_RANDOM = re.compile(r"(?=.*\d.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w=%+.~-]{20,2000}")


def is_key(name: str, value: str) -> bool:
    return bool(value and (SECRET_NAME.search(name) or LOOKS_RANDOM.fullmatch(value)))


def keys_in(url: str) -> list[str]:
    parts = urlsplit(url)
    named = [pair.partition("=")[::2] for pair in parts.query.split("&")]
    unnamed = [*parts.path.split("/"), *(name for name, _ in named)]
    return [
        value for name, value in [*named, *(("", part) for part in unnamed)] if is_key(name, value)
    ]
