"""Find the connectors that a message names, as `@gmail`, `/gmail` or in plain words."""

import re
from collections.abc import Iterable

from trunkline.calls import CallerContext
from trunkline.connectors import Connector
from trunkline.policy import Reason, Verdict

# Matches `@name` or `/name`, but not inside an email address or a path.
_MENTION = re.compile(r"(?<![^\s(\"'])[@/]([\w-]+)(?![\w-]*[/@]|[\w-]*\.\w)")


def nameable(context: CallerContext) -> list[Connector]:
    """Return the connectors that this caller can use here, or could after connecting."""
    return [
        connector
        for connector in context.granted()
        if context.judge_connector(connector, None).decision.verdict is not Verdict.REFUSE
    ]


def off_here(context: CallerContext) -> list[Connector]:
    """Return the caller's connectors that are enabled, but not allowed on this surface."""
    return [
        connector
        for connector in context.granted()
        if context.judge_connector(connector, None).decision.reason is Reason.WRONG_SURFACE
    ]


def named(context: CallerContext, text: str, chips: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the ids of the `nameable` connectors that the text mentions or `chips` lists.

    `chips` holds the connectors that the person picked in the web chat.
    """
    words = [*chips, *_MENTION.findall(text)]
    return _among(nameable(context), words) if words else ()


def mentioned(connectors: list[Connector], text: str) -> tuple[str, ...]:
    """Return the ids of those `connectors` that the text mentions, usable here or not."""
    return _among(connectors, _MENTION.findall(text))


def in_words(connectors: list[Connector], text: str) -> tuple[str, ...]:
    """Return the ids of those `connectors` that the text names in words, as in "my mail"."""
    words = _spaced(text)
    return tuple(c.id for c in connectors if _spaced(c.name) in words or _spaced(c.id) in words)


def _spaced(text: str) -> str:
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", text.casefold())))


def _among(connectors: list[Connector], words: list[str]) -> tuple[str, ...]:
    ids = {_squeezed(connector.name): connector.id for connector in connectors}
    ids |= {connector.id: connector.id for connector in connectors}
    found = (ids.get(word.lower()) or ids.get(_squeezed(word)) for word in words)
    return tuple(dict.fromkeys(filter(None, found)))


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
