"""Every request to a provider's OAuth endpoints, made by the SDK's `OAuthSteps`.

The SDK's `OAuthApp` keeps tokens in a store of its own and reads it on each call. Here they live in
the connection's row, which calls have cached and which a disconnect deletes in one transaction.
"""

import asyncio
import importlib
from typing import TYPE_CHECKING

from trunkline.clock import Clock
from trunkline.connections.oauth.profile import Profile
from trunkline.egress import Egress

if TYPE_CHECKING:
    from trunkline.connections.oauth.provider.steps import Provider


async def provider_for(egress: Egress, clock: Clock, profile: Profile) -> "Provider":
    """The SDK takes about a second to import, so that is done on first use, in a thread."""
    steps = await asyncio.to_thread(importlib.import_module, f"{__name__}.steps")
    provider: Provider = steps.Provider(egress, clock, profile)
    return provider
