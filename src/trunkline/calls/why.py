"""Answer “Why can't I use this tool?” with the policy row that applies, and who can change it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trunkline import policy
from trunkline.calls.call import Action, Call
from trunkline.calls.context import CallerContext
from trunkline.connections import Connection
from trunkline.connections.connections import default_among, labelled
from trunkline.connections.credentials import KEY_REFUSED
from trunkline.connectors import Connector, Tool
from trunkline.errors import Problem
from trunkline.policy import Decision, Explanation, Reason, Verdict

_REFUSED = Decision(Verdict.REFUSE, Reason.NO_ACCESS)
_ALL_OFF = Decision(Verdict.REFUSE, Reason.TOOL_OFF)
_NO_WORKING_KEY = Decision(Verdict.REFUSE, Reason.NEEDS_RECONNECTING)


class Why(NamedTuple):
    decision: Decision
    told: Explanation
    tool: Tool | None = None
    tool_names: Sequence[str] = ()  # the names of all the account's tools
    awaits_review: bool = False  # the account lists only definitions that nobody has accepted


async def ask(
    context: CallerContext, connector_id: str, tool_name: str = "", label: str | None = None
) -> Why:
    """Explain what policy would decide about a call.

    With no tool named, explain the most usable tool. With no account label, use the default
    account, or else the first.
    """
    connector = context.connector(connector_id.strip().lower())
    if connector is None:
        return Why(_REFUSED, policy.NO_ACCESS)
    account = _account(context.accounts(connector), label)
    if tool_name:
        why = await _about_tool(context, connector, account, tool_name)
    else:
        why = await _about_connector(context, connector, account)
    if in_practice(why.decision, connector) is _NO_WORKING_KEY:
        cause = f"The server refused {connector.name}'s key when it was last used."
        told = Explanation(cause, "An admin must enter a new one, on its Settings tab.", "admin")
        why = Why(_NO_WORKING_KEY, told, why.tool)
    return why._replace(tool_names=sorted((await context.toolset(connector, account)).by_name))


def in_practice(decision: Decision, connector: Connector) -> Decision:
    """Return policy's decision, unless the server is known to refuse the connector's shared key."""
    return _NO_WORKING_KEY if decision.usable and connector.attention == KEY_REFUSED else decision


def for_an_admin(context: CallerContext, connector: Connector, why: Why) -> Explanation:
    """Explain a decision to an admin, distinguishing a missing grant from a missing tool.

    Everyone else gets the same message for both, so that they cannot discover what exists.
    """
    person = context.person
    if why.told != policy.NO_ACCESS:
        return why.told
    if not person.active:
        return Explanation(f"{person.label} is deactivated.", "An admin can undo that.", "admin")
    if person.paused:
        remedy = "They can sign in through the provider again."
        return Explanation(f"The access of {person.label} is paused.", remedy, "admin")
    if context.connector(connector.id):
        cause = f"{person.label} has {connector.name}, but it offers them no such tool."
        return Explanation(cause, "Check the name against its list of tools.", "admin")
    where = " in this workspace" if context.caller.workspace_id else ""
    cause = f"{connector.name} is not granted to {person.label}{where}."
    return Explanation(cause, "An admin can grant it, on its Access tab.", "admin")


async def _about_tool(
    context: CallerContext, connector: Connector, account: Connection | None, typed: str
) -> Why:
    toolset = await context.toolset(connector, account)
    tool = toolset.find(typed, exposed=False) or toolset.find(typed, exposed=True)
    tool = tool or _meant(toolset.by_name.values(), typed)
    name, label = tool.rules.name if tool else typed, account.label if account else None
    action = await context.resolve(Call(name, {}, connector.id, label))
    if isinstance(action, Action):
        return Why(action.decision, action.explanation, tool)
    wanted = typed.strip().casefold().replace(" ", "_")
    if any(wanted in map(str.casefold, names) for names in toolset.unaccepted.items()):
        return _awaiting_review(connector, "this tool")
    return Why(_REFUSED, policy.NO_ACCESS)


async def _about_connector(
    context: CallerContext, connector: Connector, account: Connection | None
) -> Why:
    whole = context.judge_connector(connector, account)
    actions = await context.judge(connector, account)
    reads_as_a_whole = any(it.decision == whole.decision and not it.changes for it in actions)
    if reads_as_a_whole or not whole.decision.usable:
        return Why(whole.decision, whole.explanation)
    if on := [action for action in actions if action.tool.rules.enabled]:
        best = min(on, key=lambda action: (not action.decision.usable, action.changes))
        return Why(best.decision, best.explanation, best.tool)
    toolset = await context.toolset(connector, account)
    if toolset.unaccepted:
        return _awaiting_review(connector, "its tools")
    if actions or toolset.new:
        cause = f"Every tool of {connector.name} is off."
        return Why(_ALL_OFF, Explanation(cause, "An admin can turn some on.", "admin"))
    cause = f"{connector.name} lists no tools for this account."
    return Why(_REFUSED, Explanation(cause, "An admin can read its tools again.", "admin"))


def _awaiting_review(connector: Connector, what: str) -> Why:
    cause = f"{connector.name} has changed {what}, and the change awaits review."
    remedy = f"An admin can accept it, on the Tools tab of {connector.name}."
    return Why(_REFUSED, Explanation(cause, remedy, "admin"), awaits_review=True)


def _account(held: Sequence[Connection], label: str | None) -> Connection | None:
    if not (held and label):
        return default_among(held) or next(iter(held), None)
    if found := labelled(held, label):
        return found
    labels = ", ".join(account.label for account in held)
    raise Problem(f"There is no such account. They are: {labels}.", field="account")


def _meant(tools: Iterable[Tool], typed: str) -> Tool | None:
    """Find a tool by the server's name for it, the assistant's, or its title."""
    wanted = typed.strip().casefold()
    for tool in tools:
        if wanted in map(str.casefold, (tool.rules.name, tool.exposed_name, tool.title)):
            return tool
    return None
