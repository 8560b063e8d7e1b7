"""Run a task as its owner on the `task` surface, and report how the run ended.

A run only reads, so if its node dies another starts the same run over. Only the latest attempt may
end the run, and an attempt that has been superseded stops itself.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import select

from trunkline import settings
from trunkline.assistant import Assistant, markdown
from trunkline.automations import deliveries, needs, runs, tasks, webhooks
from trunkline.automations.events import Event
from trunkline.automations.runs import Result, Run, RunState, Step, Trigger
from trunkline.automations.tables import run_rows, task_rows
from trunkline.automations.tasks import Task, ToolUse
from trunkline.calls.call import name_of
from trunkline.clock import HOUR
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.identity import Person, accounts
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job, Retry
from trunkline.wording import counted

# The job kind that sends a text to a person's linked chats. The text is the job's secret. The
# payload has `person_id`, the `connectors` whose content the text may hold, and a `url` to read it
# at.
MESSAGE = "person.message"
QUIET_SECONDS = HOUR

# Returns the names of a person's linked channels. Injected, since we may not import `channels`.
LinkedChats = Callable[[Tx, str], Sequence[str]]


log = logging.getLogger(__name__)


RETRY_AFTER = (60, 600)
LONGEST_RUN_MINUTES = 30
WATCH_SECONDS = 1.0


class _Attempt(NamedTuple):
    task: Task
    run: Run
    events: list[Event]


class Runner:
    """The handler of the `RUN` job."""

    def __init__(self, core: Core, assistant: Assistant, chats: LinkedChats) -> None:
        self._core, self._assistant, self._chats = core, assistant, chats

    async def __call__(self, job: Job) -> None:
        attempt = await self._core.db.write(self._begin, job)
        if attempt is None:
            return
        work = asyncio.create_task(self._result(job, attempt))
        try:
            while not (await asyncio.wait([work], timeout=WATCH_SECONDS))[0]:
                if not await self._core.db.read(_may_go_on, job):
                    break
        finally:
            work.cancel()
            await asyncio.wait([work])
        result, for_chat = None if work.cancelled() else work.result(), ""
        if result and attempt.task.to_chat:  # convert here, as it is too slow for `_end`
            for_chat = await asyncio.to_thread(markdown.to_plain_text, result.text)
        await self._core.db.write(self._end, job, result, for_chat)

    async def _result(self, job: Job, attempt: _Attempt) -> Result:
        try:
            async with asyncio.timeout(LONGEST_RUN_MINUTES * 60):
                return await self._ask(attempt)
        except TimeoutError:
            return Result(error=f"It was stopped after {LONGEST_RUN_MINUTES} minutes.")
        except Problem as problem:
            is_transient = isinstance(problem, Unavailable) and await self._assistant.model.choice()
            # Do not retry a manual run: its owner is watching, and wants the error at once.
            if is_transient and attempt.run.cause is not Trigger.MANUAL and _has_retries(job):
                await self._core.db.write(_note_retry, job, problem)
                raise Retry(RETRY_AFTER[job.attempt - 1]) from None
            return Result(error=problem.message)
        except Exception as error:
            log.error("Run %d of a task failed with %s", attempt.run.number, type(error).__name__)
            return Result(error="Trunkline met a fault of its own. Run it again, or tell an admin.")

    async def _ask(self, attempt: _Attempt) -> Result:
        task, _, events = attempt
        context = await self._core.pipeline.open(task.caller)
        for connector_id in {event.connector_id for event in events}:
            if blocked := needs.blocking_events(context, connector_id):
                return Result(needs=(blocked,))
        names = {connector.id: connector.name for connector in context.granted()}
        owner = context.person
        external = [(f"{names[e.connector_id]} event", _described(e, owner.zone)) for e in events]
        zone = task.schedule.time_zone if task.schedule else "UTC"
        reply = await self._assistant.ask(
            task.caller, task.prompt, external=external, time_zone=zone
        )
        steps = [
            Step(call.connector, call.connector_name, call.title, name_of(call.outcome))
            for call in reply.calls
        ]
        in_scripts = dict.fromkeys(each for call in reply.calls for each in call.script_calls)
        steps += [Step(it.connector, it.connector_name, it.title, it.state) for it in in_scripts]
        tried = {step.connector for step in steps if step.outcome != "refused"} - {""}
        tools = await needs.tools_used(context, reply)
        task = await self._core.db.write(_note_uses, task, tried, tools)
        waiting = await needs.after(await self._core.pipeline.open(task.caller), task, reply)
        answered = {
            step.connector for step in steps if step.outcome in ("answer", "error", "failed")
        }
        sources = sorted(answered.union(event.connector_id for event in events) - {""})
        return Result(
            text=reply.text,
            error=needs.failure(reply, waiting),
            needs=waiting,
            steps=tuple(steps),
            sources=tuple(sources),
        )

    def _begin(self, tx: Tx, job: Job) -> _Attempt | None:
        """Mark the run as running and load its events. Return None if there is nothing to do."""
        task, run = _lock_run(tx, job)
        if not (task and run and run.attempt < job.attempt):
            return None
        begun = {"attempt": job.attempt, "started_at": tx.now, "result": Result()}
        runs.update(tx, run.number, state=RunState.RUNNING, **begun)
        if run.state is RunState.QUEUED:
            runs.take_events(tx, task, run, settings.read(tx).longest_answer)
        events = runs.events_of(tx, run)
        if not accounts.get(tx, task.person_id).has_access or (
            (run.cause is Trigger.EVENT or task.on_event) and not events
        ):
            self._end(tx, job, None)
            return None
        if job.attempt > len(RETRY_AFTER) + 1:
            self._end(tx, job, Result(error="Trunkline stopped each time that it tried this run."))
            return None
        return _Attempt(task, run, events)

    def _end(self, tx: Tx, job: Job, result: Result | None, for_chat: str = "") -> None:
        """Store and report the result, if this is still the latest attempt. None means stopped."""
        task, run = _lock_run(tx, job)
        if not (task and run and run.attempt == job.attempt):
            return
        owner = accounts.get(tx, task.person_id)
        if not owner.has_access:
            runs.drop_waiting_events(tx, task)
        if result is None or not owner.has_access:
            runs.end(tx, task, run, RunState.STOPPED, Result())
            return
        state = (
            RunState.FAILED
            if result.error
            else RunState.NEEDS_YOU
            if result.needs
            else RunState.DONE
        )
        runs.end(tx, task, run, state, result)
        _report(tx, self._chats, owner, task, run, state, result, for_chat)


def _has_retries(job: Job) -> bool:
    return job.attempt <= len(RETRY_AFTER)


def _lock_run(tx: Tx, job: Job) -> tuple[Task | None, Run | None]:
    """Lock the job's task, and return it with the run if that is still open."""
    task = tasks.lock(tx, job.payload["task_id"])
    found = runs.where(tx, run_rows.c.number == job.payload["run"], run_rows.c.state.in_(runs.OPEN))
    return task, found[0] if found else None


