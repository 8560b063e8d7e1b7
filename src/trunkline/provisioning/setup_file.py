"""What a setup file can hold."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, inspect

from trunkline.connectors import Draft
from trunkline.connectors.classes import ToolChange
from trunkline.errors import Problem
from trunkline.identity import Role
from trunkline.provisioning.documents import Document
from trunkline.provisioning.mistakes import Mistakes
from trunkline.provisioning.sections import SECTIONS
from trunkline.provisioning.shapes import Fitter


class PersonEntry(Struct, frozen=True, kw_only=True):
    email: str
    name: str | None = None
    role: Role | None = None
    active: bool | None = None
    groups: list[str] | None = None
    workspaces: list[str] | dict[str, Literal["editor", "viewer"]] | None = None


class Access(Struct, frozen=True, kw_only=True, omit_defaults=True):
    everyone: bool = False
    people: list[str] = []
    groups: list[str] = []
    workspaces: list[str] = []


class ConnectorEntry(Draft, frozen=True, kw_only=True):
    check: bool = True
    access: Access | None = None
    tools: dict[str, ToolChange | bool] = msgspec.field(default_factory=dict)


class Lists(Struct, frozen=True, kw_only=True):
    groups: list[str] = []
    workspaces: list[str] = []
    people: list[PersonEntry] = []
    connectors: list[ConnectorEntry] = []


class Change(NamedTuple):
    action: Literal["add", "change", "warn"]
    kind: str
    name: str
    detail: str = ""


def read(
    document: Document, variables: Mapping[str, str], mistakes: Mistakes
) -> tuple[dict[str, dict[str, Any]], Lists]:
    """The sections of settings by name, and the rest."""
    if document.data is None:
        raise Problem(f"{document.name} is empty. Give it settings, people or connectors.")
    if isinstance(document.data, dict) and {"mcpServers", "mcp_servers"} & document.data.keys():
        raise Problem(f"{document.name} is another product's file. Use `trunkline import` for it.")
    fields = [(name, section.shape | None, None) for name, section in SECTIONS.items()]
    shape = msgspec.defstruct("SetupFile", fields, bases=(Lists,), kw_only=True)
    fitted = Fitter(mistakes, variables).fit(document.data, inspect.type_info(shape))
    mistakes.raise_any()
    sections = {name: fitted.pop(name) for name in SECTIONS if fitted.get(name)}
    return sections, msgspec.convert(fitted, Lists)
