"""Sign the JWT that tells an internal server who is calling, and keep the keys that sign it.

The next key is published before it signs anything, so a server that caches the key set already
holds it when an admin rotates.
"""

from typing import Any, NamedTuple

from msgspec import Struct

from trunkline import settings
from trunkline.clock import MINUTE
from trunkline.identity import accounts, audit, teams
from trunkline.protocol import Json
from trunkline.settings import Section
from trunkline.store import Cache, Database, Tx

JWKS_PATH = "/.well-known/jwks.json"
ALGORITHM = "ES256"
TOKEN_TYPE = "trunkline-identity+jwt"
LIFETIME = 5 * MINUTE
# How long a token is reused. That leaves it three minutes for queueing and clock skew.
REUSE_SECONDS = 2 * MINUTE
RETIRED_SECONDS = 2 * LIFETIME
MOST_KEPT = 20_000
OWN_SUBJECT = "trunkline"  # when Trunkline checks a server or lists its tools for everyone
_PUBLIC_FIELDS = ("kty", "crv", "x", "y", "kid", "alg", "use")


class RetiredKey(Struct, frozen=True):
    public: Json
    published_until: float


class Keys(Struct, frozen=True):
    """The private keys, as JWKs, and the public halves of those that were just replaced."""

    current: Json
    upcoming: Json
    rotated_at: float
    retired: tuple[RetiredKey, ...] = ()

    def __repr__(self) -> str:
        return f"Keys({self.current['kid']})"

    def published(self, now: float) -> Json:
        """Return the JWK set that servers check tokens against."""
        retired = [key.public for key in self.retired if now < key.published_until]
        return {"keys": [_public(self.current), _public(self.upcoming), *retired]}


saved = Section("signing_keys", Keys)


class _Signed(NamedTuple):
    token: str
    at: float
    basis: tuple[Any, ...]  # the claims, issuer and key id that it was made from


class Signer:
    """Issues identity tokens, and reuses each for two minutes unless its claims or key change."""

    def __init__(self, db: Database, cache: Cache) -> None:
        self._db, self._cache = db, cache
        self._signed: dict[tuple[str | None, str], _Signed] = {}

    async def token(self, person_id: str | None, audience: str, issuer: str | None = None) -> str:
        """Return a token that names a person or, with None, Trunkline itself."""
        cache, now = self._cache, self._db.clock.now()
        who: Json = {"sub": OWN_SUBJECT, "groups": []}
        if person_id:
            who = await cache.get(accounts.scope(person_id), _claims, person_id)
        issuer = issuer or (await settings.current(cache)).public_url
        key = (await keys(self._db, cache)).current
        basis, known = (who, issuer, key["kid"]), self._signed.get((person_id, audience))
        if known and known.basis == basis and 0 <= now - known.at < REUSE_SECONDS:
            return known.token
        times = {"iat": int(now), "exp": int(now) + LIFETIME}
        token = _sign(key, {"iss": issuer, "aud": audience, **who, **times})
        if len(self._signed) >= MOST_KEPT:
            self._signed.clear()
        self._signed[person_id, audience] = _Signed(token, now, basis)
        return token


async def keys(db: Database, cache: Cache) -> Keys:
    """Return the signing keys, creating them on first use."""
    if found := await saved.cached(cache):
        return found
    created = await db.write(_ensure)
    await cache.refresh()
    return created


def rotate(tx: Tx, *, revoke: bool = False) -> Keys:
    """Sign with the next key from now on.

    With `revoke`, which is for a leak, every earlier key stops being published at once.
    """
    old = _ensure(tx)
    if revoke:
        new = Keys(_new_key(), _new_key(), tx.now)
    else:
        recent = [key for key in old.retired if tx.now < key.published_until]
        retired = (*recent, RetiredKey(_public(old.current), tx.now + RETIRED_SECONDS))
        new = Keys(old.upcoming, _new_key(), tx.now, retired)
    saved.write(tx, new)
    audit.record(tx, "revoked" if revoke else "rotated", "the signing key", old.current["kid"])
    return new


def _ensure(tx: Tx) -> Keys:
    tx.lock(saved.scope)
    if (found := saved.read(tx)) is None:
        saved.write(tx, found := Keys(_new_key(), _new_key(), tx.now))
    return found


def _claims(tx: Tx, person_id: str) -> Json:
    person = accounts.get(tx, person_id)
    if person.app_id:  # omit an app's groups: their names could imitate the company's groups
        return {"sub": person.id, "app": person.app_id, "groups": []}
    groups = sorted(team.name for team in teams.by_ids(tx, person.groups))
    name = {"service_account": person.label} if person.owner_id else {"email": person.email}
    return {"sub": person.id, **name, "groups": groups}


def _new_key() -> Json:
    from joserfc.jwk import ECKey

    key = ECKey.generate_key("P-256", {"alg": ALGORITHM, "use": "sig"}, auto_kid=True)
    return dict(key.as_dict(private=True))


def _public(key: Json) -> Json:
    return {name: key[name] for name in _PUBLIC_FIELDS}


def _sign(key: Json, claims: Json) -> str:
    from joserfc import jwt
    from joserfc.jwk import ECKey

    header = {"alg": ALGORITHM, "kid": key["kid"], "typ": TOKEN_TYPE}
    return jwt.encode(header, claims, ECKey.import_key(key))
