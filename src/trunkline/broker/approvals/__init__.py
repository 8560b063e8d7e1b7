"""Calls that wait for a person's approval."""

from trunkline.broker.approvals.cards import Card, answer, approve, card, deny, inbox, state
from trunkline.broker.pending import WAITING, Kind, State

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
    "state",
]
