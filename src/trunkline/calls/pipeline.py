"""The pipeline that every tool call goes through, whichever interface it came from.

    resolve → authorize → validate → approve → take a slot → authorize again → send → shape → record

`Pipeline._run_stages` is that list. A stage returns its value, or raises `Stop` with the outcome
that ends the call. The pipeline never waits for a person: it returns an outcome that says what is
needed, and the interface presents it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from math import inf
from time import perf_counter

from msgspec.structs import replace

from trunkline import settings
from trunkline.activity import log as activity
from trunkline.activity.log import Entry
from trunkline.backends import Backend, Delivery, OnProgress, UpstreamError
from trunkline.calls import (
    approvals,
    builtins,
    elicitation,
    kept_answers,
    pending,
    recording,
    waiting_accounts,
)
from trunkline.calls.call import Action, Call, Cause, Failed, Outcome, Refused, Stop, unknown
from trunkline.calls.context import NO_ACCESS, CallerContext, authorize, authorize_again
from trunkline.calls.elicitation import Held, Relay
from trunkline.calls.kept_answers import EarlierCall
from trunkline.calls.limits import RateLimit, Slots
from trunkline.calls.pending import NOTHING_TO_SETTLE, Elicitation, PendingCall, Permit
from trunkline.calls.recording import Recorder
from trunkline.calls.resource_answers import LISTS
from trunkline.calls.sending import Sender
from trunkline.connections import Credentials
from trunkline.egress import Egress
from trunkline.errors import NotFound, Problem, Unavailable
from trunkline.fairness import Memory, Usage, current_usage, in_turn, take_turn
from trunkline.identity import Caller, tokens
from trunkline.search import ToolSearch
from trunkline.store import Cache, Database, Tx
from trunkline.vault import digest
from trunkline.wording import counted

log = logging.getLogger(__name__)

RESUME_SECONDS = 50.0
MOST_KEPT_CONTEXTS = 10_000
# The outcome that is logged for a change until its answer arrives. It remains after a crash.
_SENT = unknown("")

Checked = Permit | Held | EarlierCall | Outcome


class _Collected(Stop):
    """Ends a repeated call with the outcome of the original, which has its own activity row."""


class Pipeline:
    """Loads callers, and runs their calls. Each node has one."""

    def __init__(
        self,
        db: Database,
        cache: Cache,
        egress: Egress,
        upstream: Backend,
        credentials: Credentials,
        search: ToolSearch,
        stopping: asyncio.Event,
        memory: Memory,
    ) -> None:
        self._db, self._cache, self._egress, self._upstream = db, cache, egress, upstream
        self._search, self._stopping = search, stopping
        self._sender = Sender(db, upstream, credentials)
        self._slots = Slots(db.health)
        self._memory = memory
        self._rate_limit = RateLimit(lambda who, at: db.read(activity.count_since, who, at))
        self._recorder = Recorder(db)
        # Each token's expiry and loaded context, by the token's digest. Any cache invalidation
        # clears it.
        self._by_token: dict[str, tuple[float, CallerContext]] = {}
        cache.observers.append(lambda _scopes: self._by_token.clear())
        self._in_flight = 0
        self._relayed: set[Relay] = set()
        self.observers = self._recorder.observers
        # Handles `run_script`, and `resume_call` for a paused script. `core` sets this, because
        # `calls` may not import `scripts`.
        self.run_script: Callable[[CallerContext, Call], Awaitable[Outcome | None]] | None = None

    async def authenticate(self, token: str) -> CallerContext | None:
        """Load the caller behind a bearer token, or return None if the token is not live."""
        await self._cache.refresh()
        key, now = digest(token), self._db.clock.now()
        if (known := self._by_token.get(key)) and now < known[0]:
            return known[1].for_new_request()
        revision = self._cache.revision
        if (found := await tokens.find_live(self._cache, token, now)) is None:
            return None
        context = await self.context_of(found.caller)
        context.by_token = True
        if self._cache.revision == revision and len(self._by_token) < MOST_KEPT_CONTEXTS:
            self._by_token[key] = (found.expires_at or inf, context.for_new_request())
        return context

    async def open(self, caller: Caller) -> CallerContext:
        """Load a caller, seeing every change committed until now."""
        await self._cache.refresh()
        return await self.context_of(caller)

    async def context_of(self, caller: Caller) -> CallerContext:
        """Load a caller, for an interface that has already refreshed the cache for this request."""
        system = await settings.follow(self._cache, self._egress)
        return await CallerContext.load(self._cache, caller, system)

    async def call(
        self, caller: Caller, call: Call, on_progress: OnProgress | None = None
    ) -> Outcome:
        """Load the caller and run one call."""
        try:
            context = await self.open(caller)
        except Unavailable as problem:
            return Failed(Cause.UNAVAILABLE, problem.message)
        except NotFound:  # the person has been erased, so there is nobody to record it for
            return NO_ACCESS
        return await self.run(context, call, on_progress)

    async def run(
        self, context: CallerContext, call: Call, on_progress: OnProgress | None = None
    ) -> Outcome:
        """Run one call to a server's tool or a built-in one, and return how it ended."""
        usage = current_usage.get()
        if usage is None or usage.ended or usage.person_id != context.person.id:
            # No HTTP request accounts for this call's memory, as in a chat or a task, so give the
            # call its own `Usage`.
            outer = current_usage.set(usage := Usage(self._memory, context.person.id))
            try:
                return await self.run(context, call, on_progress)
            finally:
                usage.release()
                current_usage.reset(outer)
        if call.name in builtins.SCHEMAS and await builtins.is_meant(context, call):
            if self.run_script and (of_script := await self.run_script(context, call)):
                return of_script
            throttled = self.throttle(context) if call.name == builtins.SEARCH else None
            result = throttled or await builtins.dispatch(self._db, self._search, context, call)
            if isinstance(result, builtins.Ended):
                return await self.record_early_end(context.caller, *result)
            if isinstance(result, Refused):
                return await self.record_early_end(context.caller, call, result)
            if not isinstance(result, Call):
                return result
            call = result
        if self._upstream.may_elicit(call.connector_id):
            stages = partial(self._run_stages, context, call, on_progress)
            return await Relay(self._db, context, self._relayed).run(stages)
        return await self._run_stages(context, call, on_progress, None)

    async def _run_stages(
        self,
        context: CallerContext,
        call: Call,
        on_progress: OnProgress | None,
        relay: Relay | None,
    ) -> Outcome:
        describe = partial(_entry, context.caller, call, self._db.clock.now(), perf_counter())
        action, permit, delivery, cancelled = None, NOTHING_TO_SETTLE, Delivery(), False
        self._in_flight += 1
        try:
            action = await self._resolve(context, call)
            action = await authorize(self._db, context, action)
            await _validate(action)
            if _may_be_pending(context, call, action):
                action = await pending.fingerprinted(self._db, context, action)
                action = await self._approve(context, call, action)
            with await self._slots.take(action.connector) as slot:
                if slot.waited:
                    context, action = await authorize_again(self._db, context, action)
                if action.changes or _may_be_pending(context, call, action):
                    sent = describe(action, _SENT)
                    beginning = asyncio.create_task(self._begin(context, call, action, sent))
                    # `_begin` commits even if the call is cancelled. Wait for its permit, so that
                    # the permit is settled below.
                    cancelled = await _wait_despite_cancellation(beginning)
                    permit = beginning.result()
                    if cancelled:
                        raise asyncio.CancelledError
                result = await self._sender.send(
                    context, action, permit, slot, delivery, on_progress, relay
                )
            outcome: Outcome = await self._sender.shape(context, action, result, call.uncut)
        except _Collected as collected:
            return collected.outcome
        except (Exception, asyncio.CancelledError) as error:
            cancelled = cancelled or isinstance(error, asyncio.CancelledError)
            action = (isinstance(error, Stop) and error.action) or action
            outcome = _outcome_of(error, action, delivery)
        finally:
            self._in_flight -= 1
        try:
            # Lists are not recorded: clients fetch them at every start.
            if call.method not in LISTS:
                entry = describe(action, outcome)
                await self._recorder.finish(
                    context, call, action, permit, delivery.may_have_run, outcome, entry
                )
        except Unavailable as problem:
            if permit.activity_id is None:  # a call with no activity row must not return its answer
                outcome = Failed(Cause.UNAVAILABLE, problem.message)
        if cancelled and relay is None:
            raise asyncio.CancelledError
        if action and action.asked_for is not None:
            return approvals.with_edit_note(outcome, action)
        return outcome

    async def _resolve(self, context: CallerContext, call: Call) -> Action:
        """Count the call against the rate limit, and find its connector, account and tool."""
        state = context.state
        if call.resumes or state.has_open_approval or state.has_open_elicitation:
            action = self.throttle(context) or await waiting_accounts.resolve(
                self._db, context, call
            )
        else:
            action = self.throttle(context) or await context.resolve(call)
        if isinstance(action, Refused):
            raise Stop(action)
        return action

    async def _approve(self, context: CallerContext, call: Call, action: Action) -> Action:
        """Raise `Stop` if the call awaits the person, creating its approval request if needed.

        If they edited its arguments, return the edited action, authorized and validated afresh.
        """
        async with in_turn() if action.is_large else nullcontext():
            checked = await self._db.write(_check, context, call, action)
        if (edited := (await self._permit_or_stop(context, action, checked)).edited) is None:
            return action
        action = (await self._resolve(context, call)).edited(edited, action.arguments)
        await _validate(action := await authorize(self._db, context, action))
        return action

    async def ask_ahead(self, context: CallerContext, call: Call) -> None:
        """Create a call's approval request now, if it will need one, and send nothing.

        Calls that a model has asked for together can then be approved together.
        """
        with suppress(Stop):
            if isinstance(action := await context.resolve(call), Action):
                await _validate(action := await authorize(self._db, context, action))
                if action.asks:
                    await self._db.write(_ask_once, context, action)

    async def _begin(
        self, context: CallerContext, call: Call, action: Action, sent: Entry
    ) -> Permit:
        """Use up the call's approval, and record a change before it is sent.

        This runs after the wait for a slot, so that a queued call has not yet consumed its
        approval, and an approval that ended during the wait cannot be used.
        """
        if not _may_be_pending(context, call, action):
            return Permit(activity_id=await self._recorder.begin_change(sent))
        checked = await self._db.write(_use, context, call, action, sent)
        return await self._permit_or_stop(context, action, checked)

    async def _permit_or_stop(
        self, context: CallerContext, action: Action, checked: Checked
    ) -> Permit:
        if isinstance(checked, Permit):
            return checked
        if isinstance(checked, Held):
            person_id, seconds = context.person.id, action.connector.timeout + 1
            raise _Collected(await elicitation.collect(self._db, checked, person_id, seconds))
        if isinstance(checked, EarlierCall):
            raise _Collected(await kept_answers.collect(self._db, context, action, checked))
        raise Stop(checked)

    async def resume(
        self, caller: Caller, approval_id: str, *, wait: float = RESUME_SECONDS
    ) -> Outcome:
        """Wait for the person's decision, and then make the stored call, authorized afresh."""
        await self.wait_for_decision(caller, approval_id, wait)
        return await self.call(caller, builtins.resume_call(approval_id))

    async def wait_for_decision(
        self, caller: Caller, row_id: str, seconds: float
    ) -> PendingCall | None:
        """Wait until the person decides, the time is up or the node stops, and return the row.

        Returns None at once if the row belongs to another client.
        """

        def is_over(row: PendingCall) -> bool:
            is_foreign = row.context != caller.context
            return pending.is_decided(row) or is_foreign or self._stopping.is_set()

        row = await pending.watch(self._db, row_id, caller.person_id, is_over, seconds)
        return row if row and row.context == caller.context else None

    async def record_early_end(self, caller: Caller, call: Call, outcome: Outcome) -> Outcome:
        """Record a call that ended before it reached the pipeline's stages."""
        entry = recording.entry(caller, call, None, outcome, self._db.clock.now(), 0)
        await self._recorder.append(entry)
        return outcome

    def throttle(self, context: CallerContext) -> Refused | None:
        """Count one call against the person's rate limit, and refuse it if that is used up."""
        limit = context.settings.calls_per_minute
        if wait := self._rate_limit.wait(context.person.id, limit, self._db.clock.now()):
            over = f"That is over {counted(limit, 'call')} a minute."
            return Refused(Cause.RATE_LIMITED, f"{over} Try again in {counted(wait, 'second')}.")
        return None

    async def close(self, grace: float = 5.0) -> None:
        """Give the calls under way time to end, and commit the last activity rows."""
        deadline = perf_counter() + grace
        while (self._in_flight or self._relayed) and perf_counter() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        tasks = [relay.task for relay in self._relayed]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._recorder.close()


