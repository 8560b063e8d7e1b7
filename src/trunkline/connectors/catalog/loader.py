"""Reads entries from their files, each on first use."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from trunkline.connectors.catalog.entry import Entry

FOLDER = Path(__file__).parent


def find(id: str) -> Entry | None:
    # Checked against the listing, so that an id from a request never becomes a path.
    return load(id) if id in _ids() else None


def entries() -> list[Entry]:
    """The whole catalog, by name."""
    return sorted((load(id) for id in _ids()), key=lambda entry: entry.name.casefold())


@cache
def load(id: str) -> Entry:
    return read_entry(FOLDER, id)


def read_entry(folder: Path, id: str) -> Entry:
    """Validate `entries/<id>.toml`, laid over the file in `families/` that it names, if any."""
    try:
        fields = _read(folder / "entries", id)
        if family := fields.pop("family", None):
            fields = _overlay(_read(folder / "families", family), fields)
        return msgspec.convert(fields | {"id": id}, Entry)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise ValueError(f"The catalog entry {id}.toml is not valid: {error}") from error


@cache
def _ids() -> frozenset[str]:
    return frozenset(path.stem for path in (FOLDER / "entries").glob("*.toml"))


def _read(folder: Path, name: str) -> dict[str, Any]:
    return tomllib.loads((folder / f"{name}.toml").read_text(encoding="utf-8"))


def _overlay(family: Any, own: Any) -> Any:
    """Tables merge, an entry's lists go on from its family's, and any other value replaces."""
    if isinstance(family, dict) and isinstance(own, dict):
        return family | {key: _overlay(family.get(key), value) for key, value in own.items()}
    if isinstance(family, list) and isinstance(own, list):
        return family + own
    return own
