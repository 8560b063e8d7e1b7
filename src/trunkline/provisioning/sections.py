"""Apply and export the sections of a setup file that are not lists, such as `settings`.

To give another feature a section, add a row to `SECTIONS`.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from trunkline import settings
from trunkline.assistant import model_choice
from trunkline.assistant.schemas import Api
from trunkline.connections import connections
from trunkline.connections.setup import isolated_egress
from trunkline.core import Core
from trunkline.egress import origin
from trunkline.errors import Problem
from trunkline.gateway import client_governance
from trunkline.identity import audit, oidc, provider, second_factor
from trunkline.identity.provider import Provider, issuer_of
from trunkline.provisioning import mail_server
from trunkline.provisioning.redaction import Placeholders
from trunkline.settings import Settings
from trunkline.store import Tx

SIGN_IN_KEYS = {
    "issuer": str,
    "client_id": str,
    "client_secret": str,
    "name": str,
    "domains": list[str],
    "groups_claim": str,
    "trust_email": bool,
}
MODEL_KEYS = {"api": Api, "name": str, "address": str, "key": str, "tenant": str, "client_id": str}


class FileSection(NamedTuple):
    keys: dict[str, Any]  # each key's type
    # Saves the file's values, with None for an empty key, and returns the keys that changed.
    apply: Callable[[Tx, dict[str, Any]], list[str]]
    export: Callable[[Tx, Placeholders], dict[str, Any]]
    # Fetches any further values that `apply` needs, under the file's network settings.
    look_up: Callable[[Core, Settings, dict[str, Any]], Awaitable[dict[str, Any]]] | None = None

    @property
    def shape(self) -> type:
        fields = [(name, kind | None, UNSET) for name, kind in self.keys.items()]
        return msgspec.defstruct("FileSection", fields)


def save_settings(tx: Tx, form: dict[str, Any]) -> None:
    """Save the settings that changed, given a form that posts every field, changed or not."""
    now = settings.read(tx)
    wanted = settings.preview(now, form)
    # Storing an untouched value would freeze its default, and log a change that nobody made.
    # public_url is always stored: several nodes need it set, even to its default.
    meant = {
        name: value
        for name, value in form.items()
        if value in (None, "")
        or name == "public_url"
        or getattr(wanted, name) != getattr(now, name)
    }
    _apply_settings(tx, meant)
    refuse_interception(tx, now, settings.read(tx))


def refuse_interception(tx: Tx, before: Settings, after: Settings) -> None:
    """Refuse a change that would let a proxy read people's credentials or forge their sign-ins.

    Pages and REST call this, since an admin must not get into someone's accounts from there.
    `trunkline apply` does not: whoever can run it holds the secret key anyway.
    """
    new_proxy = after.proxy != before.proxy or set(before.proxy_bypass) - set(after.proxy_bypass)
    new_ca = after.ca_certificates not in (None, before.ca_certificates)
    if not (after.proxy and (new_proxy or new_ca)):
        return
    if not (urls := connections.personal_credential_urls(tx)):
        return
    if saved := provider.saved.read(tx):
        at = saved.endpoints
        urls |= {at.issuer, at.token_endpoint, at.jwks_uri, at.userinfo_endpoint or ""}
    # internal_hosts is ignored here, since an admin could list a host again afterwards.
    plain = sorted(origin(url) for url in urls if url.lower().startswith("http:"))
    if after.ca_certificates:
        risk = "A proxy together with a private CA could read people's credentials"
    elif plain:
        risk = f"A proxy could read the credentials that go to {plain[0]} over plain http"
    else:
        return
    raise Problem(
        f"{risk}. People have connected their own accounts, so this change is accepted only on "
        "the server: put it under `settings` in a setup file, and run `trunkline apply` there.",
        field="proxy" if new_proxy else "ca_certificates",
    )


def _apply_settings(tx: Tx, given: dict[str, Any]) -> list[str]:
    before = settings.read(tx)
    if changed := settings.update(tx, given):
        hidden = ("proxy", "ca_certificates")
        detail = audit.differences(before, settings.read(tx), changed, hidden=hidden)
        audit.record(tx, "changed the settings", ", ".join(changed), detail)
        client_governance.stop_unlisted(tx, before.allowed_clients)
    return changed


def _export_settings(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    chosen = settings.chosen(tx)
    if "proxy" in chosen:
        chosen["proxy"] = placeholders.in_url(chosen["proxy"], "proxy")
    return chosen


def _apply_model(tx: Tx, given: dict[str, Any]) -> list[str]:
    saved = model_choice.section.read(tx)
    same_provider = saved and (given.get("api") or saved.api) == saved.api
    kept = {key: getattr(saved, key) for key in MODEL_KEYS if same_provider and key != "key"}
    values = dict.fromkeys(MODEL_KEYS, "") | kept | {key: text or "" for key, text in given.items()}
    choice = model_choice.checked(**values, saved=saved)
    if changed := [key for key in MODEL_KEYS if getattr(choice, key) != getattr(saved, key, "")]:
        model_choice.save(tx, choice)
    return changed


def _export_model(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    if (saved := model_choice.section.read(tx)) is None:
        return {}
    address = placeholders.in_url(saved.address, "model")
    key = {"key": placeholders.new("model", "key")} if saved.key else {}
    app = {"tenant": saved.tenant, "client_id": saved.client_id} if saved.client_id else {}
    return {"api": saved.api, "name": saved.name, "address": address, **key, **app}


async def _discover_sign_in(core: Core, system: Settings, given: dict[str, Any]) -> dict[str, Any]:
    """Fetch the OpenID Connect discovery document, but only for a new issuer.

    Reusing the saved endpoints means that a provider's outage does not block the rest of the file.
    """
    saved, issuer = await core.db.read(provider.saved.read), given.get("issuer")
    if saved and (not issuer or issuer_of(issuer) == issuer_of(saved.endpoints.issuer)):
        return {"endpoints": saved.endpoints}
    if not issuer:
        raise Problem("Give the provider's issuer, such as https://accounts.google.com.")
    async with isolated_egress(system.network) as (egress, _):
        return {"endpoints": await oidc.discover(egress, issuer)}


def _apply_sign_in(tx: Tx, given: dict[str, Any]) -> list[str]:
    before = _sign_in_values(provider.saved.read(tx))
    wanted = {"groups_claim": provider.GROUPS_CLAIM} | before | given
    # The saved secret is not passed on: `save` knows when it may be kept.
    texts = {key: wanted.get(key) or "" for key in ("name", "client_id", "groups_claim")}
    texts["client_secret"] = given.get("client_secret") or ""
    if any(wanted.get(key) != before.get(key) for key in SIGN_IN_KEYS):
        trust_email = bool(given["trust_email"]) if "trust_email" in given else None
        domains = wanted.get("domains") or ()
        provider.save(tx, given["endpoints"], domains=domains, trust_email=trust_email, **texts)
    after = _sign_in_values(provider.saved.read(tx))
    return [key for key in SIGN_IN_KEYS if after[key] != before.get(key, False)]


def _export_sign_in(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    values = _sign_in_values(provider.saved.read(tx))
    return values and values | {"client_secret": placeholders.new("sign_in", "client_secret")}


def _sign_in_values(saved: Provider | None) -> dict[str, Any]:
    if saved is None:
        return {}
    found = {"issuer": saved.endpoints.issuer, "domains": list(saved.domains)}
    return {key: found[key] if key in found else getattr(saved, key) for key in SIGN_IN_KEYS}


def _apply_passwords(tx: Tx, given: dict[str, Any]) -> list[str]:
    return list(given) if second_factor.set_required(tx, any(given.values())) else []


def _export_passwords(tx: Tx, _placeholders: Placeholders) -> dict[str, Any]:
    return {"require_second_factor": True} if second_factor.is_required(tx) else {}


SECTIONS = {
    "settings": FileSection(settings.SETTING_TYPES, _apply_settings, _export_settings),
    "model": FileSection(MODEL_KEYS, _apply_model, _export_model),
    "mail": FileSection(mail_server.KEYS, mail_server.apply, mail_server.export),
    "passwords": FileSection({"require_second_factor": bool}, _apply_passwords, _export_passwords),
    "sign_in": FileSection(SIGN_IN_KEYS, _apply_sign_in, _export_sign_in, _discover_sign_in),
}
