"""Run a script: give each of its calls to the pipeline, and pause when one needs the person.

The script runs until it waits. Then all its open calls are made together. If each has a final
outcome, the script gets them and goes on. If not, it is stored with the outcomes so far, and the
caller gets the outcome of the first call that waits, as if it had made that call itself. Resuming
that call, or sending the same code again, resumes the script. `paused.py` sees to it that two runs
of the same code never both make changes.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from trunkline.calls import (
    Action,
    Answer,
    Call,
    CallerContext,
    Failed,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Outcome,
    Pipeline,
    Refused,
    Unknown,
    answers,
    builtins,
    kept_answers,
    pending,
)
from trunkline.calls.call import Cause, Listener, Waiting, unknown
from trunkline.calls.context import NO_ACCESS
from trunkline.errors import NotFound, Problem, Unavailable
from trunkline.fairness import current_usage, weight
from trunkline.policy import Surface
from trunkline.protocol import Json, decode_in_turns
from trunkline.scripts import limits, paused, report
from trunkline.scripts.limits import Holding, Result, ScriptError, Shares
from trunkline.scripts.paused import OpenCall, State
from trunkline.scripts.report import ScriptCall
from trunkline.store import Database
from trunkline.wording import counted

if TYPE_CHECKING:
    from trunkline.scripts.sandbox import Program, Workers

OnCalls = Callable[[Sequence[ScriptCall]], None]
_Pause = NeedsApproval | NeedsInput | NeedsConnection

SOURCE = "a script"
POLL_SECONDS = 0.25
_CAN_PAUSE = (Surface.CHAT, Surface.AGENT)
_NO_MEMORY = (
    "These calls hold too much data for the room that scripts have now. Gather fewer at a time."
)
_OFF = Refused(NO_ACCESS.reason, "Scripts are off. Call the tools one at a time.")
_NOT_INSTALLED = Failed(
    Cause.UNAVAILABLE, "Scripts need the `scripts` extra, which an admin has not installed."
)
_NO_WORKER = Refused(Cause.RATE_LIMITED, "Too many scripts are running. Try again when one ends.")
_STILL_RUNNING = Unknown(
    Cause.UNKNOWN_OUTCOME,
    "An earlier request started this script, which has not ended and may be making changes. "
    "It was not started again. Send the same request again to get its answer.",
)
_JUST_ENDED = Refused(
    Cause.REPEATED,
    "This script has just ended for another request. Check what it did before you run it again.",
)
_TOO_LONG = Refused(
    Cause.INVALID_ARGUMENTS, f"A script can have at most {limits.LONGEST_CODE:,} characters."
)
_REPEATED = Refused(Cause.REPEATED, "This change may have been made, so it is not sent again.")


class Scripts:
    """Runs and resumes scripts. Each node has one."""

    def __init__(self, db: Database, pipeline: Pipeline) -> None:
        self._db, self._pipeline = db, pipeline
        self._shares = Shares()

    @cached_property
    def _workers(self) -> "Workers":
        from trunkline.scripts.sandbox import Workers

        return Workers()

    async def handle(
        self, context: CallerContext, call: Call, on_calls: OnCalls | None = None
    ) -> Outcome | None:
        """Handle `run_script`, or a `resume_call` for a paused script. Otherwise return None."""
        if call.name not in (builtins.SCRIPT, builtins.RESUME) or context.caller.only_connector:
            return None
        if invalid := builtins.invalid(call.name, call.arguments):
            return await self._pipeline.record_early_end(context.caller, call, invalid)
        code = call.arguments["code"] if call.name == builtins.SCRIPT else None
        pending_id = call.arguments["id"].strip() if code is None else call.resumes
        fingerprint, stored = await self._db.read(paused.find, context.caller, code, pending_id)
        if stored is None:
            if code is None:
                return None
            if refused := self._refusal(context, code, pending_id):
                return await self._pipeline.record_early_end(context.caller, call, refused)
            may_change = await _may_change(context, code)
            state = State(fingerprint=fingerprint, is_stored=may_change, is_replaceable=True)
            if may_change:
                stored = await self._db.write(paused.begin, context.caller, state)
            if stored is None:
                run = _Run(self._db, self._pipeline, self._shares, context, state, on_calls)
                start = partial(run.to_end_or_pause, self._workers, code)
                return await self._with_worker(context, call, start)
        resume = partial(self._resume, context, stored, on_calls)
        outcome = await self._with_worker(context, call, resume)
        if outcome is _STILL_RUNNING and await self._stops_running(stored):
            return await self._with_worker(context, call, resume)
        return outcome

    async def _with_worker(
        self, context: CallerContext, call: Call, work: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        async with self._shares.take(context.person.id) as admitted:
            if admitted:
                return await work()
        return await self._pipeline.record_early_end(context.caller, call, _NO_WORKER)

    async def _stops_running(self, script_id: str) -> bool:
        """Wait for another request's run, on any node, for as long as a repeated call would."""
        deadline = monotonic() + kept_answers.WAIT_SECONDS
        while await self._db.read(paused.is_running, script_id):
            if monotonic() > deadline:
                return False
            await asyncio.sleep(POLL_SECONDS)
        return True

    def _refusal(self, context: CallerContext, code: str, resumes: str | None) -> Outcome | None:
        if resumes:  # starting afresh would repeat the calls that were made before the pause
            return replace(pending.NO_SUCH_APPROVAL, message="This script is no longer paused.")
        if len(code) > limits.LONGEST_CODE:
            return _TOO_LONG
        return _cannot_run(context) or self._pipeline.throttle(context)

    async def _resume(
        self, context: CallerContext, script_id: str, on_calls: OnCalls | None
    ) -> Outcome:
        context = await context.fresh()  # access may have ended during a wait
        claim = await self._db.write(paused.claim, context.caller, script_id)
        if claim is None or claim.is_busy:
            return _STILL_RUNNING if claim else _JUST_ENDED
        state = claim.state
        run = _Run(self._db, self._pipeline, self._shares, context, state, on_calls)
        if blocked := next(filter(None, map(context.refusal_for, state.connectors)), None):
            return await run.end(run.stopped(blocked.message))
        if state.outcome:
            kept = state.outcome
            return await run.end(replace(kept, replayed=True) if isinstance(kept, Answer) else kept)
        if claim.was_interrupted:
            interrupted = unknown("Trunkline was interrupted while this script ran.")
            message = f"{interrupted.message} Activity shows the calls that it sent."
            if report.changes(state.calls):
                message += f" Up to its last pause: {report.in_full(state.calls)}"
            return await run.end(replace(interrupted, message=message))
        if refused := _cannot_run(context):
            return await run.end(run.stopped(refused.message))
        return await run.to_end_or_pause(self._workers, None)

    async def close(self) -> None:
        if "_workers" in vars(self):
            await self._workers.close()


