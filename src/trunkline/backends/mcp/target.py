"""Whom to call and as whom, and what a server says of itself."""

from collections.abc import Mapping
from typing import Any

import msgspec

from trunkline.egress import Reach
from trunkline.protocol import Json

# A dialect is the revision spoken over Streamable HTTP, or this for the older transport.
HTTP_SSE = "http+sse"


class Target(msgspec.Struct, frozen=True):
    connector_id: str
    url: str
    reach: Reach
    headers: Mapping[str, str]  # The credential.
    session_key: str  # Calls share a session on the server only if this is the same.
    timeout: float = 120
    dialect: str | None = None

    def __repr__(self) -> str:
        return f"Target({self.connector_id!r}, ...)"  # The headers and the URL may be secret.


class ServerDescription(msgspec.Struct, frozen=True):
    dialect: str
    name: str = ""
    title: str = ""
    instructions: str = ""
    capabilities: Json = {}
    icons: list[Json] = []


def description_from(dialect: str, result: Json, server_info: Any) -> ServerDescription:
    info = of_type(dict, server_info)
    return ServerDescription(
        dialect,
        name=of_type(str, info.get("name")),
        title=of_type(str, info.get("title")),
        instructions=of_type(str, result.get("instructions")),
        capabilities=of_type(dict, result.get("capabilities")),
        icons=[icon for icon in of_type(list, info.get("icons")) if isinstance(icon, dict)],
    )


def of_type(kind: type, value: Any) -> Any:
    """An optional field from a server, or an empty one if it is anything else."""
    return value if isinstance(value, kind) else kind()
