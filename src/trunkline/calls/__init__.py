"""The one path of a tool call, with approvals, activity, tool search and the shaping of answers."""

from trunkline.calls.call import Action, Call
from trunkline.calls.context import CallerContext
from trunkline.calls.outcomes import (
    Answer,
    Failed,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Refused,
    Unknown,
)
from trunkline.calls.pipeline import Pipeline

__all__ = [
    "Action",
    "Answer",
    "Call",
    "CallerContext",
    "Failed",
    "NeedsApproval",
    "NeedsConnection",
    "NeedsInput",
    "Outcome",
    "Pipeline",
    "Refused",
    "Unknown",
]
