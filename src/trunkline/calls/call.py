"""A call as an interface hands it over, and the action that it resolves to."""

from msgspec import Struct

from trunkline.calls.arguments import ArgumentCheck
from trunkline.connections import Connection
from trunkline.connectors import Connector, Tool
from trunkline.policy import (
    NO_ARGUMENTS,
    ArgumentFacts,
    Decision,
    Explanation,
    PolicyInput,
    ToolClass,
    ToolRules,
    Verdict,
    explain,
)
from trunkline.protocol import Json

TOOLS_CALL = "tools/call"
ACCOUNT_ARGUMENT = "trunkline_account"


class Call(Struct, frozen=True, omit_defaults=True):
    """A request to call a tool, or to make one of the other reads that policy covers.

    `name` is `<connector id>__<tool>` or, where `connector` is given, the server's own name.
    """

    name: str
    arguments: Json = {}
    connector: str | None = None
    account: str | None = None
    method: str = TOOLS_CALL
    resumes: str | None = None  # the id of the approval or elicitation that this follows

    @classmethod
    def read(cls, connector: str, method: str, params: Json) -> "Call":
        """Build a call to one of `OTHER_READS`, with its parameters as the arguments."""
        return cls(method, params, connector, method=method)

    @property
    def connector_id(self) -> str:
        return self.connector or self.name.partition("__")[0]


class Action(Struct, frozen=True):
    """A call resolved to its connector, account and tool, with policy's decision about it."""

    connector: Connector
    connection: Connection | None
    tool: Tool
    policy_input: PolicyInput
    decision: Decision
    method: str = TOOLS_CALL
    arguments: Json = {}
    facts: ArgumentFacts = NO_ARGUMENTS
    check: ArgumentCheck | None = None  # set by `resolve`, for a tool that may be used

    @property
    def asks(self) -> bool:
        return self.decision.verdict is Verdict.ASK and self.method not in DEFINITIONS

    @property
    def changes(self) -> bool:
        return self.tool.rules.kind is not ToolClass.READS

    @property
    def explanation(self) -> Explanation:
        return explain(self.decision, self.policy_input, self.connector.name)

    @property
    def source(self) -> str:
        return source_of(self.connector, self.connection)

    @property
    def call(self) -> Call:
        """The call that resolves to this action again, with its account spelled out."""
        account = self.connection.label if self.connection else None
        return Call(self.tool.rules.name, self.arguments, self.connector.id, account, self.method)


def source_of(connector: Connector, connection: Connection | None) -> str:
    """Return the key of a source of private content, which is one account at one server."""
    return f"{connector.id} {connection.id if connection else connector.origin}"


def stand_in(name: str, title: str = "") -> Tool:
    """Build a placeholder reading tool, for policy to judge where no listed tool is involved."""
    rules = ToolRules(name=name, kind=ToolClass.READS, enabled=True, locked=False, ask_first=False)
    return Tool(rules, name, name, {"name": name, "title": title, "inputSchema": {}})


OTHER_READS = {
    method: stand_in(method, title)
    for method, title in {
        "resources/list": "List resources",
        "resources/templates/list": "List resource templates",
        "resources/read": "Read a resource",
        "prompts/list": "List prompts",
        "prompts/get": "Get a prompt",
        "completion/complete": "Complete an argument",
    }.items()
}
# Like a list of tools, these only describe the server, so they never ask and hold nothing private.
DEFINITIONS = {"prompts/list", "resources/templates/list"}
# Clients send these by themselves. Where policy would ask the person, they are refused instead.
UNPROMPTED = {"resources/list", "completion/complete"}
