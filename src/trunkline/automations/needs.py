"""Work out why a task cannot do its work: the needs that a person can fix, and the failures.

A model is not given a tool that it cannot use, so it often answers without running into the
problem. A task therefore remembers what its runs have used, and all of that is checked after each
run.
"""

from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from msgspec.structs import replace

from trunkline.assistant import Reply, mentions
from trunkline.assistant.unattended import ToolCall
from trunkline.automations.runs import Need, Run
from trunkline.automations.tasks import Task, ToolUse
from trunkline.calls import (
    Action,
    Answer,
    Call,
    CallerContext,
    Failed,
    NeedsConnection,
    Outcome,
    Refused,
    visible_tools,
)
from trunkline.calls.call import Cause, NoAnswer, name_of
from trunkline.calls.context import WHOLE_CONNECTOR_REASONS
from trunkline.connectors import Connector
from trunkline.policy import NEEDS_AN_ANSWER, Reason, Verdict

_OUTAGES = (Cause.UNAVAILABLE, Cause.TIMEOUT, Cause.RATE_LIMITED, Cause.INTERNAL_ERROR)
_FIXABLE_BY_A_PERSON = (*NEEDS_AN_ANSWER, *WHOLE_CONNECTOR_REASONS, Reason.TOOL_OFF)
_OR_SAVE = "save the task again to go on without it."


def blocking_events(context: CallerContext, connector_id: str) -> Need | None:
    """Return why this connector's events cannot go to the person's tasks now, if they cannot."""
    blocked = context.refusal_for(connector_id)
    if blocked and blocked.reason == Reason.NO_ACCESS:
        message = (
            f"You no longer have the {connector_id} connector, so its events do not reach this "
            "task. Ask an admin for access."
        )
        return Need(message, None, "", connector_id)
    if blocked is None:
        return None
    return replace(_why(context, connector_id, blocked.message), connector=connector_id)


def before_events(context: CallerContext, connector_id: str, with_url: set[str]) -> Need | None:
    """Return why a task that listens to this connector would never be triggered, if so."""
    blocked, connector = blocking_events(context, connector_id), context.connector(connector_id)
    if blocked or connector is None or connector_id in with_url:
        return blocked
    message, path = f"{connector.name} has no event URL yet, so nothing starts this task.", None
    if context.person.is_admin and not connector.owner_id:
        path = f"/admin/connectors/{connector.id}/events"
    elif connector.auth.per_person and (accounts := context.accounts(connector)):
        path = f"/settings/connections/{accounts[0].id}/events"
    if path is None:
        return Need(f"{message} Ask an admin for one.", None, "")
    return Need(message, context.page(path), "Create one")


async def tools_used(context: CallerContext, reply: Reply) -> list[ToolUse]:
    """Return the tools that answered in this run, each with the account used."""
    found: list[ToolUse] = []
    answered = [Call(c.name, c.arguments) for c in reply.calls if isinstance(c.outcome, Answer)]
    in_scripts = {it.name for c in reply.calls for it in c.script_calls if it.state == "answer"}
    for call in [*answered, *map(Call, sorted(in_scripts))]:
        if isinstance(action := await context.resolve(call), Action):
            own = action.connection if action.connector.auth.per_person else None
            account = (own.id, own.label) if own else ()
            found.append(ToolUse(action.connector.id, action.tool.rules.name, *account))
    return list(dict.fromkeys(found))


async def after(context: CallerContext, task: Task, reply: Reply) -> tuple[Need, ...]:
    """Return a run's needs: those that it ran into, and those of tools that it was not given."""
    wanted = [need.connector for need in reply.needs if isinstance(need, NeedsConnection)]
    if not any(isinstance(call.outcome, Answer) for call in reply.calls):
        wanted += mentions.in_words(context.granted(), task.prompt)
    found = await _current_needs(context, task, wanted)
    seen: list[tuple[str, Outcome]] = [("", outcome) for outcome in reply.needs]
    seen += [(call.connector, call.outcome) for call in reply.calls]
    for need in filter(None, (_need(context, *each) for each in seen)):
        if not any(_is_same(need, known) for known in found):
            found.append(need)
    return tuple(found)


async def unsettled(context: CallerContext, task: Task, run: Run) -> list[Need]:
    """Return the run's needs, without those that have been fixed since."""
    about = [need.connector for need in run.result.needs if need.connector]
    now = await _current_needs(context, task, about) if about else []
    if task.on_event and (blocked := blocking_events(context, task.on_event)):
        now.append(blocked)
    still = [need for need in now if need.connector in about]
    return still + [need for need in run.result.needs if need.connector is None]


def failure(reply: Reply, needs: Sequence[Need]) -> str | None:
    """Return why the run's answer cannot be relied on, whatever the model wrote, or None.

    A mistake that the model recovered from is not a failure.
    """
    by_connector: dict[str, list[ToolCall]] = {}
    for call in reply.calls:
        by_connector.setdefault(call.connector, []).append(call)
    if len(by_connector) > 1 or needs:
        # Ignore calls to unknown tools, which the model corrected or a need explains.
        by_connector.pop("", None)
    found = [*map(_failure_at, by_connector.values()), reply.stopped_because]
    return " ".join(dict.fromkeys(filter(None, found))) or None


