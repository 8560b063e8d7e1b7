"""Read a setup file into typed entries."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, inspect

from trunkline.audit_stream.streams import Collector
from trunkline.connectors import Draft
from trunkline.connectors.rules import RuleEntry
from trunkline.connectors.tool_rules import ToolChange
from trunkline.errors import Problem
from trunkline.identity import Role
from trunkline.provisioning.documents import Document
from trunkline.provisioning.sections import SECTIONS
from trunkline.provisioning.validation import Fitter, Mistakes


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
    service_accounts: list[str] = []
    groups: list[str] = []
    workspaces: list[str] = []


class ConnectorEntry(Draft, frozen=True, kw_only=True):
    check: bool = True
    access: Access | None = None
    rules: list[RuleEntry] | None = None
    tools: dict[str, ToolChange | bool] = msgspec.field(default_factory=dict)


class ServiceAccountEntry(Struct, frozen=True, kw_only=True):
    id: str
    owner: str
    groups: list[str] | None = None


class ClientEntry(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    redirect_uris: list[str]
    secret: str | None = None


class StreamEntry(Collector, frozen=True, kw_only=True):
    id: str


class Lists(Struct, frozen=True, kw_only=True):
    groups: list[str] = []
    workspaces: list[str] = []
    people: list[PersonEntry] = []
    service_accounts: list[ServiceAccountEntry] = []
    connectors: list[ConnectorEntry] = []
    mcp_clients: list[ClientEntry] = []
    audit_streams: list[StreamEntry] = []


class Change(NamedTuple):
    """One line of the plan that `apply` prints."""

    action: Literal["add", "change", "warn"]
    kind: str
    name: str
    detail: str = ""


def read(
    document: Document, variables: Mapping[str, str], mistakes: Mistakes
) -> tuple[dict[str, dict[str, Any]], Lists]:
    """Validate a setup file, and return its settings sections by name, and its lists."""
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
