"""The OpenID Connect provider in a setup file."""

from typing import Any

from trunkline.connections.trial import apart
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity.signin import oidc, provider
from trunkline.identity.signin.provider import Provider, issuer_of
from trunkline.provisioning.redaction import Placeholders
from trunkline.settings import Settings
from trunkline.store import Tx

KEYS = {
    "issuer": str,
    "client_id": str,
    "client_secret": str,
    "name": str,
    "domains": list[str],
    "groups_claim": str,
}


async def discover(core: Core, system: Settings, given: dict[str, Any]) -> dict[str, Any]:
    """Only a new issuer is asked, so that one that is away does not hold up the rest."""
    saved, issuer = await core.db.read(provider.saved.read), given.get("issuer")
    if saved and (not issuer or issuer_of(issuer) == issuer_of(saved.endpoints.issuer)):
        return {"endpoints": saved.endpoints}
    if not issuer:
        raise Problem("Give the provider's issuer, such as https://accounts.google.com.")
    async with apart(system.network) as (egress, _):
        return {"endpoints": await oidc.discover(egress, issuer)}


def apply(tx: Tx, given: dict[str, Any]) -> list[str]:
    before = _values(provider.saved.read(tx))
    wanted = {"groups_claim": provider.GROUPS_CLAIM} | before | given
    # The saved secret is not passed on: `save` knows when it may be kept.
    texts = {key: wanted.get(key) or "" for key in ("name", "client_id", "groups_claim")}
    texts["client_secret"] = given.get("client_secret") or ""
    if any(wanted.get(key) != before.get(key) for key in KEYS):
        provider.save(tx, given["endpoints"], domains=wanted.get("domains") or (), **texts)
    after = _values(provider.saved.read(tx))
    return [key for key in KEYS if after[key] != before.get(key)]


def export(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    values = _values(provider.saved.read(tx))
    return values and values | {"client_secret": placeholders.new("sign_in", "client_secret")}


def _values(saved: Provider | None) -> dict[str, Any]:
    if saved is None:
        return {}
    found = {"issuer": saved.endpoints.issuer, "domains": list(saved.domains)}
    return {key: found[key] if key in found else getattr(saved, key) for key in KEYS}
