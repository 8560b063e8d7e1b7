"""The facts that a decision is made from, and the decisions there are."""

from enum import StrEnum, auto

from msgspec import Struct


class Surface(StrEnum):
    CHAT = auto()
    AGENT = auto()
    NOTEBOOK = auto()
    TASK = auto()
    TELEGRAM = auto()
    WHATSAPP = auto()


# Where a person is there to answer, and so the only places where anything can be changed.
ATTENDED = frozenset({Surface.CHAT, Surface.AGENT})
DEFAULT_SURFACES = frozenset(Surface) - {Surface.TELEGRAM, Surface.WHATSAPP}


class ToolClass(StrEnum):
    """In order of strictness."""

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
    PRIVATE_CONTENT = auto()
    ASK_FIRST = auto()
    PREFERENCE = auto()


class Standing(Struct, frozen=True, kw_only=True):
    """How one caller stands with one connector."""

    access: Access
    connector_on: bool
    all_stopped: bool = False  # if so, that is why it is not on
    surface: Surface
    surfaces: frozenset[Surface]
    switched_on: bool
    tools_switched_off: frozenset[str]
    connection: ConnectionState
    read_only: bool  # the conversation or the token
    open_web: bool
    tainted: bool = False  # the conversation or client holds private content
    holds_other_content: bool  # some of it came through another connector or account
    reads: Trust
    changes: Trust


class ToolRules(Struct, frozen=True, kw_only=True):
    name: str
    kind: ToolClass
    enabled: bool
    locked: bool
    ask_first: bool


class ArgumentFacts(Struct, frozen=True):
    """What policy needs to know about one call's arguments."""

    outside_addresses: tuple[str, ...] = ()


NO_ARGUMENTS = ArgumentFacts()


class Decision(Struct, frozen=True):
    verdict: Verdict
    reason: Reason | None = None
    usable: bool = False  # whether an assistant is shown the tool
