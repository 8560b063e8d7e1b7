"""Every way a tool call can end, to `match` on. Each has the `text` to give a model."""

from typing import Any

from msgspec import Struct

Json = dict[str, Any]


class Answer(Struct, frozen=True, kw_only=True, tag="answer"):
    """`result` is the MCP result, which is external data. `text` is the same, fenced."""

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
    """`url` is None for an app's person: the app makes a connect link, with `account` as label."""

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
    """The call did not run, or it only read."""

    server_error: Json | None


class Unknown(NoAnswer, frozen=True, kw_only=True, tag="unknown"):
    """The call was sent and its answer was lost. If it changes something, do not repeat it."""


Outcome = Answer | Refused | NeedsConnection | NeedsApproval | NeedsInput | Failed | Unknown
