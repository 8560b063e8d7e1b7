"""Each reason in plain words: what applied, and who can change it."""

from typing import Literal, NamedTuple

from trunkline.policy.terms import (
    ATTENDED,
    Access,
    Decision,
    Reason,
    Standing,
    Trust,
    Verdict,
)


class Explanation(NamedTuple):
    why: str
    remedy: str
    who: Literal["person", "admin", "nobody"]

    def __str__(self) -> str:
        return f"{self.why} {self.remedy}".strip()


RUNS = Explanation("This tool runs without asking.", "", "nobody")
# The same words for a tool that is not granted and one that does not exist.
NO_ACCESS = Explanation(
    "There is no such tool, or you do not have access to it.",
    "Check its name, or ask an admin for access.",
    "admin",
)
NEEDS_AN_ANSWER = {Reason.PRIVATE_CONTENT, Reason.ASK_FIRST, Reason.PREFERENCE}
SETTINGS = "under Settings › Connections"

BY_REASON = {
    Reason.NO_ACCESS: NO_ACCESS,
    Reason.CONNECTOR_OFF: Explanation("{name} is off.", "An admin can turn it on.", "admin"),
    Reason.WRONG_SURFACE: Explanation(
        "{name} does not run on the {surface} surface.", "An admin can allow it there.", "admin"
    ),
    Reason.SWITCHED_OFF: Explanation(
        "You switched off {name}, or this tool of it.", f"Switch it on {SETTINGS}.", "person"
    ),
    Reason.NOT_CONNECTED: Explanation(
        "You have not connected {name} yet.", "Connect it, then try again.", "person"
    ),
    Reason.NEEDS_RECONNECTING: Explanation(
        "{name} needs you to sign in again.", "Reconnect it, then try again.", "person"
    ),
    Reason.DESTRUCTIVE: Explanation(
        "This tool can destroy data, so it is never used.",
        "An admin who needs it can relabel it as a locked tool, which always asks.",
        "admin",
    ),
    Reason.TOOL_OFF: Explanation(
        "This tool is off.", "An admin can turn it on, on the Tools tab of {name}.", "admin"
    ),
    Reason.READ_ONLY: Explanation(
        "This tool changes things, and this conversation or token is read-only.",
        "Use one that allows changes.",
        "person",
    ),
    Reason.PRIVATE_CONTENT: Explanation(
        "The assistant has read private content, and this call could pass it on.",
        "Start a new conversation, or clear the mark on an MCP client, to stop being asked.",
        "person",
    ),
    Reason.ASK_FIRST: Explanation(
        "This tool is set to ask first.",
        "An admin can turn off Ask first, unless the tool is locked.",
        "admin",
    ),
    Reason.PREFERENCE: Explanation(
        "You chose to be asked before {name} is used for this.",
        f"You can choose Trusted {SETTINGS}.",
        "person",
    ),
}


def explain(decision: Decision, standing: Standing, connector_name: str) -> Explanation:
    if decision.reason is None:
        return RUNS
    why, remedy, who = BY_REASON[decision.reason]
    if decision.reason is Reason.READ_ONLY:
        why, remedy, who = _read_only(standing)
    elif decision.reason is Reason.CONNECTOR_OFF and standing.all_stopped:
        why, remedy = "All connectors are stopped.", "An admin can turn them on, under System."
    elif decision.verdict is Verdict.REFUSE and decision.reason in NEEDS_AN_ANSWER:
        why += " Nobody can answer on the {surface} surface."
        remedy = "Ask in Trunkline's chat or an MCP client, where you can approve it."
    words = {"name": connector_name, "surface": standing.surface}
    return Explanation(why.format(**words), remedy.format(**words), who)


def _read_only(standing: Standing) -> Explanation:
    if standing.surface not in ATTENDED:
        return Explanation(
            "This tool changes things, and the {surface} surface can only read.",
            "Ask for the change in Trunkline's chat or an MCP client.",
            "nobody",
        )
    if standing.access is Access.VIEWER:
        return Explanation(
            "This tool changes things, and you reach {name} only as a viewer of a workspace.",
            "An admin can make you an editor.",
            "admin",
        )
    if standing.changes is Trust.OFF:
        return Explanation(
            "You turned changes off for {name}.", f"Choose Ask {SETTINGS}.", "person"
        )
    return BY_REASON[Reason.READ_ONLY]
