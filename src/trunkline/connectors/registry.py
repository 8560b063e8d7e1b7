"""Search the MCP Registry, or a private one with the same API, for remote servers.

Anyone can publish there, so a result is only a suggestion for a custom connector. No registry is
contacted until an admin sets `registry_url`.
"""

from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from trunkline.egress import Egress, Reach
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.protocol import decode_json
from trunkline.settings import Settings

OFFICIAL = "https://registry.modelcontextprotocol.io"
PAGE_SIZE = 50
MOST_PAGES = 4  # in one search, since most entries are packages and a page may hold no remote
LONGEST_QUERY = 200
LARGEST_ANSWER = 4 * 2**20

T = TypeVar("T")


class Input(Struct, frozen=True, rename="camel"):
    """A header that a server wants, or a variable in its address."""

    name: str = ""
    description: str = ""
    is_required: bool = False


class Remote(Struct, frozen=True):
    type: str
    url: str
    variables: dict[str, Input] = {}
    headers: tuple[Input, ...] = ()


class UnvettedServer(Struct, frozen=True):
    """A server as its publisher describes it. Every field is external data."""

    name: str  # such as com.example/notes; the registry checks only who owns the first part
    title: str = ""
    description: str = ""
    remotes: tuple[Remote, ...] = ()


class RegistryPage(Struct):
    items: list[UnvettedServer]
    next: str | None


class _Metadata(Struct, rename="camel"):
    next_cursor: str | None = None


class _Page(Struct):
    servers: list[Any] | None
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


async def search(egress: Egress, system: Settings, query: str, cursor: str = "") -> RegistryPage:
    """Return a page of the remote servers whose name holds `query`."""
    found = RegistryPage([], cursor)
    words = "-".join(query.split())[:LONGEST_QUERY]  # a name has no spaces
    for _ in range(MOST_PAGES):
        given = {"search": words, "version": "latest", "limit": PAGE_SIZE, "cursor": found.next}
        parameters = urlencode({name: value for name, value in given.items() if value})
        page = await _get(egress, system, f"?{parameters}", _Page)
        servers = [server for server in map(_usable, page.servers or ()) if server]
        found = RegistryPage(servers, page.metadata.next_cursor or None)
        if found.items or not found.next:
            break
    return found


async def latest(egress: Egress, system: Settings, name: str) -> UnvettedServer:
    path = f"/{quote(name[:LONGEST_QUERY], safe='')}/versions/latest"
    if server := _usable(await _get(egress, system, path, dict)):
        return server
    raise NotFound("The registry has no remote server of that name.")


async def _get(egress: Egress, system: Settings, path: str, shape: type[T]) -> T:
    if system.custom_connectors == "off":
        raise Forbidden("Custom connectors are off (custom_connectors), so the registry is too.")
    if not system.registry_url:
        raise Forbidden("Searching a registry is off. An admin can set registry_url.")
    url = f"{system.registry_url}/v0.1/servers{path}"
    answer = await egress.fetch("GET", url, reach=Reach.LISTED, max_bytes=LARGEST_ANSWER)
    if answer.status != 200:
        raise Problem(f"The registry answered HTTP {answer.status}. Check its address, or retry.")
    try:
        return msgspec.convert(decode_json(answer.body), shape)
    except (Problem, msgspec.ValidationError):
        raise Problem("That address does not answer as an MCP registry does.") from None


def _usable(listed: Any) -> UnvettedServer | None:
    """Return a listed server, unless it is malformed, deleted or only a package to install."""
    match listed:
        case {"_meta": {"io.modelcontextprotocol.registry/official": {"status": "deleted"}}}:
            return None
        case {"server": described}:
            with suppress(msgspec.ValidationError):
                server = msgspec.convert(described, UnvettedServer)
                # Streamable HTTP goes before the older transport.
                remotes = sorted(server.remotes, key=lambda remote: remote.type == "sse")
                return msgspec.structs.replace(server, remotes=tuple(remotes)) if remotes else None
    return None
