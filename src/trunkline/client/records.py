"""The types that the API returns: first the outcomes of a tool call, then the other records.

An `Outcome` is meant for `match`, and each has the `text` to give a model. People, groups and
workspaces are named by the host product's own ids.
"""

import dataclasses
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]


class Answer(Struct, frozen=True, kw_only=True, tag="answer"):
    """The tool's answer. `result` is untrusted MCP content.

    `text` is the same content for a model, between markers that label it as external data.
    """

    result: Json
    connector: str
    connector_name: str
    account: str | None
    text: str

    @property
    def structured(self) -> Any:
        return self.result.get("structuredContent")

    @property
    def is_error(self) -> bool:
        """Whether the tool itself reported an error."""
        return self.result.get("isError") is True


class NoAnswer(Struct, frozen=True, kw_only=True):
    reason: str
    message: str  # for the person
    text: str


class Refused(NoAnswer, frozen=True, kw_only=True, tag="refused"):
    """The call did not run."""


class NeedsConnection(NoAnswer, frozen=True, kw_only=True, tag="needs_connection"):
    """The person must connect an account first, at `url`.

    For an app's person `url` is None: the app makes a connect link, with `account` as its label.
    """

    connector: str
    connector_name: str
    url: str | None
    account: str | None


class Waiting(NoAnswer, frozen=True, kw_only=True):
    id: str
    url: str | None  # None for an app's person, who answers in the app
    expires_at: float


class NeedsApproval(Waiting, frozen=True, kw_only=True, tag="needs_approval"):
    """Nothing was sent. Once the person has decided, resume the call by its `id`."""


class NeedsInput(Waiting, frozen=True, kw_only=True, tag="needs_input"):
    """The server has questions for the person. Once they have answered, resume by `id`."""

    connector_name: str
    questions: dict[str, Json]


class Failed(NoAnswer, frozen=True, kw_only=True, tag="failed"):
    """The call did not run, only read, or got the JSON-RPC error in `server_error`.

    A change that got one may have partly run, so check in the service before repeating it.
    """

    server_error: Json | None


class Unknown(NoAnswer, frozen=True, kw_only=True, tag="unknown"):
    """The call was sent and its answer was lost. If it changes something, do not repeat it."""


Outcome = Answer | Refused | NeedsConnection | NeedsApproval | NeedsInput | Failed | Unknown


Seat = Literal["editor", "viewer"]


class Person(Struct, frozen=True):
    id: str
    name: str
    active: bool
    groups: list[str]
    workspaces: dict[str, Seat]
    time_zone: str | None = None


class Team(Struct, frozen=True):
    """A group or a workspace."""

    id: str
    name: str
    size: int


class Connector(Struct, frozen=True):
    id: str
    name: str
    description: str
    per_person: bool


class Access(Struct, frozen=True):
    everyone: bool
    people: list[str]
    groups: list[str]
    workspaces: list[str]


class Account(Struct, frozen=True):
    """One of a person's connections."""

    id: str
    connector: str = field(name="connector_id")
    label: str
    account: str | None
    state: str
    is_default: bool = False


class Service(Connector, frozen=True):
    """A connector as one person sees it. `reason` says why it is not usable."""

    usable: bool
    reason: str | None
    accounts: list[Account]


@dataclasses.dataclass(frozen=True)
class Token:
    token: str = dataclasses.field(repr=False)
    expires_at: float


class ConnectLink(Struct, frozen=True):
    url: str
    expires_at: float


class Card(Struct, frozen=True):
    """An approval request or an elicitation, for a person to answer.

    Show the connector, account, title, `why`, and every argument in full.
    """

    id: str
    kind: Literal["approval", "question"]
    state: str
    person: str
    conversation: str | None
    connector: str
    connector_name: str
    account: str | None
    tool: str
    title: str
    reason: str | None
    why: str
    arguments: Json | None  # None once the request has ended
    questions: dict[str, Json]
    follows_unknown: bool  # the same call was sent before, and may have run
    expires_at: float
    outside_addresses: tuple[str, ...] = ()  # highlight these in the arguments
    rule: str | None = None
    may_allow: Literal["chat", "hour"] | None = None  # offer to allow later calls for this long


class Allowance(Struct, frozen=True):
    """Until `expires_at`, calls to this tool in one conversation need no approval."""

    id: str
    connector_id: str
    tool: str
    title: str
    expires_at: float


class WriteCheck(Struct, frozen=True):
    """Whether the host must ask before its assistant writes, and the `text` for its card."""

    must_ask: bool
    text: str | None
    sources: list[str]


class FoundTool(Struct, frozen=True):
    name: str
    connector: str
    tool: str
    description: str
    input_schema: Json = field(name="inputSchema")
    signature: str | None = None  # given while scripts are on


class NamedTool(Struct, frozen=True):
    """A search result with no schema. Search for its name to get the schema."""

    name: str
    summary: str


class FoundTools(list[FoundTool]):
    """The best matches of a search. `more` names the next best."""

    def __init__(self, tools: list[FoundTool], more: list[NamedTool]) -> None:
        super().__init__(tools)
        self.more = more


class CallMade(Struct, frozen=True):
    name: str
    title: str
    connector_name: str
    arguments: Json
    outcome: Outcome
    structured: Any
    seconds: float


class Reply(Struct, frozen=True):
    """The assistant's reply. `text` is the model's Markdown, and `html` is safe to show."""

    text: str
    html: str
    calls: list[CallMade]
    needs: list[Outcome]  # what the person must do first, such as connect an account

    @property
    def structured(self) -> Any:
        """The structured content of the last call that returned some, or None."""
        return next((c.structured for c in reversed(self.calls) if c.structured is not None), None)