def _failure_at(calls: list[ToolCall]) -> str | None:
    """Describe an outage at one connector, or that no call to it succeeded. Otherwise None."""
    name = calls[0].connector_name
    for last in {call.name: call.outcome for call in calls}.values():
        is_down = isinstance(last, Failed) and last.server_error is None
        if isinstance(last, NoAnswer) and (is_down or last.reason in _OUTAGES):
            is_named = name in last.message
            return last.message if is_named else f"{name}: {last.message}"
    if any(name_of(call.outcome) == "answer" for call in calls):
        return None
    if any(_is_error(call.outcome) for call in calls):
        return f"No call to {name or 'a tool'} succeeded."
    return None


def _is_error(outcome: Outcome) -> bool:
    if isinstance(outcome, Refused):
        return outcome.reason in (Cause.INVALID_ARGUMENTS, Reason.NO_ACCESS)
    return name_of(outcome) in ("error", "failed")


async def _current_needs(context: CallerContext, task: Task, wanted: Iterable[str]) -> list[Need]:
    """Return what now blocks the connectors that the task depends on, and those `wanted`."""
    named = mentions.mentioned(context.granted(), task.prompt)
    found: list[Need] = []
    for connector_id in sorted({*task.connectors_used, *named, *wanted}):
        if connector := context.connector(connector_id):
            here = await _at_connector(context, task, connector)
        elif connector_id in task.connectors_used:
            message = (
                f"You no longer have the {connector_id} connector, which this task relies on. "
                f"Ask an admin for access, or {_OR_SAVE}"
            )
            here = [_edit(context, task, message)]
        else:
            continue
        found += [replace(need, connector=connector_id) for need in dict.fromkeys(here)]
    return found


async def _at_connector(context: CallerContext, task: Task, connector: Connector) -> list[Need]:
    """Return what now stops the task from using one connector, its accounts or its tools."""
    uses = [use for use in task.tools_used if use.connector == connector.id]
    accounts = context.judge_accounts(connector)
    labels = {_label_now(context, connector, use) for use in uses}
    used = [each for each in accounts if each.connection and each.connection.label in labels]
    stopped = [
        _need(context, connector.id, context.stopped(action))
        for action in used or accounts
        if action.decision.verdict is not Verdict.RUN
    ]
    if stopped:
        return list(filter(None, stopped))
    if not uses and not await visible_tools.usable(context, connector):
        return [_why(context, connector.id, f"{connector.name} has no tool that a task can use.")]
    return [need for use in uses if (need := await _at_tool(context, task, connector, use))]


async def _at_tool(
    context: CallerContext, task: Task, connector: Connector, use: ToolUse
) -> Need | None:
    """Return what now stops the task from calling a tool that it has used, if anything."""
    label = _label_now(context, connector, use)
    action = await context.resolve(Call(use.tool, connector=connector.id, account=label))
    if isinstance(action, Refused) and action.reason == Cause.INVALID_ARGUMENTS:
        message = (
            f"This task reads your {connector.name} account “{label}”, which is no longer "
            f"connected. Connect it under that name, or {_OR_SAVE}"
        )
        return _edit(context, task, message)
    if isinstance(action, Refused):
        message = f"{connector.name} no longer has {use.tool}, a tool that this task uses."
        need = _edit(context, task, f"{message} Tell an admin, or {_OR_SAVE}")
    elif action.decision.verdict is not Verdict.RUN:
        message = f"This task uses {use.tool} of {connector.name}. {action.explanation}"
        need = _why(context, connector.id, f"{message} Or {_OR_SAVE}", tool=use.tool)
    else:
        return None
    return replace(need, tool=use.tool)


def _label_now(context: CallerContext, connector: Connector, use: ToolUse) -> str | None:
    """Return the current label of the account that was used, which may have been renamed."""
    same = (held.label for held in context.accounts(connector) if held.id == use.connection_id)
    return next(same, use.label)


def _is_same(seen: Need, known: Need) -> bool:
    return (seen.url is not None and seen.url == known.url) or seen.message in known.message


def _edit(context: CallerContext, task: Task, message: str) -> Need:
    return Need(message, context.page(f"/tasks/{task.id}/edit"), "Edit the task")


def _need(context: CallerContext, connector_id: str, outcome: Outcome) -> Need | None:
    if isinstance(outcome, NeedsConnection):
        verb = "Connect" if outcome.reason == Reason.NOT_CONNECTED else "Reconnect"
        return Need(outcome.message, outcome.url, f"{verb} {outcome.connector_name}")
    if isinstance(outcome, Refused) and outcome.reason == Cause.NEEDS_INPUT:
        return Need(outcome.message, context.page("/chat"), "Open the chat")
    if isinstance(outcome, Refused) and outcome.reason in _FIXABLE_BY_A_PERSON:
        return _why(context, connector_id, outcome.message)
    return None


def _why(context: CallerContext, connector_id: str, message: str, **about: str) -> Need:
    """Return a need that links to the page which explains the policy's decision."""
    query = urlencode({"connector": connector_id, "surface": "task", **about})
    return Need(message, context.page(f"/why?{query}"), "See why")
