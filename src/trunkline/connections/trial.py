"""Tries a connector that is not saved yet against its server and its provider."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from msgspec.structs import replace

from trunkline.backends.mcp import Denied, NeedsScope, Unauthorized, Upstream, UpstreamError
from trunkline.clock import Clock
from trunkline.connections.credentials import target_of
from trunkline.connections.oauth import saving
from trunkline.connections.oauth.records import Client, Grant
from trunkline.connections.readings import Reading, read_server
from trunkline.connectors import AuthKind, Connector, Credential
from trunkline.egress import Egress, Network, Resolver
from trunkline.errors import Problem
from trunkline.settings import Settings

CHECK_SECONDS = 30
LEAST_SECONDS = 5  # a check is many requests, so a short limit on one call must not fail it


class Tried(NamedTuple):
    reading: Reading | None
    proven: bool
    client: Client | None = None  # now pinned to its endpoints
    service_account: tuple[Grant, Reading] | None = None


async def run(
    connector: Connector,
    credential: Credential | None,
    client: Client | None,
    system: Settings,
    clock: Clock,
) -> Tried:
    async with apart(system.network) as (egress, upstream):
        reading, proven = await _try(upstream, connector, credential)
        if connector.auth.kind is not AuthKind.OAUTH:
            return Tried(reading, proven)
        client, grant = await saving.check(egress, clock, system, connector, client)
        service_account = (grant, await _read(upstream, connector, grant)) if grant else None
        return Tried(reading, proven, client, service_account)


@asynccontextmanager
async def apart(
    network: Network, resolver: Resolver | None = None
) -> AsyncIterator[tuple[Egress, Upstream]]:
    """A way out of its own, since settings under trial must not reach calls."""
    egress = Egress(resolver)
    egress.configure(network)
    upstream = Upstream(egress)
    try:
        yield egress, upstream
    finally:
        await upstream.close()
        await egress.close()


async def _try(
    upstream: Upstream, connector: Connector, credential: Credential | None
) -> tuple[Reading | None, bool]:
    """The server's tools, where they are not per account, and whether they prove the key."""
    seconds = min(max(connector.timeout, LEAST_SECONDS), CHECK_SECONDS)
    connector = replace(connector, timeout=seconds, dialect=None)
    anonymous = target_of(connector, None, "anonymous")
    if connector.auth.uses_connections:
        try:
            await upstream.describe(anonymous)
        except (Unauthorized, Denied):
            pass
        except UpstreamError as error:
            raise Problem(error.message, field="url") from None
        return None, True
    reading = await _read(upstream, connector, credential)
    if credential is None:
        return reading, True
    try:
        await upstream.list(anonymous, "tools/list", "tools")
    except UpstreamError:
        return reading, True
    return reading, False


async def _read(upstream: Upstream, connector: Connector, credential: Credential | None) -> Reading:
    try:
        return await read_server(upstream, target_of(connector, credential, "check"))
    except (Unauthorized, Denied, NeedsScope) as refusal:
        hint = "Check the key." if credential else "Choose how this connector signs in."
        raise Problem(f"{refusal.message} {hint}", field="auth") from None
    except UpstreamError as error:
        raise Problem(error.message, field="url") from None
