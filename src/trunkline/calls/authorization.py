"""Authorize one call, with its arguments in view, and again after it has had to wait."""

from msgspec.structs import replace

from trunkline import policy
from trunkline.calls.call import UNPROMPTED, Action
from trunkline.calls.context import NO_ACCESS, CallerContext
from trunkline.calls.outcomes import Cause, Failed, Stop
from trunkline.errors import NotFound
from trunkline.identity import accounts, provider
from trunkline.policy import ArgumentFacts, addresses
from trunkline.policy.addresses import Address, Perimeter, normal_host
from trunkline.store import Database

MOST_ADDRESSES = 200  # that are looked up among the people here, or listed for the person


async def authorize(db: Database, context: CallerContext, action: Action) -> Action:
    """Return the action with its final decision, or stop a call that may neither run nor ask."""
    if action.policy_input.tainted and action.decision.usable and (found := _addresses(action)):
        facts = ArgumentFacts(await _outside(db, context, action, found))
        decision = policy.decide(action.policy_input, action.tool.rules, facts)
        action = replace(action, facts=facts, decision=decision)
    if not action.decision.usable or (action.method in UNPROMPTED and action.asks):
        raise Stop(context.stopped(action))
    return action


async def authorize_again(
    db: Database, context: CallerContext, action: Action
) -> tuple[CallerContext, Action]:
    """Authorize a call under the grants and settings of this moment."""
    try:
        context = await context.fresh()
    except NotFound:  # the person has been erased
        raise Stop(NO_ACCESS) from None
    now = await context.resolve(action.call)
    if not isinstance(now, Action):
        raise Stop(now)
    now = await authorize(db, context, now)
    if (now.source, now.tool.hash) != (action.source, action.tool.hash):
        message = "The account or the tool changed while this call waited, so it was not made."
        raise Stop(Failed(Cause.UNAVAILABLE, f"{message} Call again."))
    return context, now


def _addresses(action: Action) -> list[Address]:
    if action.changes:
        return addresses.addresses_in_change(action.arguments)
    return addresses.addresses_to_fetch(action.tool.rules.name, action.arguments)


async def _outside(
    db: Database, context: CallerContext, action: Action, found: list[Address]
) -> tuple[str, ...]:
    """Keep the addresses that are not the company's, a person's here or the service's own."""
    settings = context.settings
    sign_in = await context.cache.get(provider.saved.scope, provider.saved.read)
    perimeter = Perimeter(
        domains=frozenset((*settings.company_domains, *(sign_in.domains if sign_in else ()))),
        hosts=action.connector.service_hosts.union(map(normal_host, settings.internal_hosts)),
    )
    outside = list(dict.fromkeys(each.text for each in found if not perimeter.holds(each)))
    emails = [
        text.lower() for text in outside[:MOST_ADDRESSES] if "@" in text and text.isprintable()
    ]
    known = await db.read(accounts.active_emails, emails) if emails else ()
    return tuple(text for text in outside if text.lower() not in known)[:MOST_ADDRESSES]
