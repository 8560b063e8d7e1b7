"""Leave what a sign-in through the company's provider leaves, with tokens that a test chose."""

from trunkline.clock import DAY
from trunkline.identity import provider, provider_tokens


async def save_provider(db, issuer, token_endpoint, client_id):
    endpoints = provider.Endpoints(
        issuer=issuer,
        authorization_endpoint=f"{issuer}/authorize",
        token_endpoint=token_endpoint,
        jwks_uri=f"{issuer}/keys",
    )
    client = {"client_id": client_id, "client_secret": "secret"}
    await db.write(provider.save, endpoints, name="Company", domains=[], groups_claim="", **client)


async def sign_in_with(db, person, **issued):
    now, saved = db.clock.now(), await db.read(provider.saved.read)
    response, claims = {"id_token": "", "expires_in": DAY} | issued, {"sub": "s", "exp": now + DAY}
    tokens = provider_tokens.ProviderTokens.issued(saved, response, claims, now)
    await db.write(provider_tokens.store, person.id, tokens)
