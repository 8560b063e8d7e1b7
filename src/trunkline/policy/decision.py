"""The policy table. The first row that applies wins."""

from trunkline.policy.terms import (
    ATTENDED,
    NO_ARGUMENTS,
    Access,
    ArgumentFacts,
    ConnectionState,
    Decision,
    Reason,
    Standing,
    ToolClass,
    ToolRules,
    Trust,
    Verdict,
)

RUN = Decision(Verdict.RUN, usable=True)
ASK = {reason: Decision(Verdict.ASK, reason, usable=True) for reason in Reason}
CONNECT = {reason: Decision(Verdict.CONNECT, reason) for reason in Reason}
REFUSE = {reason: Decision(Verdict.REFUSE, reason) for reason in Reason}


def decide(
    standing: Standing, tool: ToolRules | None, arguments: ArgumentFacts = NO_ARGUMENTS
) -> Decision:
    """Decide whether a call runs, asks, needs a connection or is refused.

    `tool` is None where there is no such tool. Listing and searching pass no `arguments`.
    """
    if standing.access is Access.NONE or tool is None:
        return REFUSE[Reason.NO_ACCESS]
    if not standing.connector_on:
        return REFUSE[Reason.CONNECTOR_OFF]
    if standing.surface not in standing.surfaces:
        return REFUSE[Reason.WRONG_SURFACE]
    if not standing.switched_on or tool.name in standing.tools_switched_off:
        return REFUSE[Reason.SWITCHED_OFF]
    if standing.connection is not ConnectionState.WORKING:
        missing = standing.connection is ConnectionState.MISSING
        return CONNECT[Reason.NOT_CONNECTED if missing else Reason.NEEDS_RECONNECTING]
    if tool.kind is ToolClass.DESTRUCTIVE:
        return REFUSE[Reason.DESTRUCTIVE]
    if not tool.enabled:
        return REFUSE[Reason.TOOL_OFF]
    changes = tool.kind is not ToolClass.READS
    if changes and _is_read_only(standing):
        return REFUSE[Reason.READ_ONLY]
    crosses_sources = standing.holds_other_content and (changes or standing.open_web)
    if crosses_sources or (standing.tainted and arguments.outside_addresses):
        return _ask(standing, Reason.PRIVATE_CONTENT)
    if tool.locked or tool.ask_first:
        return _ask(standing, Reason.ASK_FIRST)
    if (standing.changes if changes else standing.reads) is not Trust.TRUSTED:
        return _ask(standing, Reason.PREFERENCE)
    return RUN


def _is_read_only(standing: Standing) -> bool:
    return (
        standing.surface not in ATTENDED
        or standing.read_only
        or standing.access is Access.VIEWER
        or standing.changes is Trust.OFF
    )


def _ask(standing: Standing, reason: Reason) -> Decision:
    """Where nobody can answer, to ask is to refuse."""
    return ASK[reason] if standing.surface in ATTENDED else REFUSE[reason]
