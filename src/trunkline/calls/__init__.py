"""The pipeline of a tool call, with approvals, elicitation, taint and the built-in tools.

Start with `pipeline.py`.
"""

from trunkline.calls.call import (
    Action,
    Answer,
    Call,
    Failed,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Refused,
    Unknown,
)
from trunkline.calls.context import CallerContext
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
