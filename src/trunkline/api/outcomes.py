"""The broker's outcomes as tagged bodies, each with the `text` to give a model."""

from typing import get_args

from msgspec.structs import asdict

from trunkline import calls
from trunkline.assistant.prompts import result_text


class Answer(calls.Answer, frozen=True, kw_only=True, tag="answer"):
    """`result` is the MCP result, which is external data. `text` is the same, fenced."""

    text: str


class Refused(calls.Refused, frozen=True, kw_only=True, tag="refused"):
    """The call did not run. `reason` is the policy's."""

    text: str


class NeedsConnection(calls.NeedsConnection, frozen=True, kw_only=True, tag="needs_connection"):
    """Show `url`. For an app's person it is null, and the app makes a connect link."""

    text: str


class NeedsApproval(calls.NeedsApproval, frozen=True, kw_only=True, tag="needs_approval"):
    """Once the person has decided, resume the call by its `id`."""

    text: str


class NeedsInput(calls.NeedsInput, frozen=True, kw_only=True, tag="needs_input"):
    """The server has questions for the person. Once they have answered, resume by `id`."""

    text: str


class Failed(calls.Failed, frozen=True, kw_only=True, tag="failed"):
    """The call did not run, or it only read."""

    text: str


class Unknown(calls.Unknown, frozen=True, kw_only=True, tag="unknown"):
    """A change was sent and its answer was lost. Do not repeat it."""

    text: str


Outcome = Answer | Refused | NeedsConnection | NeedsApproval | NeedsInput | Failed | Unknown

_BODY_OF = {shape.__base__: shape for shape in get_args(Outcome)}


def presented(outcome: calls.Outcome) -> Outcome:
    body: Outcome = _BODY_OF[type(outcome)](**asdict(outcome), text=result_text(outcome))
    return body
