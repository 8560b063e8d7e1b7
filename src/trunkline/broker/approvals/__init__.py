"""Calls that wait for a person: for their approval, or for their answer to a server's question.

Both are rows that move only by conditional UPDATE, so each is used once, on whichever node:

    pending ──▶ approved ──▶ running ──▶ done | unknown
       │            │
       ▼            ▼
    denied or expired

A pending approval goes straight to running if, when its call is repeated, policy no longer asks.
"""

from trunkline.broker.approvals import questions
from trunkline.broker.approvals.cards import Card, answer, approve, card, deny, inbox, state
from trunkline.broker.approvals.rows import WAITING, Kind, State

__all__ = [
    "WAITING",
    "Card",
    "Kind",
    "State",
    "answer",
    "approve",
    "card",
    "deny",
    "inbox",
    "questions",
    "state",
]
