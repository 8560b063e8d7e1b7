"""Asks the provider whose account has just been connected, where the catalog says how."""

import msgspec

from trunkline.backends.mcp import Target, Upstream
from trunkline.connections.oauth.profile import Profile
from trunkline.connectors.catalog import AccountLookup
from trunkline.egress import Egress
from trunkline.errors import Problem

LOOKUP_SECONDS = 10
LONGEST_NAME = 100


async def look_up(
    egress: Egress, upstream: Upstream, profile: Profile, target: Target
) -> str | None:
    """A name is a nicety, so no failure here stops a sign-in."""
    if (lookup := profile.facts.account) is None:
        return None
    try:
        if lookup.url:
            fetched = await egress.fetch(
                lookup.method,
                lookup.url,
                reach=profile.reach_of(egress, lookup.url),
                headers={**target.headers, "Accept": "application/json"},
                timeout=LOOKUP_SECONDS,
            )
            name = lookup.name_in(msgspec.json.decode(fetched.body))
        else:
            name = await _ask_the_server(upstream, lookup, target)
    except (Problem, msgspec.DecodeError, RecursionError):
        return None
    return name[:LONGEST_NAME] if name and name.isprintable() else None


async def _ask_the_server(upstream: Upstream, lookup: AccountLookup, target: Target) -> str | None:
    target = msgspec.structs.replace(target, timeout=LOOKUP_SECONDS)
    params = {"name": lookup.tool, "arguments": lookup.arguments}
    try:
        result = await upstream.request(target, "tools/call", params, repeatable=True)
    finally:
        await upstream.forget(target.connector_id, target.session_key)
    if result.get("isError"):
        return None
    if name := lookup.name_in(result.get("structuredContent")):
        return name
    match result.get("content"):
        case [{"text": str(text)}, *_]:
            return lookup.name_in(msgspec.json.decode(text))
    return None