async def _validate(action: Action) -> None:
    """Stop a call whose arguments do not fit the tool's accepted schema."""
    if action.is_large:
        await take_turn()
    if problem := action.check and action.check.problem(action.arguments):
        raise Stop(Refused(Cause.INVALID_ARGUMENTS, problem))


def _may_be_pending(context: CallerContext, call: Call, action: Action) -> bool:
    """Tell whether the call needs an approval, or could match an open approval or elicitation."""
    state = context.state
    if action.asks or call.resumes or state.has_open_elicitation:
        return True
    return state.has_open_approval and action.changes


def _check(tx: Tx, context: CallerContext, call: Call, action: Action) -> Checked:
    """Match a call with its elicitation or approval.

    An outcome is returned and not raised, so that the transaction commits any new request.
    """
    fingerprint, resumes = pending.fingerprint_of(tx.vault, context, action), call.resumes
    tx.lock("approval:" + fingerprint)
    if row := pending.for_call(tx, Elicitation, fingerprint, resumes):
        if checked := elicitation.check(tx, context, action, row):
            return checked
        resumes = None
    if action.changes and (earlier := kept_answers.find(tx, context, fingerprint, resumes)):
        return earlier
    return approvals.check(tx, context, action, fingerprint, resumes)


def _ask_once(tx: Tx, context: CallerContext, action: Action) -> None:
    fingerprint = pending.fingerprint_of(tx.vault, context, action)
    tx.lock("approval:" + fingerprint)
    if pending.for_call(tx, pending.ApprovalRequest, fingerprint, None) is None:
        approvals.check(tx, context, action, fingerprint, None)


