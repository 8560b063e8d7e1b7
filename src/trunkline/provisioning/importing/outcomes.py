"""What an import did, or would do, with each entry."""

from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

from trunkline.provisioning.access_review import Gain


class State(StrEnum):
    ON = auto()
    OFF = auto()
    SKIPPED = auto()


class Outcome(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    state: State
    url: str = ""  # without anything that may be a secret
    auth: str = ""
    tools: int | None = None
    access: str = ""
    note: str = ""
    gains: list[Gain] = []


class Imported(NamedTuple):
    id: str | None  # None for a preview, and where nothing was copied
    source: str
    outcomes: list[Outcome]
    new_people: list[str]
    new_groups: list[str]