class _Run:
    """A script's run from its start or a pause to its end or the next pause."""

    def __init__(
        self,
        db: Database,
        pipeline: Pipeline,
        shares: Shares,
        context: CallerContext,
        state: State,
        on_calls: OnCalls | None,
    ) -> None:
        self._db, self._pipeline, self._context, self._state = db, pipeline, context, state
        self._listener = context.listener
        self._on_calls = on_calls or (lambda _calls: None)
        self._deadline = inf
        self._holding = Holding(shares.memory, context.person.id)
        self._result_size = sum(len(result.text) for result in state.results.values())
        self._on_calls(state.calls)

    async def to_end_or_pause(self, workers: "Workers", code: str | None) -> Outcome:
        """Start the script or, with no code, resume it."""
        state, outer = self._state, current_usage.set(None)  # each call holds its own memory
        self._deadline = monotonic() + limits.RUN_SECONDS
        try:
            async with workers.program(self._context.person.id) as program:
                try:
                    ending = await self._drive(program, code)
                finally:
                    state.printed = (state.printed + program.printed)[: limits.MOST_PRINTED]
            if isinstance(ending, _Pause):
                return await self._pause(ending, is_first=code is not None)
            outcome = self._answer(ending, report.in_brief(state.calls))
        except (ScriptError, Unavailable) as error:
            outcome = self._answer(error.message, f"The script failed. {self._changes}", True)
        except NotFound:  # the person has been erased
            return NO_ACCESS
        except asyncio.CancelledError:
            await asyncio.shield(self.end(self.stopped("It was cancelled."), is_unheard=True))
            raise
        finally:
            self._holding.release()
            current_usage.reset(outer)
        return await self.end(outcome)

    async def _drive(self, program: "Program", code: str | None) -> str | _Pause:
        """Alternate between the script and its calls. Return its answer, or what it waits for."""
        from trunkline.scripts.sandbox import Finished

        state = self._state
        if code is None:
            # Load before making any call, so that a script that cannot be restored makes no more
            # changes.
            await program.load(state.dump)
            step = None
        else:
            step = await program.start(code)
        while not isinstance(step, Finished):
            self._context = await self._context.fresh()
            self._context.listener = None  # the script, not the MCP client, receives each answer
            for number, name, arguments in step.new if step else ():
                await self._open(number, name, arguments)
            await self._describe_open_calls()
            if waits := await self._make_open_calls():
                state.dump = await program.dump()
                return waits
            if state.open:  # `_due` held back identical changes, which can now be made
                step = None
                continue
            results, state.results, self._result_size = state.results, {}, 0
            step = await program.resume(results)
            results.clear()
            self._holding.release()
        return step.answer

    async def _open(self, number: int, name: str, text: str) -> None:
        state = self._state
        if len(state.calls) >= limits.MOST_CALLS:
            raise ScriptError(f"A script can make at most {limits.MOST_CALLS} calls.")
        if name in builtins.SCHEMAS and name != builtins.SEARCH:
            raise ScriptError(f"A script cannot use {name}. Give `call` the tool's own name.")
        self._holding.add(weight(encoded := text.encode()))
        if self._holding.is_exceeded:
            raise ScriptError(_NO_MEMORY)
        try:
            call = Call(name, await _arguments(encoded), uncut=True)
        except Problem as problem:
            raise ScriptError(f"The arguments for {name[:100]}: {problem.message}") from None
        state.open[number] = OpenCall(call, len(state.calls))
        state.calls.append(ScriptCall(name[:100], name[:100], state="queued"))

    async def _describe_open_calls(self) -> None:
        """Resolve the open calls, to record their titles and which of them are changes.

        This is repeated on each round, because a tool is unknown until its account is connected.
        """
        calls = self._state.calls
        for each in self._state.open.values():
            call, known = each.call, calls[each.position]
            if not known.changes and isinstance(
                action := await self._context.resolve(call), Action
            ):
                arguments = report.shortened(call.arguments) if action.changes else ""
                named = call.name, action.tool.title, action.connector.name
                calls[each.position] = ScriptCall(*named, action.changes, arguments, known.state)
                if action.changes or action.asks:
                    await self._prevent_takeover()

    async def _prevent_takeover(self) -> None:
        """Make this the only run of its code, before it changes anything or asks the person."""
        state = self._state
        if not state.is_replaceable:
            return
        was_stored, state.is_stored, state.is_replaceable = state.is_stored, True, False
        bare = State(id=state.id, fingerprint=state.fingerprint, is_stored=True)
        if was_stored:
            has_place = await self._db.write(paused.prevent_takeover, bare)
        else:
            has_place = await self._db.write(paused.begin, self._context.caller, bare) is None
        if not has_place:
            raise ScriptError("It was cancelled, or another request is running the same code.")

    def _due(self) -> list[int]:
        """List the open calls to make now.

        Identical changes are made one per round, since they would otherwise share one approval.
        """
        state, due = self._state, []
        changes: list[Json] = []
        for number, each in state.open.items():
            if state.calls[each.position].changes:
                if (key := {each.call.name: each.call.arguments}) in changes:
                    continue
                changes.append(key)
            due.append(number)
        return due

    async def _make_open_calls(self) -> _Pause | None:
        """Make the open calls, a few at a time, and return the first outcome that waits."""
        state, due = self._state, self._due()
        queue, pauses = iter(due), dict[int, _Pause]()

        async def work() -> None:
            for number in queue:
                if self._past_limit():
                    return
                # Drop each parsed answer at once: it takes many times the memory of its text.
                if isinstance(outcome := await self._make_or_finish(number), _Pause):
                    pauses[number] = outcome
                del outcome

        if len(due) == 1:
            await work()
        else:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in due[: limits.CALLS_AT_ONCE]:
                        group.create_task(work())
            except* (Unavailable, NotFound) as errors:
                raise errors.exceptions[0] from None
        if problem := self._past_limit():
            raise ScriptError(problem)
        for number in due:
            if number in state.open and number in pauses:
                return pauses[number]
        if state.open and len(state.open) == len(due) and all(n in state.open for n in due):
            raise ScriptError(pending.TOO_MANY.message)
        return None

    async def _make_or_finish(self, number: int) -> Outcome:
        """Make one call. An approved change under way outlasts its client's cancellation."""
        client, state = self._listener, self._state
        if client is None or not state.calls[state.open[number].position].changes:
            return await self._make(number, None)
        script = Listener(patient_until=inf)
        making = asyncio.create_task(self._make(number, script))
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            if not (script.must_finish and client.has_left):  # as when the node shuts down
                making.cancel()
            await asyncio.wait([making])
            raise
        finally:
            making.cancel()

    async def _make(self, number: int, listener: Listener | None) -> Outcome:
        """Make one call. Unless it waits for the person, close it with a result for the script."""
        state, context = self._state, self._context
        each = state.open[number]
        call, at = each.call, each.position
        if state.calls[at].changes:  # an earlier call of this batch may have taken a while
            context = await context.fresh()
            context.listener = listener
        state.calls[at] = replace(state.calls[at], state=report.RUNNING)
        self._on_calls(state.calls)
        if (plain := replace(call, resumes=None)) in state.unknown:
            outcome = await self._pipeline.record_early_end(context.caller, call, _REPEATED)
        else:
            outcome = await self._pipeline.run(context, call)
        state.calls[at] = report.ended(state.calls[at], outcome)
        self._on_calls(state.calls)
        if isinstance(outcome, Waiting):
            each.call = replace(call, resumes=outcome.id)
            state.pending_ids += [] if outcome.id in state.pending_ids else [outcome.id]
            return outcome
        can_connect = isinstance(outcome, NeedsConnection) and outcome.url is not None
        if outcome == pending.TOO_MANY or (can_connect and context.caller.surface in _CAN_PAUSE):
            return outcome
        state.unknown += [plain] if isinstance(outcome, Unknown) else []
        if (isinstance(outcome, Answer) and outcome.connector) or isinstance(outcome, Failed):
            state.connectors.add(call.connector_id)
        del state.open[number]
        state.results[number] = result = _result(call.name, outcome)
        self._result_size += len(result.text)
        self._holding.add(len(result.text))
        return outcome

    def _past_limit(self) -> str | None:
        if monotonic() > self._deadline:
            return f"A script may run for {limits.RUN_SECONDS} seconds."
        if self._result_size > limits.MOST_RESULT_CHARACTERS:
            return "These calls returned over 32 MB together. Gather fewer at a time."
        return _NO_MEMORY if self._holding.is_exceeded else None

    async def _pause(self, waits: _Pause, *, is_first: bool) -> Outcome:
        await self._prevent_takeover()
        state, caller = self._state, self._context.caller
        if len(state.dump) + self._result_size > limits.MOST_STORED:
            raise ScriptError("A script that holds over 16 MB cannot pause. Keep less of the data.")
        if is_first and not await self._db.read(paused.has_room, caller.person_id):
            raise ScriptError(f"{limits.MOST_PAUSED} of this person's scripts are paused already.")
        # An approval waits this long for its decision, and then as long again for its use.
        seconds = 2 * pending.seconds_to_wait(self._context.person, self._context.settings)
        if not await self._db.write(paused.save, caller, state, seconds):
            raise ScriptError("The script was cancelled.")
        count = counted(len(state.open), "call")
        note = f"The script is paused, with {count} waiting, and goes on from there."
        if isinstance(waits, NeedsConnection):
            note += " Send the same code again once the person has connected."
        return replace(
            waits, message=f"{waits.message} {note} {report.in_brief(self._made)}".strip()
        )

    async def end(self, outcome: Outcome, *, is_unheard: bool = False) -> Outcome:
        """Delete the stored script, but keep the outcome if the client may have missed changes."""
        is_unheard = is_unheard or bool(self._listener and self._listener.may_have_left())
        keeps = is_unheard and bool(self._made)
        if self._state.is_stored or self._state.pending_ids:
            with suppress(Unavailable):  # if this fails, the lease still prevents a second run
                await self._db.write(paused.end, self._context.caller, self._state, outcome, keeps)
        return outcome

    def stopped(self, why: str) -> Outcome:
        return self._answer("", f"The script was stopped. {why} {self._changes}", True)

    @property
    def _changes(self) -> str:
        return report.in_full(self._state.calls)

    @property
    def _made(self) -> list[ScriptCall]:
        return report.changes(self._state.calls)

    def _answer(self, text: str, note: str, is_error: bool = False) -> Answer:
        """Build the script's answer, cut like any other. The note on its changes is never cut."""
        printed = self._state.printed if text else ""
        texts = [text, f"Printed:\n{printed}"] if printed else [text] if text or not note else []
        result: Json = {"content": [{"type": "text", "text": each} for each in texts]}
        longest = self._context.settings.longest_answer
        result = answers.cut(result, longest, has_output_schema=False)
        result["content"] += [{"type": "text", "text": note}] if note else []
        return Answer(result | {"isError": True} if is_error else result, builtins.SCRIPT, SOURCE)


