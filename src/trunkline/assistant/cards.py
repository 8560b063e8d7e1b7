"""A turn pauses at a card: a Connect card, an approval or a server's question."""

from msgspec.structs import replace

from trunkline.assistant.events import Step
from trunkline.calls import CallerContext, NeedsConnection, Refused, pending
from trunkline.calls.outcomes import Waiting
from trunkline.connections import State as ConnectionState
from trunkline.connectors import Connector
from trunkline.core import Core
from trunkline.identity import Caller

CONNECT_SECONDS = 30 * 60


def shown(step: Step, context: CallerContext, now: float) -> Step:
    """The step as one that waits, if its outcome is something that this person can settle."""
    if isinstance(step.outcome, Waiting):
        return replace(step, waits_until=step.outcome.expires_at)
    if isinstance(step.outcome, NeedsConnection) and step.outcome.url:
        sign_ins = _sign_ins(context, step.outcome.connector)
        return replace(step, waits_until=now + CONNECT_SECONDS, sign_ins=sign_ins)
    return step


async def is_settled(core: Core, caller: Caller, step: Step) -> bool:
    """Read from the rows themselves, so it does not matter where the person acted."""
    if core.clock.now() >= (step.waits_until or 0):
        return True
    if isinstance(step.outcome, Waiting):
        row = await core.db.read(pending.status, step.outcome.id, caller.person_id)
        return row is None or pending.is_decided(row)
    return _has_connected(await core.pipeline.open(caller), step)


def lapsed(step: Step, context: CallerContext) -> Refused | None:
    """For a Connect card that has ended with no sign-in."""
    if isinstance(step.outcome, NeedsConnection) and not _has_connected(context, step):
        return not_connected(step.outcome)
    return None


def not_connected(need: NeedsConnection) -> Refused:
    return Refused(need.reason, f"{need.connector_name} was not connected. Go on without it.")


def account_name(context: CallerContext, connector: Connector, label: str | None) -> str | None:
    """None for the person's only account, which needs no naming."""
    accounts = context.accounts(connector)
    for account in accounts if len(accounts) > 1 else ():
        if account.label == label:
            return context.account_name(context.judge_connector(connector, account))
    return None


def _has_connected(context: CallerContext, step: Step) -> bool:
    return not set(_sign_ins(context, step.connector)) <= set(step.sign_ins)


def _sign_ins(context: CallerContext, connector_id: str) -> tuple[str, ...]:
    """A demand for more scope leaves a connection working, but each sign-in makes a new id."""
    connector = context.connector(connector_id)
    accounts = context.accounts(connector) if connector else ()
    return tuple(a.id for a in accounts if a.state is ConnectionState.WORKING)
