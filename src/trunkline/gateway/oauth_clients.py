"""Identify OAuth clients, by dynamic registration (RFC 7591) or by a metadata document.

Anyone may register, so registrations that no person has allowed are limited and soon expire.
"""

import hmac
import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import func, select

from trunkline.clock import DAY, HOUR
from trunkline.core import Core
from trunkline.egress import Reach
from trunkline.egress.client import Fetched
from trunkline.egress.errors import Disconnected, TimedOut, TlsFailed, Unreachable
from trunkline.errors import Problem
from trunkline.gateway import oauth_validation
from trunkline.gateway.oauth_validation import OAuthError
from trunkline.gateway.tables import client_registrations as registrations
from trunkline.protocol import Json
from trunkline.settings import Section
from trunkline.store import Tx, as_struct, new_id
from trunkline.vault import digest, new_secret

LARGEST_METADATA = 16 * 1024
LONGEST_NAME = 80
AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
GRANT_TYPES = ("authorization_code", "refresh_token")

UNUSED_SECONDS = 24 * HOUR
USED_SECONDS = 365 * 24 * HOUR
MOST_UNUSED_IN_AN_HOUR = 60  # per network; a registration stops counting at first consent
MOST_UNUSED = 5000

CACHED_SECONDS = 600
MOST_CACHED = 200
FETCH_SECONDS = 5
UNADVERTISED_SECONDS = 30 * DAY
_OUT_OF_REACH = (Unreachable, TimedOut, TlsFailed, Disconnected)

REGISTERED_ID = re.compile(r"[\w.-]{1,64}", re.A)
_HAS_PATH = re.compile(r"https://[^/?]+/[^?]+(\?.*)?")
_DOT_SEGMENT = re.compile(r"/(\.|%2e){1,2}(/|\?|$)", re.I)
_CACHE_LIMIT = re.compile(r"no-store|no-cache|max-age=([0-9]{1,9})", re.I)


class Client(Struct, frozen=True):
    id: str
    name: str
    redirect_uris: tuple[str, ...]


class ClientMetadata(Struct, frozen=True):
    redirect_uris: Annotated[tuple[str, ...], Meta(min_length=1, max_length=20)]
    client_id: str | None = None
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()

    def as_client(self, client_id: str) -> Client:
        printable = "".join(filter(str.isprintable, " ".join((self.client_name or "").split())))
        name = printable[:LONGEST_NAME].strip() or "Unnamed client"
        return Client(client_id, name, self.redirect_uris)


def parse_metadata(body: bytes) -> ClientMetadata:
    try:
        metadata = msgspec.json.decode(body, type=ClientMetadata)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        message = f"The client's description cannot be read: {error}."
        raise OAuthError("invalid_client_metadata", message) from None
    if not all(map(oauth_validation.is_acceptable, metadata.redirect_uris)):
        raise OAuthError(
            "invalid_redirect_uri",
            "Each redirect URI must be https, http on localhost, or the app's own scheme, "
            "with no user name and no fragment.",
        )
    return metadata


def has_document(client_id: str) -> bool:
    """Tell whether a client id is the URL of a client ID metadata document."""
    return client_id.startswith("https://")


def caller_id(client_id: str) -> str:
    """Return the `Caller.client_id` for an OAuth client.

    The id is stable, so a client that signs in again keeps its taint.
    """
    return "oauth:" + digest(client_id)[:32]


def register(tx: Tx, metadata: ClientMetadata, network: str) -> Json:
    method = metadata.token_endpoint_auth_method or "client_secret_basic"
    if method not in AUTH_METHODS:
        message = f"token_endpoint_auth_method must be one of: {', '.join(AUTH_METHODS)}."
        raise OAuthError("invalid_client_metadata", message)
    _make_room(tx, network)
    client, secret = metadata.as_client(new_id()), None if method == "none" else new_secret()
    tx.insert_new(
        registrations,
        id=client.id,
        name=client.name,
        redirect_uris=client.redirect_uris,
        secret_digest=secret and digest(secret),
        network=network,
        expires_at=tx.now + UNUSED_SECONDS,
    )
    return {
        "client_id": client.id,
        "client_id_issued_at": int(tx.now),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    } | ({"client_secret": secret, "client_secret_expires_at": 0} if secret else {})


def registered(tx: Tx, client_id: str) -> Client:
    return as_struct(_row(tx, client_id), Client)


def authenticate(tx: Tx, client_id: str, secret: str) -> None:
    """Check a client's secret. A client with a metadata document has none, and relies on PKCE."""
    expected = None if has_document(client_id) else _row(tx, client_id).secret_digest
    if expected and not hmac.compare_digest(expected, digest(secret)):
        raise OAuthError("invalid_client", "The client secret is wrong or missing.")


def mark_used(tx: Tx, client_id: str) -> None:
    """Keep a registration for another year, and stop counting it against the limits."""
    if not has_document(client_id):
        in_use = {"network": None, "expires_at": tx.now + USED_SECONDS}
        tx.execute(registrations.update().filter_by(id=client_id, by_admin=False).values(in_use))