def _cannot_run(context: CallerContext) -> Refused | Failed | None:
    if not context.settings.scripts:
        return _OFF
    return None if find_spec("pydantic_monty") else _NOT_INSTALLED


async def _may_change(context: CallerContext, code: str) -> bool:
    """Tell whether the code names a tool that is not known to be read-only.

    Only such a script is stored before it starts, which saves most scripts two commits. A script
    that builds a tool's name at run time is stored just before its first change.
    """
    words = set(re.findall(r"[\w-]+", code))
    for name in (word for word in words if "__" in word or word == builtins.SEARCH):
        action = await context.resolve(Call(name))
        if not isinstance(action, Action) or action.changes:
            return True
    return False


async def _arguments(encoded: bytes) -> Json:
    arguments = await decode_in_turns(encoded)
    if not isinstance(arguments, dict):
        raise Problem("They must be a dict.")
    return arguments


def _result(name: str, outcome: Outcome) -> Result:
    """Convert an outcome to what `call` returns in the script: structured content, JSON or text.

    A failure becomes a `Result` that the script sees as a `RuntimeError`.
    """
    if not isinstance(outcome, Answer):
        detail = outcome.server_error if isinstance(outcome, Failed) else None
        said = f" {detail['message']}" if detail else ""
        return Result(f"call({name[:100]}): {outcome.reason}: {outcome.message}{said}", failed=True)
    result = outcome.result
    if "structuredContent" in result and not result.get("isError"):
        return Result(answers.as_json(result["structuredContent"]))
    blocks = (
        result["content"] if report.edited_arguments(outcome) is None else result["content"][:-1]
    )
    text = "\n".join(map(answers.described, blocks))
    if result.get("isError"):
        return Result(f"call({name}): error: {text[:2000]}", failed=True)
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return Result(answers.as_json(text))
    return Result(text)
