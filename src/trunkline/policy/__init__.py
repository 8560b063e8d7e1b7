"""Decide who may do what, in one pure function that covers listing, searching and calling.

`decide` is the policy table: the first row that applies wins. `explain` puts its reason in words.
"""

from enum import StrEnum, auto
from typing import Literal, NamedTuple

from msgspec import Struct

from trunkline.policy import rules
from trunkline.policy.rules import NO_RULING, Rule, Ruling


class Surface(StrEnum):
    label: str  # its name on pages

    CHAT = "chat", "Chat"
    AGENT = "agent", "MCP clients"
    NOTEBOOK = "notebook", "Notebooks"
    TASK = "task", "Tasks"
    TELEGRAM = "telegram", "Telegram"
    WHATSAPP = "whatsapp", "WhatsApp"
    SLACK = "slack", "Slack"

    def __new__(cls, value: str, label: str = "") -> "Surface":
        member = str.__new__(cls, value)
        member._value_, member.label = value, label
        return member


# A new connector runs on these. Any other surface is off until an admin turns it on.
DEFAULT_SURFACES = frozenset({Surface.CHAT, Surface.AGENT, Surface.NOTEBOOK, Surface.TASK})
# The surfaces on which a person is present to approve. Only these may make changes.
ATTENDED = frozenset({Surface.CHAT, Surface.AGENT})


class ToolClass(StrEnum):
    """What a tool does, in order of strictness."""

    READS = auto()
    CHANGES = auto()
    DESTRUCTIVE = auto()

    def stricter_than(self, other: "ToolClass") -> bool:
        order = list(ToolClass)
        return order.index(self) > order.index(other)


class Access(StrEnum):
    NONE = auto()
    VIEWER = auto()
    FULL = auto()


class ConnectionState(StrEnum):
    """The state of the connection that a call would use."""

    WORKING = auto()
    MISSING = auto()
    BROKEN = auto()


class Trust(StrEnum):
    OFF = auto()
    ASK = auto()
    TRUSTED = auto()


class Verdict(StrEnum):
    RUN = auto()
    ASK = auto()
    CONNECT = auto()
    REFUSE = auto()


class Reason(StrEnum):
    NO_ACCESS = auto()
    CONNECTOR_OFF = auto()
    WRONG_SURFACE = auto()
    SWITCHED_OFF = auto()
    NOT_CONNECTED = auto()
    NEEDS_RECONNECTING = auto()
    DESTRUCTIVE = auto()
    TOOL_OFF = auto()
    READ_ONLY = auto()
    RULE = auto()
    PRIVATE_CONTENT = auto()
    ASK_FIRST = auto()
    PREFERENCE = auto()


class PolicyInput(Struct, frozen=True, kw_only=True):
    """The facts about one caller, connector and account from which a decision is made."""

    access: Access
    connector_on: bool
    all_stopped: bool = False  # all connectors are stopped; used to explain `connector_on`
    surface: Surface
    surfaces: frozenset[Surface]
    switched_on: bool
    tools_switched_off: frozenset[str]
    connection: ConnectionState
    read_only: bool  # the conversation or the token is read-only
    open_web: bool
    tainted: bool = False  # the conversation or client holds private content
    holds_other_content: bool  # some of that content is from another connector or account
    reads: Trust
    changes: Trust
    rules: tuple[Rule, ...] = ()  # the connector's rules on arguments that are for this person
    only_tools: tuple[str, ...] | None = None  # the patterns that the token is limited to
    is_service_account: bool = False


class ToolRules(Struct, frozen=True, kw_only=True, gc=False):
    """What admins and the catalog have set for one tool."""

    name: str
    kind: ToolClass
    enabled: bool
    locked: bool
    ask_first: bool
    ask_every_time: bool = False  # no allowance covers it


class ArgumentFacts(Struct, frozen=True):
    """What policy needs to know about one call's arguments."""

    outside_addresses: tuple[str, ...] = ()
    ruling: Ruling = NO_RULING


NO_ARGUMENTS = ArgumentFacts()


class Decision(Struct, frozen=True):
    verdict: Verdict
    reason: Reason | None = None
    usable: bool = False  # whether an assistant is shown the tool
    rule: str | None = None  # the name of the rule on arguments that applied


