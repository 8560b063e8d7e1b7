"""Load and search the catalog of known providers, which is one validated TOML file each."""

import re
import tomllib
from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from trunkline.connectors.catalog.entry import AccountLookup, Entry, OAuthFacts, ToolCorrections

FOLDER = Path(__file__).parent

_PALEST = 200  # the brightness, of 255, above which a colour is lost on white
_PRIVATE_ENDINGS = (".corp", ".home", ".home.arpa", ".internal", ".lan", ".local", ".test")

__all__ = ["AccountLookup", "Entry", "OAuthFacts", "ToolCorrections"]


def find(id: str) -> Entry | None:
    # Check the id against the known files, so that a request cannot choose a path.
    return load(id) if id in _ids() else None


def entries() -> list[Entry]:
    """Return the whole catalog, sorted by name."""
    return sorted((load(id) for id in _ids()), key=lambda entry: entry.name.casefold())


def most_used_first(found: Iterable[Entry]) -> list[Entry]:
    """Sort entries by their rank. Those without one follow, in the order given."""
    return sorted(found, key=lambda entry: (entry.rank is None, entry.rank or 0))


@cache
def logo(slug: str | None) -> str | None:
    """Return a brand's logo from Simple Icons as SVG, coloured to be seen on white."""
    if not slug:
        return None
    from simple_icons_pack import get_icon

    if (icon := get_icon(slug)) is None:
        return None
    red, green, blue = bytes.fromhex(icon.hex)
    is_pale = 0.299 * red + 0.587 * green + 0.114 * blue > _PALEST
    return icon.svg.replace("<svg ", f'<svg fill="#{"000000" if is_pale else icon.hex}" ', 1)


@cache
def logo_url(slug: str | None) -> str | None:
    """Return a logo as a data URL, so that a page of them makes no further requests."""
    svg = logo(slug)
    return svg and "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()


def categories() -> list[str]:
    return sorted({entry.category for entry in entries()})


def search(query: str, category: str | None = None) -> list[Entry]:
    """Return the entries that contain every word of the query, best name matches first."""
    words = set(_words(query))
    wanted = _squash(category or "")
    found = [
        entry
        for entry in entries()
        if wanted in ("", _squash(entry.category)) and _has_words(entry, words)
    ]
    phrase = _squash(query)
    return sorted(found, key=lambda entry: _rank(entry, phrase))


def redirect_warning(entry: Entry, public_url: str) -> str | None:
    """Say why this provider would refuse a redirect URI under `public_url`, and what to do."""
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


@cache
def load(id: str) -> Entry:
    return read_entry(FOLDER, id)


def read_entry(folder: Path, id: str) -> Entry:
    """Validate `entries/<id>.toml`, laid over the file in `families/` that it names, if any."""
    try:
        fields = _read(folder / "entries", id)
        if family := fields.pop("family", None):
            fields = _overlay(_read(folder / "families", family), fields)
        return msgspec.convert(fields | {"id": id}, Entry)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise ValueError(f"The catalog entry {id}.toml is not valid: {error}") from error


@cache
def _ids() -> frozenset[str]:
    return frozenset(path.stem for path in (FOLDER / "entries").glob("*.toml"))


def _read(folder: Path, name: str) -> dict[str, Any]:
    return tomllib.loads((folder / f"{name}.toml").read_text(encoding="utf-8"))


def _overlay(family: Any, own: Any) -> Any:
    """Lay an entry over its family: tables merge, lists are appended, other values replace."""
    if isinstance(family, dict) and isinstance(own, dict):
        return family | {key: _overlay(family.get(key), value) for key, value in own.items()}
    if isinstance(family, list) and isinstance(own, list):
        return family + own
    return own


def _has_words(entry: Entry, words: set[str]) -> bool:
    # A name matches anywhere ("hub" finds GitHub); prose only at the start of a word.
    name = f"{_squash(entry.name)} {_squash(entry.id)}"
    prose = " ".join(["", *_words(f"{entry.category} {entry.description}")])
    return all(word in name or f" {word}" in prose for word in words)


def _rank(entry: Entry, phrase: str) -> tuple[bool, ...]:
    name = _squash(entry.name)
    return name != phrase, not name.startswith(phrase), phrase not in name


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _squash(text: str) -> str:
    return "".join(_words(text))


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_public_domain(host: str) -> bool:
    # An IPv4 address ends in a number, and an IPv6 address has no dot or ends in one too.
    _, dot, ending = host.rpartition(".")
    return bool(dot) and not ending.isdigit() and not host.endswith(_PRIVATE_ENDINGS)
