"""A turn pauses at a card: a Connect card, an approval or a server's question."""

from msgspec.structs import replace

from trunkline.assistant.events import Step
from trunkline.broker import NeedsConnection, Refused, Toolbox, pending
from trunkline.broker.outcomes import Waiting
from trunkline.connections import State as ConnectionState
from trunkline.connectors import Connector
from trunkline.core import Core
from trunkline.people import Caller

CONNECT_SECONDS = 30 * 60


def shown(step: Step, toolbox: Toolbox, now: float) -> Step:
    """The step as one that waits, if its outcome is something that this person can settle."""
    if isinstance(step.outcome, Waiting):
        return replace(step, waits_until=step.outcome.expires_at)
    if isinstance(step.outcome, NeedsConnection) and step.outcome.url:
        sign_ins = _sign_ins(toolbox, step.outcome.connector)
        return replace(step, waits_until=now + CONNECT_SECONDS, sign_ins=sign_ins)
    return step


async def is_settled(core: Core, caller: Caller, step: Step) -> bool:
    """Read from the rows themselves, so it does not matter where the person acted."""
    if core.clock.now() >= (step.waits_until or 0):
        return True
    if isinstance(step.outcome, Waiting):
        row = await core.db.read(pending.status, step.outcome.id, caller.person_id)
        return row is None or pending.is_decided(row)
    return _has_connected(await core.broker.open(caller), step)


def lapsed(step: Step, toolbox: Toolbox) -> Refused | None:
    """For a Connect card that has ended with no sign-in."""
    if isinstance(step.outcome, NeedsConnection) and not _has_connected(toolbox, step):
        return not_connected(step.outcome)
    return None


def not_connected(need: NeedsConnection) -> Refused:
    return Refused(need.reason, f"{need.connector_name} was not connected. Go on without it.")


def account_name(toolbox: Toolbox, connector: Connector, label: str | None) -> str | None:
    """None for the person's only account, which needs no naming."""
    accounts = toolbox.accounts(connector)
    for account in accounts if len(accounts) > 1 else ():
        if account.label == label:
            return toolbox.account_name(toolbox.judge_connector(connector, account))
    return None


def _has_connected(toolbox: Toolbox, step: Step) -> bool:
    return not set(_sign_ins(toolbox, step.connector)) <= set(step.sign_ins)


def _sign_ins(toolbox: Toolbox, connector_id: str) -> tuple[str, ...]:
    """A demand for more scope leaves a connection working, but each sign-in makes a new id."""
    connector = toolbox.connector(connector_id)
    accounts = toolbox.accounts(connector) if connector else ()
    return tuple(a.id for a in accounts if a.state is ConnectionState.WORKING)