RUN = Decision(Verdict.RUN, usable=True)
ASK = {reason: Decision(Verdict.ASK, reason, usable=True) for reason in Reason}
CONNECT = {reason: Decision(Verdict.CONNECT, reason) for reason in Reason}
REFUSE = {reason: Decision(Verdict.REFUSE, reason) for reason in Reason}


def decide(
    policy_input: PolicyInput, tool: ToolRules | None, arguments: ArgumentFacts = NO_ARGUMENTS
) -> Decision:
    """Decide whether a call runs, asks, needs a connection or is refused.

    `tool` is None where there is no such tool. Listing and searching pass no `arguments`.
    """
    if policy_input.access is Access.NONE or tool is None:
        return REFUSE[Reason.NO_ACCESS]
    if not policy_input.connector_on:
        return REFUSE[Reason.CONNECTOR_OFF]
    if policy_input.surface not in policy_input.surfaces:
        return REFUSE[Reason.WRONG_SURFACE]
    if not policy_input.switched_on or tool.name in policy_input.tools_switched_off:
        return REFUSE[Reason.SWITCHED_OFF]
    if policy_input.connection is not ConnectionState.WORKING:
        missing = policy_input.connection is ConnectionState.MISSING
        return CONNECT[Reason.NOT_CONNECTED if missing else Reason.NEEDS_RECONNECTING]
    only = policy_input.only_tools
    if only is not None and not any(rules.matches_name(each, tool.name) for each in only):
        return REFUSE[Reason.NO_ACCESS]
    if tool.kind is ToolClass.DESTRUCTIVE:
        return REFUSE[Reason.DESTRUCTIVE]
    if not tool.enabled:
        return REFUSE[Reason.TOOL_OFF]
    changes = tool.kind is not ToolClass.READS
    if changes and _is_read_only(policy_input):
        return REFUSE[Reason.READ_ONLY]
    ruling = arguments.ruling
    if policy_input.rules and arguments is NO_ARGUMENTS:
        ruling = rules.apply(rules.for_tool(policy_input.rules, tool.name), None)
    decision = _run_or_ask(policy_input, tool, arguments, ruling)
    if ruling.effect:
        return Decision(decision.verdict, decision.reason, decision.usable, ruling.name)
    return decision


def _run_or_ask(
    policy_input: PolicyInput, tool: ToolRules, arguments: ArgumentFacts, ruling: Ruling
) -> Decision:
    """Apply the last rows of the table, to a tool that the caller may use."""
    if ruling.effect == "refuse":
        return REFUSE[Reason.RULE]
    if ruling.effect == "ask":
        return _ask(policy_input, Reason.RULE)
    changes = tool.kind is not ToolClass.READS
    crosses_sources = policy_input.holds_other_content and (changes or policy_input.open_web)
    could_leak = crosses_sources or (policy_input.tainted and arguments.outside_addresses)
    if could_leak and not ruling.lifts_private_content:
        return _ask(policy_input, Reason.PRIVATE_CONTENT)
    if changes and policy_input.is_service_account:
        return RUN if ruling.effect == "allow" else _ask(policy_input, Reason.ASK_FIRST)
    if (tool.locked or tool.ask_first) and ruling.effect != "allow":
        return _ask(policy_input, Reason.ASK_FIRST)
    if (policy_input.changes if changes else policy_input.reads) is not Trust.TRUSTED:
        return _ask(policy_input, Reason.PREFERENCE)
    return RUN


def _is_read_only(policy_input: PolicyInput) -> bool:
    return (
        policy_input.surface not in ATTENDED
        or policy_input.read_only
        or policy_input.access is Access.VIEWER
        or policy_input.changes is Trust.OFF
    )


def _ask(policy_input: PolicyInput, reason: Reason) -> Decision:
    """Ask the person, or refuse on a surface where nobody can answer."""
    return ASK[reason] if policy_input.surface in ATTENDED else REFUSE[reason]


class Explanation(NamedTuple):
    why: str
    remedy: str
    who: Literal["person", "admin", "nobody"]

    def __str__(self) -> str:
        return f"{self.why} {self.remedy}".strip()