def _use(tx: Tx, context: CallerContext, call: Call, action: Action, sent: Entry) -> Checked:
    """Use up the call's approval or elicitation, and record a change, in one transaction."""
    while isinstance(permit := _check(tx, context, call, action), Permit):
        if permit.edited is not None and permit.edited != action.arguments:
            return Failed(Cause.UNAVAILABLE, "The person has just edited this call. Call again.")
        # `use` fails if the row's state changed after it was read. Then check again.
        if permit.pending is None or pending.use(tx, permit.pending, action.connector.timeout):
            activity_id = activity.insert(tx, [sent])[0] if action.changes else None
            return replace(permit, activity_id=activity_id)
    return permit


async def _wait_despite_cancellation(task: asyncio.Task[Permit]) -> bool:
    """Wait until a task is done, and return whether the waiter was cancelled meanwhile."""
    cancelled = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    return cancelled


def _entry(
    caller: Caller, call: Call, at: float, started: float, action: Action | None, outcome: Outcome
) -> Entry:
    return recording.entry(caller, call, action, outcome, at, perf_counter() - started)


def _outcome_of(error: BaseException, action: Action | None, delivery: Delivery) -> Outcome:
    """Turn whatever ended a call early into an outcome: unknown, if a change may have run."""
    may_have_changed = bool(action and action.changes and delivery.may_have_run)
    cause: str
    match error:
        case Stop():
            return error.outcome
        case asyncio.CancelledError():
            cause, message = Cause.CANCELLED, "The call was cancelled."
        case Unavailable():
            cause, message = Cause.UNAVAILABLE, error.message
        case Problem() if action:
            cause = error.cause if isinstance(error, UpstreamError) else Cause.BAD_ANSWER
            if may_have_changed and not delivery.sent and isinstance(error, UpstreamError):
                error.drop_advice()
            message = f"{action.connector.name}: {error.message}"
        case _:
            log.error("A call failed inside Trunkline", exc_info=error)
            cause, message = Cause.INTERNAL_ERROR, "Trunkline had an error of its own."
    return unknown(message) if may_have_changed else Failed(cause, message)
