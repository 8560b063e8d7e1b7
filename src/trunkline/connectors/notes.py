"""What a server's listing holds beside tools: its instructions, and the tools that were left out.

Each is stored as a definition, under a name that no tool can have. So instructions are accepted by
hash as a tool is, and a person is given only those that their own account returned.
"""

import difflib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select

from trunkline.connectors.tables import definitions
from trunkline.protocol import Json
from trunkline.store import Tx

INSTRUCTIONS, LEFT_OUT = NAMES = ("\tinstructions", "\tleft out")
LONGEST_INSTRUCTIONS = 8000
MOST_LEFT_OUT = 100


class Notes(NamedTuple):
    """What an admin is shown. A diff escapes characters outside ASCII, so that none can hide."""

    instructions: list[str]  # the accepted ones that some account returns
    pending: dict[str, str]  # instructions that await acceptance, by hash
    left_out: list[str]  # each tool, and why

    def diff(self, pending_hash: str) -> list[str]:
        before, after = (
            [line.encode("unicode_escape").decode() for line in text.split("\n") if text]
            for text in ("".join(self.instructions[-1:]), self.pending[pending_hash])
        )
        whole = len(before) + len(after)
        return list(difflib.unified_diff(before, after, "accepted", "new", lineterm="", n=whole))


def as_definitions(instructions: str, left_out: Sequence[str]) -> list[Json]:
    found: list[Json] = []
    if text := instructions.replace("\0", "").strip()[:LONGEST_INSTRUCTIONS]:
        found.append({"name": INSTRUCTIONS, "text": text})
    if left_out:
        more = [f"And {len(left_out) - MOST_LEFT_OUT:,} more."] if left_out[MOST_LEFT_OUT:] else []
        found.append({"name": LEFT_OUT, "tools": [*left_out[:MOST_LEFT_OUT], *more]})
    return found


def among(tx: Tx, connector_id: str, hashes: Collection[str]) -> Notes:
    """Return the notes that have one of these hashes. The latest accepted comes last."""
    query = select(definitions).filter_by(connector_id=connector_id)
    query = query.where(definitions.c.name.in_(NAMES)).order_by("accepted_at", "hash")
    rows = [row for row in tx.all(query) if row.hash in hashes]
    texts = [row for row in rows if row.name == INSTRUCTIONS]
    return Notes(
        [row.body["text"] for row in texts if row.accepted_at is not None],
        {row.hash: row.body["text"] for row in texts if row.accepted_at is None},
        sorted({line for row in rows if row.name == LEFT_OUT for line in row.body["tools"]}),
    )