RUNS = Explanation("This tool runs without asking.", "", "nobody")
# The same words for a tool that is not granted and one that does not exist.
NO_ACCESS = Explanation(
    "There is no such tool, or you do not have access to it.",
    "Check its name, or ask an admin for access.",
    "admin",
)
NEEDS_AN_ANSWER = {Reason.PRIVATE_CONTENT, Reason.ASK_FIRST, Reason.PREFERENCE}
SETTINGS = "under Settings › Connections"

BY_REASON = {
    Reason.NO_ACCESS: NO_ACCESS,
    Reason.CONNECTOR_OFF: Explanation("{name} is off.", "An admin can turn it on.", "admin"),
    Reason.WRONG_SURFACE: Explanation(
        "{name} does not run on the {surface} surface.", "An admin can allow it there.", "admin"
    ),
    Reason.SWITCHED_OFF: Explanation(
        "You switched off {name}, or this tool of it.", f"Switch it on {SETTINGS}.", "person"
    ),
    Reason.NOT_CONNECTED: Explanation(
        "You have not connected {name} yet.", "Connect it, then try again.", "person"
    ),
    Reason.NEEDS_RECONNECTING: Explanation(
        "{name} needs you to sign in again.", "Reconnect it, then try again.", "person"
    ),
    Reason.DESTRUCTIVE: Explanation(
        "This tool can destroy data, so it is never used.",
        "An admin who needs it can relabel it as a locked tool, which always asks.",
        "admin",
    ),
    Reason.TOOL_OFF: Explanation(
        "This tool is off.", "An admin can turn it on, on the Tools tab of {name}.", "admin"
    ),
    Reason.READ_ONLY: Explanation(
        "This tool changes things, and this conversation or token is read-only.",
        "Use one that allows changes.",
        "person",
    ),
    Reason.RULE: Explanation(
        "The rule “{rule}” does not allow this call.",
        "An admin can change it, on the Rules tab of {name}.",
        "admin",
    ),
    Reason.PRIVATE_CONTENT: Explanation(
        "The assistant has read private content, and this call could pass it on.",
        "Start a new conversation, or clear the mark on an MCP client, to stop being asked.",
        "person",
    ),
    Reason.ASK_FIRST: Explanation(
        "This tool is set to ask first.",
        "An admin can turn off Ask first, unless the tool is locked.",
        "admin",
    ),
    Reason.PREFERENCE: Explanation(
        "You chose to be asked before {name} is used for this.",
        f"You can choose Trusted {SETTINGS}.",
        "person",
    ),
}


def explain(decision: Decision, policy_input: PolicyInput, connector_name: str) -> Explanation:
    """Say in plain words why a decision was made, and who can change it."""
    if decision.reason is None:
        return RUNS
    why, remedy, who = BY_REASON[decision.reason]
    if decision.reason is Reason.READ_ONLY:
        why, remedy, who = _read_only(policy_input)
    elif decision.reason is Reason.RULE and decision.verdict is Verdict.ASK:
        why = "The rule “{rule}” asks about this call."
    elif decision.reason is Reason.ASK_FIRST and policy_input.is_service_account:
        why = "No rule allows this call by a service account, so its owner is asked."
        remedy = "An admin can add a rule that allows it."
    elif decision.reason is Reason.CONNECTOR_OFF and policy_input.all_stopped:
        why, remedy = "All connectors are stopped.", "An admin can turn them on, under System."
    elif decision.verdict is Verdict.REFUSE and decision.reason in NEEDS_AN_ANSWER:
        why += " Nobody can answer on the {surface} surface."
        remedy = "Ask in Trunkline's chat or an MCP client, where you can approve it."
    words = {"name": connector_name, "surface": policy_input.surface, "rule": decision.rule}
    return Explanation(why.format(**words), remedy.format(**words), who)


def _read_only(policy_input: PolicyInput) -> Explanation:
    if policy_input.surface not in ATTENDED:
        return Explanation(
            "This tool changes things, and the {surface} surface can only read.",
            "Ask for the change in Trunkline's chat or an MCP client.",
            "nobody",
        )
    if policy_input.access is Access.VIEWER:
        return Explanation(
            "This tool changes things, and you reach {name} only as a viewer of a workspace.",
            "An admin can make you an editor.",
            "admin",
        )
    if policy_input.changes is Trust.OFF:
        return Explanation(
            "You turned changes off for {name}.", f"Choose Ask {SETTINGS}.", "person"
        )
    return BY_REASON[Reason.READ_ONLY]
