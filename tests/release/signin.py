"""Scenes for a company's identity system."""

from trunkline.automations.suspension import suspend
from trunkline.identity import oidc, provider
from trunkline.identity.provider_tokens import ProviderTokens
from trunkline.identity.recovery import Arrival


async def provider_tokens(stage):
    saved, now = await stage.db.read(provider.saved.read), stage.core.clock.now()
    claims = {"sub": "7", "email": "gus@example.com", "email_verified": True, "exp": now + 3600}
    response = {"id_token": "an.id.token", "access_token": "access", "refresh_token": "refresh"}
    tokens = ProviderTokens.issued(saved, response, claims, now)
    await stage.db.write(oidc.admit, saved, claims, Arrival(suspend), tokens)
