"""Keep the tokens that the sign-in provider issued for each person, and refresh them.

They are sealed, and sent only to the token endpoint and client that issued them. They are deleted
with the person's other credentials, so whoever recovers an account does not inherit them.
"""

import asyncio
import contextlib
from typing import Annotated, Any, NamedTuple, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select

from trunkline.egress import Egress
from trunkline.errors import Forbidden, Problem, Unavailable
from trunkline.identity import confirmations, sessions
from trunkline.identity.provider import Provider, saved
from trunkline.identity.provider_requests import (
    ProviderError,
    get_json,
    id_token_claims,
    request_tokens,
)
from trunkline.identity.tables import provider_tokens
from trunkline.protocol import Json
from trunkline.store import Database, Tx, jobs, new_id

STORED = "sign_in.tokens_stored"  # a job, whose payload has person_id
MARGIN = 60.0  # a token with less time left counts as expired
LEASE_SECONDS = 90.0  # longer than a refresh's two requests can take
POLL_SECONDS = 0.1
_LIFETIME = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
ASSUMED_LIFETIME = 300.0


class SignInNeeded(Forbidden):
    """There are no usable tokens until the person signs in through the provider again."""

    def __init__(self) -> None:
        super().__init__("Sign in to Trunkline again, through your company's sign-in provider.")


class RefreshRejected(Unavailable):
    """The provider is up and rejected a refresh, for a reason that may not concern the person."""


class ProviderTokens(Struct, frozen=True, kw_only=True):
    """One person's tokens, and the token endpoint and client that they were issued by and to."""

    token_endpoint: str
    client_id: str
    subject: str
    id_token: str
    id_expires_at: float  # may be past after a refresh, which need not return an ID token
    access_token: str
    expires_at: float  # the earliest expiry among the tokens in the latest response
    refresh_token: str | None = None
    refresh_expires_at: float | None = None  # only some providers say

    def __repr__(self) -> str:
        return f"ProviderTokens({self.subject})"

    @classmethod
    def issued(cls, provider: Provider, response: Json, claims: Json, now: float) -> Self:
        """Read the token response of a sign-in. `claims` are those of its validated ID token."""
        empty = cls(
            token_endpoint=provider.endpoints.token_endpoint,
            client_id=provider.client_id,
            subject=str(claims["sub"]),
            id_token="",
            id_expires_at=0,
            access_token="",
            expires_at=0,
        )
        return empty.updated(response, claims, now)

    def updated(self, response: Json, claims: Json | None, now: float) -> Self:
        """Return a copy updated from a token response. Its ID token is used only with `claims`."""
        expires_at = now + (lifetime_of(response.get("expires_in")) or ASSUMED_LIFETIME)
        changes: dict[str, Any] = {"access_token": str(response.get("access_token") or "")}
        if claims:
            changes |= {"id_token": response["id_token"], "id_expires_at": float(claims["exp"])}
            expires_at = min(expires_at, float(claims["exp"]))
        if refresh_token := response.get("refresh_token"):
            said = response.get("refresh_expires_in") or response.get("refresh_token_expires_in")
            ends_at = now + lifetime if (lifetime := lifetime_of(said)) else None
            changes |= {"refresh_token": str(refresh_token), "refresh_expires_at": ends_at}
        return replace(self, expires_at=expires_at, **changes)

    def can_refresh(self, now: float) -> bool:
        return self.refresh_token is not None and now < (self.refresh_expires_at or float("inf"))


class _Held(NamedTuple):
    provider: Provider
    tokens: ProviderTokens
    version: str  # changes whenever the tokens do


async def fresh(
    db: Database, egress: Egress, person_id: str, *, force: bool = False
) -> ProviderTokens:
    """Return the person's tokens, refreshing them first if they are about to expire or if forced.

    One refresh runs at a time across all nodes, and concurrent callers share its result. Raise
    `SignInNeeded` if there are no usable tokens, or if the provider refuses them, which also pauses
    the person. Raise `Unavailable` if the provider cannot be reached. The caller must have applied
    the network settings to `egress`.
    """
    first = held = await db.read(_held, person_id)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LEASE_SECONDS):
            while held.version == first.version:
                if not force and held.tokens.expires_at > db.clock.now() + MARGIN:
                    break
                if not held.tokens.can_refresh(db.clock.now()):
                    raise SignInNeeded
                if await db.write(_take_lease, person_id, held.version):
                    # Shielded, since the answer may hold the only copy of a rotated token.
                    await asyncio.shield(_refresh(db, egress, person_id, held))
                else:
                    await asyncio.sleep(POLL_SECONDS)
                held = await db.read(_held, person_id)
            return held.tokens
    raise Unavailable(f"{held.provider.name} is not answering. Try again shortly.")


