"""The one path of a tool call, with approvals, activity, tool search and the shaping of answers."""

from trunkline.broker.calls import Action, Call
from trunkline.broker.outcomes import (
    Answer,
    Failed,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Refused,
    Unknown,
)
from trunkline.broker.pipeline import Broker
from trunkline.broker.toolbox import Toolbox

__all__ = [
    "Action",
    "Answer",
    "Broker",
    "Call",
    "Failed",
    "NeedsApproval",
    "NeedsConnection",
    "NeedsInput",
    "Outcome",
    "Refused",
    "Toolbox",
    "Unknown",
]
