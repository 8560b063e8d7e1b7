"""Scenes for a company's identity system."""

from tests.identity.test_second_factor import totp
from tests.scim.requests import entra_user, new_group
from trunkline.automations.suspension import suspend
from trunkline.identity import oidc, provider, scim_token, second_factor
from trunkline.identity.provider_tokens import ProviderTokens
from trunkline.identity.recovery import Arrival


async def provider_tokens(stage):
    saved, now = await stage.db.read(provider.saved.read), stage.core.clock.now()
    claims = {"sub": "7", "email": "gus@example.com", "email_verified": True, "exp": now + 3600}
    response = {"id_token": "an.id.token", "access_token": "access", "refresh_token": "refresh"}
    tokens = ProviderTokens.issued(saved, response, claims, now)
    await stage.db.write(oidc.admit, saved, claims, Arrival(suspend), tokens)


async def a_second_factor(stage):
    await stage.db.write(second_factor.set_required, True)
    key = second_factor.new_key()
    await stage.db.write(second_factor.turn_on, stage.ben, key, totp(key, stage.core.clock.now()))
    await stage.db.write(second_factor.set_required, False)


async def scim(stage):
    token = await stage.db.write(scim_token.create)
    client = await stage.http(headers={"Authorization": f"Bearer {token}"})
    user = await client.post("/scim/v2/Users", json=entra_user("hal"))
    group = new_group("Finance", user.json()["id"])
    (await client.post("/scim/v2/Groups", json=group)).raise_for_status()
