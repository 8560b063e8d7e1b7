"""What goes through the pipeline: a call, the action that it resolves to, and its outcome."""

from enum import StrEnum, auto
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from trunkline.calls.arguments import ArgumentCheck
from trunkline.connections import Connection
from trunkline.connectors import Connector, Tool
from trunkline.fairness import is_large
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
from trunkline.policy.rules import Rule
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
    must_read: bool = False  # it came through `read_tool`, which refuses a change
    uncut: bool = False  # its answer goes to a script and not to a model, so it is not cut

    @classmethod
    def read(cls, connector: str, method: str, params: Json) -> "Call":
        """Build a call to one of `OTHER_READS`, with its parameters as the arguments."""
        return cls(method, params, connector, method=method)

    @property
    def connector_id(self) -> str:
        return self.connector or self.name.partition("__")[0]


class Listener(Struct):
    """Tracks whether an MCP client is still waiting for the response to its request."""

    patient_until: float  # monotonic; after this the client may have timed out silently
    has_left: bool = False  # the client cancelled the request, or closed the connection
    must_finish: bool = False  # an approved change is under way, which no cancellation stops

    def may_have_left(self) -> bool:
        return self.has_left or monotonic() > self.patient_until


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
    rules: tuple[Rule, ...] = ()  # the argument rules that apply to this tool and person
    asked_for: Json | None = None  # the assistant's own arguments, if the person has edited them
    fingerprint: str | None = None  # precomputed, to keep hashing out of write transactions
    account_name: str | None = None  # for the activity log
    # Whether the arguments are so large that work on them needs `take_turn` or `in_thread`.
    is_large: bool = False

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
        arguments = self.arguments if self.asked_for is None else self.asked_for
        return Call(self.tool.rules.name, arguments, self.connector.id, account, self.method)

    def edited(self, arguments: Json, asked_for: Json) -> "Action":
        """Return this action with the person's arguments in place of the assistant's."""
        return replace(self, arguments=arguments, asked_for=asked_for, is_large=is_large(arguments))


def source_of(connector: Connector, connection: Connection | None) -> str:
    """Return the key of a source of private content, which is one account at one server."""
    return f"{connector.id} {connection.id if connection else connector.origin}"


def stand_in(name: str, title: str = "") -> Tool:
    """Build a placeholder read-only tool, for policy to judge when no listed tool is involved."""
    rules = ToolRules(name=name, kind=ToolClass.READS, enabled=True, locked=False, ask_first=False)
    return Tool.of(rules, name, name, {"name": name, "title": title, "inputSchema": {}})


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
# Like `tools/list`, these methods only describe the server. They never need approval, and return
# nothing private.
DEFINITIONS = {"prompts/list", "resources/templates/list"}
# Clients send these methods with no user action, so they are refused if they would need approval.
UNPROMPTED = {"resources/list", "completion/complete"}


class Cause(StrEnum):
    """Why a call did not run, where policy was not what stopped it."""

    INVALID_ARGUMENTS = auto()
    RATE_LIMITED = auto()
    DENIED = auto()
    APPROVAL_EXPIRED = auto()
    APPROVAL_USED = auto()
    NO_SUCH_APPROVAL = auto()
    ACCOUNT_DISCONNECTED = auto()
    NEEDS_INPUT = auto()
    UNAVAILABLE = auto()
    UNKNOWN_OUTCOME = auto()
    BAD_ANSWER = auto()
    TIMEOUT = auto()
    REPEATED = auto()
    STEP_LIMIT = auto()
    CANCELLED = auto()
    INTERNAL_ERROR = auto()


class Answer(Struct, frozen=True, tag="answer"):
    """The server's result, which may itself report an error.

    Encode it with msgspec, since parts of a huge one are `Raw`: see `answers.with_bulk_encoded`.
    """

    result: Json  # checked and cut, and still to be labelled as external data
    connector: str
    connector_name: str
    account: str | None = None
    replayed: bool = False  # it was kept from an identical call, and nothing was sent this time

    @property
    def is_builtin(self) -> bool:
        """Whether these are Trunkline's own words, and so not external data."""
        return not self.connector


class NoAnswer(Struct, frozen=True):
    reason: str
    message: str  # a sentence in our own words, which says what to do


class Refused(NoAnswer, frozen=True, tag="refused"):
    """Policy or a limit stopped the call, and it did not run."""


class NeedsConnection(NoAnswer, frozen=True, tag="needs_connection"):
    """The person must connect or reconnect an account first."""

    connector: str
    connector_name: str
    url: str | None  # None if this person cannot make the connection on Trunkline's pages
    account: str | None = None  # the label of the account to reconnect


class Waiting(NoAnswer, frozen=True):
    """The call waits for the person, and can be resumed by `id`."""

    id: str
    url: str | None  # None for an app's people, who answer in the app
    expires_at: float


class NeedsApproval(Waiting, frozen=True, tag="needs_approval"):
    pass


class NeedsInput(Waiting, frozen=True, tag="needs_input"):
    connector_name: str
    questions: dict[str, Json]  # the server's own elicitation parameters, by key: external data


class Failed(NoAnswer, frozen=True, tag="failed"):
    """The call failed: it did not run, it was only a read, or the server returned an error."""

    server_error: Json | None = None  # the server's own JSON-RPC error: external data
    connector_name: str = ""


class Unknown(NoAnswer, frozen=True, tag="unknown"):
    """A change was sent and its answer was lost. It is never sent again by itself."""


Outcome = Answer | Refused | NeedsConnection | NeedsApproval | NeedsInput | Failed | Unknown


class Stop(Exception):
    """Raised by a stage of the pipeline to end the call with this outcome."""

    def __init__(self, outcome: Outcome, action: Action | None = None) -> None:
        self.outcome = outcome
        self.action = action  # as it was last decided, for the activity log


def unknown(what_happened: str) -> Unknown:
    """Build the outcome of a change whose answer was lost."""
    return Unknown(
        Cause.UNKNOWN_OUTCOME,
        f"{what_happened} It is unknown whether the change was made. Do not repeat it: "
        "tell the person, and check in the service first.",
    )


def name_of(outcome: Outcome) -> str:
    """Return an outcome's name, as Activity records it. An answer with `isError` is "error"."""
    if isinstance(outcome, Answer):
        return "error" if outcome.result.get("isError") else "answer"
    return str(outcome.__struct_config__.tag)
