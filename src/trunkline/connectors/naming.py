"""Make names for connectors and tools: those that models call, and those that people read."""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Container
from urllib.parse import urlsplit

from trunkline.protocol import Json

LONGEST_NAME = 64
ROOMY_NAME = LONGEST_NAME - len("mcp__trunkline__")  # the longest prefix that a client adds
LEAST_OF_A_TOOL = 20  # characters for the tool's part, however long the connector's id is
LONGEST_ID = 40
LONGEST_TITLE = 80

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
_HOST_FILLER = {"api", "app", "mcp", "remote", "server", "sse", "www"}
_COUNTRY_SECOND_LEVEL = {"ac", "co", "com", "edu", "gov", "net", "org"}


def exposed_name(connector_id: str, tool_name: str, taken: Container[str]) -> str:
    """Return `<connector id>__<tool>`, in a form that model APIs accept with a client's prefix.

    A name that had to change ends in a hash of the original. So `a.b` and `a_b` get the same names
    in whichever order they are listed. `taken` matters only if one tool's own name equals another
    tool's hashed name.
    """
    plain = f"{connector_id}__{tool_name}"
    longest = max(ROOMY_NAME, len(connector_id) + len("__") + LEAST_OF_A_TOOL)
    fits = tool_name and len(plain) <= longest
    if fits and not _NOT_IN_A_NAME.search(tool_name) and plain not in taken:
        return plain
    stem = f"{connector_id}__{_NOT_IN_A_NAME.sub('_', _unaccented(tool_name)).strip('_')}"
    candidates = (
        f"{stem[: longest - 9]}_{_digest(f'{attempt}:{tool_name}')}"
        for attempt in itertools.count()
    )
    return next(name for name in candidates if name not in taken)


def fit_connector_id(text: str) -> str:
    """Make a valid id from a name or an import key. A valid id comes back unchanged."""
    fitted = re.sub(r"[^a-z0-9_-]+", " ", _unaccented(text).casefold()).strip().replace(" ", "-")
    fitted = re.sub(r"_{2,}", "_", fitted)
    if not fitted.strip("_-"):
        return f"connector-{_digest(text.strip())}"
    if fitted[0] in "-0123456789":
        fitted = f"_{fitted}"
    return fitted[:LONGEST_ID].rstrip("_")


def suggest_name(url: str) -> str:
    """Suggest a name for the server at `url`, or "" if it has no host yet."""
    url = url.strip()
    try:
        host = urlsplit(url if "//" in url else f"//{url}").hostname or ""
    except ValueError:
        return ""
    if ":" in host or host.replace(".", "").isdigit():
        return host
    labels = host.strip(".").split(".")
    if len(labels) > 1:
        ending = labels.pop()
        if len(ending) == 2 and len(labels) > 1 and labels[-1] in _COUNTRY_SECOND_LEVEL:
            labels.pop()
    # Take the first meaningful label: the last may name only the company or its hosting service.
    for label in labels:
        words = [word for word in _WORD.findall(label) if word not in _HOST_FILLER]
        if words:
            return " ".join(words).title()[:LONGEST_TITLE]
    return labels[-1].title()[:LONGEST_TITLE]


def readable_title(definition: Json) -> str:
    """Return the title that people see for a tool: its own, or else its name as words."""
    annotations = definition.get("annotations")
    annotated = annotations.get("title") if isinstance(annotations, dict) else None
    name = str(definition.get("name", ""))
    for title in (definition.get("title"), annotated):
        if isinstance(title, str) and title != name and (line := _one_line(title)):
            return line
    words = split_words(name[: 4 * LONGEST_TITLE])
    if name.startswith("API-") and len(words) > 1:  # a prefix of servers made from OpenAPI
        del words[0]
    keep_acronyms = not name.isupper()
    title = " ".join(word if keep_acronyms and word.isupper() else word.lower() for word in words)
    return _one_line(title[:1].upper() + title[1:]) or "Untitled tool"


def split_words(text: str) -> list[str]:
    """Split prose or identifiers into words: `getHTTPStatus_code` has four."""
    return _WORD.findall(_CAMEL_HUMP.sub(" ", text))


def _one_line(text: str) -> str:
    # Control and direction characters could make a title in an approval request read as another.
    spaced = " ".join(text[: 4 * LONGEST_TITLE].split())
    line = "".join(filter(str.isprintable, spaced)).strip()
    return line if len(line) <= LONGEST_TITLE else f"{line[: LONGEST_TITLE - 1]}…"


def _unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
