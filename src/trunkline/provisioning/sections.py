"""The parts of a setup file that hold settings. A feature joins by adding a row to `SECTIONS`."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from trunkline import settings
from trunkline.assistant import model_choice
from trunkline.assistant.schemas import Api
from trunkline.core import Core
from trunkline.identity import audit
from trunkline.provisioning import sign_in_section as sign_in
from trunkline.provisioning.redaction import Placeholders
from trunkline.settings import Settings
from trunkline.store import Tx


class FileSection(NamedTuple):
    keys: dict[str, Any]  # the type of each
    # Gets the keys that the file gives, with None for an empty one. Returns those that changed.
    apply: Callable[[Tx, dict[str, Any]], list[str]]
    export: Callable[[Tx, Placeholders], dict[str, Any]]
    # Asks the network, under the file's settings, for any more values that `apply` needs.
    look_up: Callable[[Core, Settings, dict[str, Any]], Awaitable[dict[str, Any]]] | None = None

    @property
    def shape(self) -> type:
        fields = [(name, kind | None, UNSET) for name, kind in self.keys.items()]
        return msgspec.defstruct("FileSection", fields)


def save_settings(tx: Tx, form: dict[str, Any]) -> None:
    """For a form or a client that sends back what it was shown, changed or not."""
    now = settings.read(tx)
    wanted = settings.preview(now, form)
    # Storing an untouched value would freeze its default, and log a change that nobody made.
    # Not so public_url, which several nodes need set even if it is the address last served.
    meant = {
        name: value
        for name, value in form.items()
        if value in (None, "")
        or name == "public_url"
        or getattr(wanted, name) != getattr(now, name)
    }
    _apply_settings(tx, meant)


def _apply_settings(tx: Tx, given: dict[str, Any]) -> list[str]:
    before = settings.read(tx)
    if changed := settings.update(tx, given):
        hidden = ("proxy", "ca_certificates")
        detail = audit.differences(before, settings.read(tx), changed, hidden=hidden)
        audit.record(tx, "changed the settings", ", ".join(changed), detail)
    return changed


def _export_settings(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    chosen = settings.chosen(tx)
    if "proxy" in chosen:
        chosen["proxy"] = placeholders.in_url(chosen["proxy"], "proxy")
    return chosen


def _apply_model(tx: Tx, given: dict[str, Any]) -> list[str]:
    saved = model_choice.section.read(tx)
    same_provider = saved and (given.get("api") or saved.api) == saved.api
    kept = (
        {"api": saved.api, "name": saved.name, "address": saved.address}
        if saved and same_provider
        else {}
    )
    values = dict.fromkeys(MODEL_KEYS, "") | kept | {key: text or "" for key, text in given.items()}
    choice = model_choice.checked(**values, saved=saved)
    if changed := [key for key in MODEL_KEYS if getattr(choice, key) != getattr(saved, key, "")]:
        model_choice.save(tx, choice)
    return changed


def _export_model(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    if (saved := model_choice.section.read(tx)) is None:
        return {}
    address = placeholders.in_url(saved.address, "model")
    key = {"key": placeholders.new("model", "key")} if saved.key else {}
    return {"api": saved.api, "name": saved.name, "address": address, **key}


MODEL_KEYS = {"api": Api, "name": str, "address": str, "key": str}
SECTIONS = {
    "settings": FileSection(settings.SETTING_TYPES, _apply_settings, _export_settings),
    "model": FileSection(MODEL_KEYS, _apply_model, _export_model),
    "sign_in": FileSection(sign_in.KEYS, sign_in.apply, sign_in.export, sign_in.discover),
}
