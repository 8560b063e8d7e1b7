"""Finds the servers in a file of Claude, Cursor, VS Code, LibreChat or LiteLLM."""

import re
from typing import Any

from trunkline.errors import Problem
from trunkline.provisioning.documents import Document
from trunkline.provisioning.shapes import TRUTH

MOST_SERVERS = 1000
LISTS = ("mcpservers", "servers")


class Entry:
    """Keys with values. The formats differ in spelling, so `auth_type` also finds `authType`."""

    def __init__(self, data: Any) -> None:
        self.data: dict[str, Any] = data if isinstance(data, dict) else {}
        self._by_key = {_squashed(k): v for k, v in self.data.items() if v is not None}

    def __bool__(self) -> bool:
        return bool(self.data)

    def get(self, *keys: str) -> Any:
        return next((self._by_key[k] for k in map(_squashed, keys) if k in self._by_key), None)

    def part(self, *keys: str) -> "Entry":
        return Entry(self.get(*keys))

    def text(self, *keys: str) -> str:
        return _text(self.get(*keys), keys[0])

    def flag(self, *keys: str) -> bool | None:
        return TRUTH.get(self.text(*keys).lower())

    def texts(self, *keys: str) -> list[str] | None:
        value = self.get(*keys)
        if value is None:
            return None
        items = value if isinstance(value, list) else _text(value, keys[0]).split(",")
        return [text for item in items if (text := _text(item, keys[0]))]

    def pairs(self, *keys: str) -> dict[str, str]:
        value = self.get(*keys)
        if value and not isinstance(value, dict):
            raise Problem(f"Its {keys[0]} are not names with values.")
        return {name.strip(): _text(text, keys[0]) for name, text in (value or {}).items()}


def servers_in(document: Document) -> list[tuple[str, Entry]]:
    top = Entry(document.data)
    # VS Code's settings.json has them under "mcp", and Claude Code has some for each project.
    holders = [top, top.part("mcp"), *map(Entry, top.part("projects").data.values())]
    found: list[tuple[str, Entry]] = []
    for listed in (holder.get(name) for holder in holders for name in (*LISTS, "mcp.servers")):
        for key, data in Entry(listed).data.items():
            if not any(key == other and data == entry.data for other, entry in found):
                found.append((key, Entry(data)))
            if len(found) > MOST_SERVERS:
                raise Problem(f"{document.name} has more than {MOST_SERVERS:,} servers. Split it.")
    if found:
        return found
    if top.get("connectors", "people"):
        raise Problem(f"{document.name} is a Trunkline setup file. Use `trunkline apply` for it.")
    raise Problem(
        f"{document.name} has no MCP servers. They are looked for by name under mcpServers "
        "(Claude, Cursor, LibreChat), servers (VS Code) and mcp_servers (LiteLLM)."
    )


def prompts_in(document: Document) -> dict[str, str]:
    """What VS Code would ask for each of its inputs."""
    top = Entry(document.data)
    inputs = top.get("inputs") or top.part("mcp").get("inputs")
    described = [Entry(each).data for each in inputs] if isinstance(inputs, list) else []
    return {str(each.get("id")): str(each.get("description") or "")[:200] for each in described}


def _squashed(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


def _text(value: Any, key: str) -> str:
    if isinstance(value, dict | list):
        raise Problem(f"Its {key} is not text.")
    return "" if value is None else str(value).replace("\xa0", " ").strip()