def _note_uses(tx: Tx, ran: Task, connectors: set[str], tools: list[ToolUse]) -> Task:
    """Add to what the task depends on, unless its prompt was rewritten during the run."""
    task = tasks.lock(tx, ran.id)
    if task is None or task.prompt != ran.prompt:
        return ran
    earlier = [use for use in task.tools_used if not any(map(use.is_like, tools))]
    relied_on = sorted(connectors.union(task.connectors_used))
    tasks.update(tx, task, connectors_used=relied_on, tools_used=earlier + tools)
    return tasks.own(tx, task.person_id, task.id)


def _note_retry(tx: Tx, job: Job, problem: Problem) -> None:
    _, run = _lock_run(tx, job)
    if run and run.attempt == job.attempt:
        wait = counted(RETRY_AFTER[job.attempt - 1] // 60, "minute")
        note = f"{problem.message} It will be retried after {wait}."
        runs.update(tx, run.number, result=Result(error=note))


def _may_go_on(tx: Tx, job: Job) -> bool:
    """Return False once the run is stopped, deleted or taken over, or its owner deactivated."""
    owner = select(task_rows.c.person_id).join(run_rows)
    ours = (run_rows.c.number == job.payload["run"]) & (run_rows.c.attempt == job.attempt)
    person_id = tx.scalar(owner.where(ours, run_rows.c.state.in_(runs.OPEN)))
    return any(person.has_access for person in accounts.by_ids(tx, [person_id]).values())


def _described(event: Event, zone: ZoneInfo) -> str:
    kind = f" ({event.content.kind})" if event.content.kind else ""
    received = datetime.fromtimestamp(event.received_at, zone).isoformat(timespec="seconds")
    return f"Received at {received}{kind}:\n{event.content.text}"


def _report(
    tx: Tx,
    chats: LinkedChats,
    owner: Person,
    task: Task,
    run: Run,
    state: RunState,
    result: Result,
    for_chat: str,
) -> None:
    """Send a run's result to the task's webhook and its owner's linked chats.

    `for_chat` is the result's text without its Markdown.
    """
    page = f"{settings.read(tx).public_url}/tasks/{task.id}/runs/{run.number}"
    link = page if owner.can_sign_in else None
    if webhook := webhooks.of_task(tx, task.id):
        data = {
            "task": {"id": task.id, "name": task.name},
            "run": run.number,
            "cause": run.cause,
            "state": state,
            "text": result.text,
            "error": result.error,
            "needs": [{"message": need.message, "url": need.url} for need in result.needs],
            "url": link,
        }
        deliveries.queue(tx, webhook, webhooks.TASK_FINISHED, {f"{task.id}{run.number}": data})
    parts = [for_chat] if task.to_chat and for_chat else []
    if state is RunState.DONE:
        tasks.update(tx, task, warned_at=None)
    elif _is_news(tx, task, run, result):
        # Report problems even if `to_chat` is off, but repeat the same one at most hourly.
        tasks.update(tx, task, warned_at=tx.now)
        parts += [f"It failed. {result.error}"] if result.error else []
        parts += [f"{need.message} {need.url or ''}".strip() for need in result.needs]
        parts += [link] if link else []
    if parts and chats(tx, owner.id):
        text = "\n\n".join([f"Task: {task.name}", *parts])
        sources = result.sources if task.to_chat and for_chat else ()
        about = {"person_id": owner.id, "connectors": sources, "url": link}
        jobs.enqueue(tx, MESSAGE, about, secret=text)


def _is_news(tx: Tx, task: Task, run: Run, result: Result) -> bool:
    """Whether this problem differs from the last run's, or was last reported an hour ago."""
    if task.warned_at is None or task.warned_at <= tx.now - QUIET_SECONDS:
        return True
    earlier = (run_rows.c.task_id == task.id) & (run_rows.c.number < run.number)
    reported = [(last.result.error, last.result.needs) for last in runs.where(tx, earlier, limit=1)]
    return (result.error, result.needs) not in reported
