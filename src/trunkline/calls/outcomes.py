"""Every way in which a call can end. The pipeline returns one, and an interface presents it."""

from enum import StrEnum, auto

from msgspec import Struct

from trunkline.protocol import Json


class Cause(StrEnum):
    """Why a call did not run, where policy was not what stopped it."""

    INVALID_ARGUMENTS = auto()
    RATE_LIMITED = auto()
    DENIED = auto()
    APPROVAL_EXPIRED = auto()
    APPROVAL_USED = auto()
    NO_SUCH_APPROVAL = auto()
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
    """The server's result, which may itself report an error."""

    result: Json  # checked and cut, and still to be labelled as external data
    connector: str
    connector_name: str
    account: str | None = None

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
    url: str | None  # None where it is not for this person to do on Trunkline's pages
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
    """The call did not run, or it only read."""

    server_error: Json | None = None  # the server's own JSON-RPC error: external data
    connector_name: str = ""


class Unknown(NoAnswer, frozen=True, tag="unknown"):
    """A change was sent and its answer was lost. It is never sent again by itself."""


Outcome = Answer | Refused | NeedsConnection | NeedsApproval | NeedsInput | Failed | Unknown


class Stop(Exception):
    """Raised by a stage of the pipeline to end the call with this outcome."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def unknown(what_happened: str) -> Unknown:
    """Build the outcome of a change whose answer was lost."""
    return Unknown(
        Cause.UNKNOWN_OUTCOME,
        f"{what_happened} It is unknown whether the change was made. Do not repeat it: "
        "tell the person, and check in the service first.",
    )


def name_of(outcome: Outcome) -> str:
    """Return the word for an outcome, which is "error" for an answer that reports one."""
    if isinstance(outcome, Answer) and outcome.result.get("isError"):
        return "error"
    return str(outcome.__struct_config__.tag)
