"""The parts of a setup file that hold settings. A feature joins by adding a row to `SECTIONS`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from trunkline import settings
from trunkline.provisioning.redaction import Placeholders
from trunkline.store import Tx


class Section(NamedTuple):
    keys: dict[str, Any]  # the type of each
    # Gets the keys that the file gives, with None for an empty one. Returns those that changed.
    apply: Callable[[Tx, dict[str, Any]], list[str]]
    export: Callable[[Tx, Placeholders], dict[str, Any]]

    @property
    def shape(self) -> type:
        fields = [(name, kind | None, UNSET) for name, kind in self.keys.items()]
        return msgspec.defstruct("Section", fields)


def _export_settings(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    chosen = settings.chosen(tx)
    if "proxy" in chosen:
        chosen["proxy"] = placeholders.in_url(chosen["proxy"], "proxy")
    return chosen


SECTIONS = {"settings": Section(settings.SETTING_TYPES, settings.update, _export_settings)}
