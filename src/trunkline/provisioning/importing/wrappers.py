"""Reads `npx mcp-remote URL --header ...` as the remote server that it stands in for."""

import json
import re
import shlex
from typing import Any

from trunkline.errors import Problem
from trunkline.provisioning.importing.entries import Entry

WRAPPER = re.compile(r"(?:^|[/\\])mcp-remote(?:@[\w.^~-]+|\.cmd|\.exe)?$")
ADDRESS = re.compile(r"\w+://|\$\{")
TAKEN = (
    "--header",
    "--resource",
    "--ignore-tool",
    "--static-oauth-client-info",
    "--static-oauth-client-metadata",
)


def unwrapped(entry: Entry) -> Entry | None:
    words = _words(entry)
    start = next((i for i, word in enumerate(words) if WRAPPER.search(word)), None)
    if start is None:
        return None
    # The wrapper fills ${NAME} from the entry's own env.
    own = entry.pairs("env")
    rest = (
        re.sub(r"\$\{(\w+)\}", lambda found: own.get(found[1]) or found[0], word)
        for word in words[start + 1 :]
    )
    remote: dict[str, Any] = {"url": "", "headers": {}, "oauth": {}, "ignored_tools": []}
    for word in rest:
        option, joined, value = word.partition("=")
        if option in TAKEN:
            _take(remote, option, value if joined else next(rest, ""))
        elif ADDRESS.match(word) and not remote["url"]:
            remote["url"] = word
    kept = {
        key: value for key, value in entry.data.items() if key.lower() not in ("command", "type")
    }
    return Entry(kept | remote)


def _words(entry: Entry) -> list[str]:
    """A whole command line may stand in `command`, or in one argument of a shell."""
    given = entry.get("args")
    arguments = entry.texts("args") if isinstance(given, list) else [entry.text("args")]
    words: list[str] = []
    for word in (entry.text("command"), *(arguments or ())):
        try:
            words += shlex.split(word) if re.search(r"mcp-remote\S*\s", word) else [word]
        except ValueError:
            raise Problem("Its command has a quote that is not closed.") from None
    return words


def _take(remote: dict[str, Any], option: str, value: str) -> None:
    match option:
        case "--header":
            name, _, text = value.partition(":")
            remote["headers"][name] = text
        case "--resource":
            remote["oauth"]["resource"] = value
        case "--ignore-tool":
            remote["ignored_tools"].append(value)
        case _:
            try:
                remote["oauth"] |= Entry(json.loads(value)).data
            except (ValueError, RecursionError):  # such as @file, which is not ours to read
                remote["unreadable"] = option
