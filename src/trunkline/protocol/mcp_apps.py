"""The wire shapes of MCP Apps, the extension by which a tool names a page for its host to show."""

from collections.abc import Callable
from typing import Any

from trunkline.protocol import Json, of_type

EXTENSION = "io.modelcontextprotocol/ui"
DECLARED = {EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}}
SCHEME = "ui://"
_PAGE_KEY, _OLDER_PAGE_KEY = "resourceUri", "ui/resourceUri"


def has_page(definition: Json) -> bool:
    older = of_type(dict, definition.get("_meta")).get(_OLDER_PAGE_KEY)
    return _is_page_uri(_ui(definition).get(_PAGE_KEY) or older)


def is_visible_to(audience: str, definition: Json) -> bool:
    """Tell whether a tool is for the "model" or for an "app". By default it is for both."""
    visibility = _ui(definition).get("visibility")
    return not isinstance(visibility, list) or audience in visibility


def with_page_uri(holder: Json, rewrite: Callable[[str], str]) -> Json:
    """Rewrite the URI of the page that a tool or a result names, leaving the original unchanged."""
    if not has_page(holder):
        return holder
    meta = dict(holder["_meta"])
    if _is_page_uri(uri := _ui(holder).get(_PAGE_KEY)):
        meta["ui"] = meta["ui"] | {_PAGE_KEY: rewrite(str(uri))}
    if _is_page_uri(uri := meta.get(_OLDER_PAGE_KEY)):
        meta[_OLDER_PAGE_KEY] = rewrite(str(uri))
    return holder | {"_meta": meta}


def is_page(contents: list[Json]) -> bool:
    """Tell whether a resource's contents are an App's page, which is for a host and not a model."""
    match contents:
        case [{"uri": uri, "mimeType": str(media_type)}]:
            return _is_page_uri(uri) and media_type.startswith("text/html")
    return False


def _ui(holder: Json) -> Any:
    return of_type(dict, of_type(dict, holder.get("_meta")).get("ui"))


def _is_page_uri(uri: object) -> bool:
    return isinstance(uri, str) and uri.startswith(SCHEME)
