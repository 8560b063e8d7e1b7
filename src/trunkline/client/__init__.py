"""Trunkline's REST API from Python. The pydantic-ai toolset is in `trunkline.client.toolset`."""

from trunkline.client.app import AppClient, AsyncAppClient
from trunkline.client.errors import AnswerLost, TrunklineError, Unreachable
from trunkline.client.outcomes import (
    Answer,
    Failed,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Refused,
    Unknown,
)
from trunkline.client.person import AsyncPersonClient, PersonClient
from trunkline.client.records import Account, Card, ConnectLink, Reply, WriteCheck
from trunkline.client.tool_calls import tool_message

__all__ = [
    "Account",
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