def delete_expired(tx: Tx) -> None:
    tx.execute(registrations.delete().where(registrations.c.expires_at <= tx.now))


def _row(tx: Tx, client_id: str) -> Any:
    live = select(registrations).where(registrations.c.expires_at > tx.now)
    if REGISTERED_ID.fullmatch(client_id) and (row := tx.first(live.filter_by(id=client_id))):
        return row
    raise OAuthError(
        "invalid_client",
        "This client is not registered here, or its registration has lapsed. "
        "Remove Trunkline from the client and add it again.",
    )


def _make_room(tx: Tx, network: str) -> None:
    tx.lock("client_registrations")
    recent = select(func.count()).where(
        registrations.c.network == network,
        registrations.c.expires_at > tx.now + UNUSED_SECONDS - HOUR,
    )
    if tx.scalar(recent) >= MOST_UNUSED_IN_AN_HOUR:
        message = "Too many clients have registered from this address. Try again in an hour."
        raise OAuthError("too_many_requests", message)
    # The oldest are deleted, because refusing would let strangers lock every new client out.
    unused = select(registrations.c.id).where(registrations.c.network.is_not(None))
    surplus = unused.order_by(registrations.c.expires_at.desc()).offset(MOST_UNUSED - 1)
    tx.execute(registrations.delete().where(registrations.c.id.in_(surplus)))


class Reachability(Struct, frozen=True):
    """Whether this installation can fetch metadata documents, going by its last attempts."""

    fetched: str | None = None  # the URL of the last document that it did fetch
    failed_at: float | None = None


reachability = Section("client_documents", Reachability)


async def advertises_documents(core: Core) -> bool:
    """Tell whether to advertise client ID metadata documents.

    Without them, clients fall back to dynamic registration.
    """
    if (chosen := (await core.settings()).client_metadata_documents) != "auto":
        return chosen == "on"
    failed_at = (await reachability.cached(core.cache) or Reachability()).failed_at
    return failed_at is None or failed_at + UNADVERTISED_SECONDS <= core.clock.now()


class ClientDocuments:
    """Fetches and caches client ID metadata documents."""

    def __init__(self, core: Core) -> None:
        self._core, self._clock = core, core.clock
        self._cache: dict[str, tuple[Client, float]] = {}

    async def get(self, url: str) -> Client:
        client, until = self._cache.get(url, (None, 0.0))
        if client is None or until <= self._clock.now():
            client, seconds = await self._fetch(url)
            self._cache[url] = client, self._clock.now() + seconds
            if len(self._cache) > MOST_CACHED:
                del self._cache[next(iter(self._cache))]
        return client

    async def _fetch(self, url: str) -> tuple[Client, int]:
        """Return the client that a document describes, and how many seconds to cache it."""
        has_plain_path = _HAS_PATH.fullmatch(url) and not _DOT_SEGMENT.search(url)
        if not (oauth_validation.is_acceptable(url) and has_plain_path):
            raise Problem("The client's id is not a plain https address with a path.")
        try:
            fetched = await self._request(url)
        except Problem as problem:
            advice = "If that goes on, give the client a token from Settings › MCP clients."
            if isinstance(problem, _OUT_OF_REACH):
                await self._note_failure(url)
            if not await advertises_documents(self._core):
                advice = f"Sign in again from the client, which can now register instead. {advice}"
            message = f"The client's description was not fetched. {problem.message} {advice}"
            raise Problem(message) from None
        if fetched.status != 200:
            raise Problem("There is no description of the client at the address that is its id.")
        metadata = parse_metadata(fetched.body)
        if metadata.client_id != url:
            raise Problem("The client's description names a different client id.")
        if not metadata.client_name:
            raise Problem("The client's description has no client_name.")
        method = metadata.token_endpoint_auth_method or "none"
        if "none" not in (method, *metadata.token_endpoint_auth_methods_supported):
            raise Problem("A client with a metadata document must allow the auth method `none`.")
        if await reachability.cached(self._core.cache) != Reachability(url):
            await self._core.db.write(reachability.write, Reachability(url))
        return metadata.as_client(url), _lifetime(fetched.headers.get("Cache-Control", ""))

    async def _request(self, url: str) -> Fetched:
        return await self._core.egress.fetch(
            "GET",
            url,
            reach=Reach.PUBLIC,
            headers={"Accept": "application/json"},
            timeout=FETCH_SECONDS,
            max_bytes=LARGEST_METADATA,
            follow_redirects=False,  # the consent page vouches for this host only
        )

    async def _note_failure(self, url: str) -> None:
        """Record that documents cannot be fetched, unless the last known good URL still works."""
        known = await reachability.cached(self._core.cache) or Reachability()
        if known.fetched and known.fetched != url:
            with suppress(Problem):
                await self._request(known.fetched)
                return
        failed = Reachability(known.fetched, self._clock.now())
        await self._core.db.write(reachability.write, failed)


def _lifetime(cache_control: str) -> int:
    limits = [int(seconds or 0) for seconds in _CACHE_LIMIT.findall(cache_control)]
    return min([CACHED_SECONDS, *limits])
