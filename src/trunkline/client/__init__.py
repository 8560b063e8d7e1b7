"""Trunkline's REST API from Python. The pydantic-ai toolset is in `trunkline.client.toolset`."""

from trunkline.client.app import AppClient, AsyncAppClient
from trunkline.client.person import AsyncPersonClient, PersonClient, tool_message
from trunkline.client.records import (
    Account,
    Allowance,
    Answer,
    Card,
    ConnectLink,
    Failed,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Refused,
    Reply,
    Unknown,
    WriteCheck,
)
from trunkline.client.transport import AnswerLost, TrunklineError, Unreachable

__all__ = [
    "Account",
    "Allowance",
    "Answer",
    "AnswerLost",
    "AppClient",
    "AsyncAppClient",
    "AsyncPersonClient",
    "Card",
    "ConnectLink",
    "Failed",
    "NeedsApproval",
    "NeedsConnection",
    "NeedsInput",
    "Outcome",
    "PersonClient",
    "Refused",
    "Reply",
    "TrunklineError",
    "Unknown",
    "Unreachable",
    "WriteCheck",
    "tool_message",
]
