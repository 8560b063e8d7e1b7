"""The setup checklist: the steps from a new installation to its first successful call.

No progress is stored. Each step is worked out from the current state, so it also counts as done
when a setup file, a command or the REST API did it.
"""

from collections.abc import Collection
from typing import NamedTuple

from trunkline import activity, settings
from trunkline.identity import accounts, tokens
from trunkline.store import Tx
from trunkline.web.pages.connectors.listing import Line

NETWORK = "/admin/system/network"


class Checklist(NamedTuple):
    done: dict[str, bool]  # by step, in order
    has_model: bool
    first_line: Line | None  # the connector that is closest to being ready for a call

    @property
    def next_step(self) -> str | None:
        return next((step for step, is_done in self.done.items() if not is_done), None)

    @property
    def works(self) -> bool:
        """Whether assistants can be used. Any remaining steps are then optional."""
        return self.done["assistant"] and self.done["call"]


def read(
    tx: Tx, lines: list[Line], connector_ids: Collection[str], *, has_model: bool
) -> Checklist:
    """Work out which steps are done. `lines` are the shared connectors that are on."""
    chosen = settings.chosen(tx)
    done = {
        "address": "public_url" in chosen,
        "domains": bool(chosen.get("company_domains")),
        "connector": bool(lines),
        "people": accounts.are_several(tx),
        "assistant": has_model or tokens.any_client(tx),
        "call": activity.any_answered(tx, connector_ids),
    }
    return Checklist(done, has_model, max(lines, key=_readiness, default=None))


def _readiness(line: Line) -> tuple[bool, bool]:
    return line.tools.on > 0, line.tools.total > 0