def store(tx: Tx, person_id: str, tokens: ProviderTokens) -> None:
    """Replace the person's tokens with those of a new sign-in."""
    secret = tx.vault.seal(provider_tokens.c.secret, person_id, tokens)
    tx.upsert(provider_tokens, person_id=person_id, secret=secret, version=new_id(), leased_until=0)
    jobs.enqueue(tx, STORED, {"person_id": person_id})


async def _refresh(db: Database, egress: Egress, person_id: str, held: _Held) -> None:
    provider, tokens, version = held
    grant = {"grant_type": "refresh_token", "refresh_token": tokens.refresh_token or ""}
    try:
        # Fetch the JWKS first, so that no request can fail after the refresh token is used.
        keys = await get_json(egress, "keys", provider.endpoints.jwks_uri)
        response = await request_tokens(egress, provider, grant)
    except Problem as problem:
        if isinstance(problem, ProviderError) and problem.refuses_the_person:
            await db.write(_pause, person_id, version)
            raise SignInNeeded from None
        await db.write(_release_lease, person_id, version)
        failure = RefreshRejected if _is_rejection(problem) else Unavailable
        raise failure(f"{provider.name} could not be asked. {problem.message}") from None
    now, claims = db.clock.now(), None
    with contextlib.suppress(Problem):  # there may be no ID token (OpenID Connect Core 12.2)
        claims = id_token_claims(provider, response, keys, now)
    if claims and str(claims["sub"]) != tokens.subject:
        await db.write(_pause, person_id, version)
        raise SignInNeeded
    await db.write(_keep, person_id, version, tokens.updated(response, claims, now))


def _is_rejection(problem: Problem) -> bool:
    """Tell whether the provider rejected this refresh token, though not as `invalid_grant`."""
    about_everyone = (None, "invalid_client", "server_error", "temporarily_unavailable")
    return (
        isinstance(problem, ProviderError)
        and problem.status == 400
        and problem.code not in about_everyone
    )


def _held(tx: Tx, person_id: str) -> _Held:
    provider = saved.read(tx)
    row = tx.first(select(provider_tokens).filter_by(person_id=person_id))
    if provider is None or row is None:
        raise SignInNeeded
    tokens = tx.vault.open(provider_tokens.c.secret, person_id, row.secret, ProviderTokens)
    issued_by = (tokens.token_endpoint, tokens.client_id)
    if issued_by != (provider.endpoints.token_endpoint, provider.client_id):
        raise SignInNeeded
    return _Held(provider, tokens, row.version)


def _take_lease(tx: Tx, person_id: str, version: str) -> bool:
    free = provider_tokens.update().where(provider_tokens.c.leased_until <= tx.now)
    theirs = free.filter_by(person_id=person_id, version=version)
    return bool(tx.execute(theirs.values(leased_until=tx.now + LEASE_SECONDS)).rowcount)


def _release_lease(tx: Tx, person_id: str, version: str) -> None:
    theirs = provider_tokens.update().filter_by(person_id=person_id, version=version)
    tx.execute(theirs.values(leased_until=0))


def _keep(tx: Tx, person_id: str, version: str, tokens: ProviderTokens) -> None:
    """Store refreshed tokens, unless a sign-in or a revocation has come in between."""
    sessions.lock_sign_ins(tx, person_id)
    secret = tx.vault.seal(provider_tokens.c.secret, person_id, tokens)
    theirs = provider_tokens.update().filter_by(person_id=person_id, version=version)
    if tx.execute(theirs.values(secret=secret, version=new_id(), leased_until=0)).rowcount:
        confirmations.confirm(tx, person_id)


def _pause(tx: Tx, person_id: str, version: str) -> None:
    """Pause a person whom the provider has refused, unless they have signed in meanwhile."""
    sessions.lock_sign_ins(tx, person_id)
    if tx.first(select(provider_tokens).filter_by(person_id=person_id, version=version)):
        confirmations.pause(tx, person_id, "The provider no longer confirms them.")


def lifetime_of(value: object) -> float:
    """Parse a lifetime in seconds, which Entra sends as a string. Return 0 if it is invalid."""
    try:
        return float(msgspec.convert(value, _LIFETIME, strict=False))
    except msgspec.ValidationError:
        return 0
