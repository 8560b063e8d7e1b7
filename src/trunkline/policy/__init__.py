"""Who may do what: one pure decision for listing, searching and calling."""

from trunkline.policy.decision import decide
from trunkline.policy.explanations import NO_ACCESS, Explanation, explain
from trunkline.policy.terms import (
    ATTENDED,
    DEFAULT_SURFACES,
    NO_ARGUMENTS,
    Access,
    ArgumentFacts,
    ConnectionState,
    Decision,
    Reason,
    Standing,
    Surface,
    ToolClass,
    ToolRules,
    Trust,
    Verdict,
)

__all__ = [
    "ATTENDED",
    "DEFAULT_SURFACES",
    "NO_ACCESS",
    "NO_ARGUMENTS",
    "Access",
    "ArgumentFacts",
    "ConnectionState",
    "Decision",
    "Explanation",
    "Reason",
    "Standing",
    "Surface",
    "ToolClass",
    "ToolRules",
    "Trust",
    "Verdict",
    "decide",
    "explain",
]
