"""Check and read the list that limits a token to chosen connectors and tools.

An entry is a connector's id, or `<id>__<tool>`, where `*` in the tool's name stands for any text.
A limit only narrows: the token still has no more than its person's grants.
"""

import re
from collections.abc import Sequence

from trunkline.connectors import connectors, review
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.policy.rules import matches_name
from trunkline.store import Tx

MOST_ENTRIES = 200


def checked(tx: Tx, person_id: str, typed: Sequence[str] | None) -> tuple[str, ...] | None:
    """Return the entries as they are stored, or None for no limit.

    An entry that names nothing is refused, since a typing mistake would otherwise show only when
    the agent runs.
    """
    if typed is None:
        return None
    words = [word for text in typed for word in re.findall(r"[^\s,;]+", text)]
    if not 0 < len(words) <= MOST_ENTRIES:
        raise Problem(f"Name 1 to {MOST_ENTRIES} connectors or tools.", field="only")
    person, known, entries = accounts.get(tx, person_id), connectors.by_id(tx), []
    for word in words:
        connector_id, separator, tool = word.partition("__")
        connector = known.get(connector_id.lower())
        if connector is None or not connector.granted_to(person):
            message = f"{person.label} has no access to a connector called {connector_id[:64]}."
            raise Problem(message, field="only")
        names = review.tool_names(tx, connector.id) if separator else ()
        if separator and not any(matches_name(tool, name) for name in names):
            raise Problem(f"{connector.name} lists no tool called {tool[:64]}.", field="only")
        entries.append(connector.id + separator + tool)
    return tuple(dict.fromkeys(entries))


def tools_of(only: Sequence[str], connector_id: str) -> tuple[str, ...] | None:
    """Return the tool patterns that a token's limit allows at one connector, or None for all."""
    if connector_id in only:
        return None
    prefix = f"{connector_id}__"
    return tuple(entry.removeprefix(prefix) for entry in only if entry.startswith(prefix))
