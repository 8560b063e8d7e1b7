"""Bearer tokens, which call tools, and API keys, which manage things through REST.

Only their SHA-256 digests are stored.
"""

from collections import defaultdict
from collections.abc import Awaitable, Collection, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Select, select

from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import accounts, audit
from trunkline.identity.names import clean_name
from trunkline.identity.tables import api_keys, consents, key_tokens, tokens
from trunkline.policy import Surface
from trunkline.store import Cache, Tx, as_struct, matching, new_id
from trunkline.vault import digest, new_secret

PERSONAL = "token:"  # the prefix of a personal token's client id
LONGEST_TOKEN = 100


PERSONAL_KEY_PREFIX, APP_KEY_PREFIX = "tlk_", "tla_"


class Caller(Struct, frozen=True, kw_only=True, gc=False):
    """Who is calling, through which client, and under what restrictions.

    An endpoint builds it from the credential, never from the request's content.
    """

    person_id: str
    surface: Surface
    client_id: str  # stays the same when a client's token is refreshed
    client_name: str
    workspace_id: str | None = None
    conversation: str | None = None
    only_connector: str | None = None
    only: tuple[str, ...] | None = None  # the connectors and tools that a token is limited to
    read_only: bool = False
    list_all: bool = False  # the client searches by itself, so it gets every tool

    @classmethod
    def looking(
        cls, person_id: str, surface: Surface = Surface.CHAT, workspace_id: str | None = None
    ) -> Self:
        """Return a caller for previewing what a person could do. It is never used for a call."""
        return cls(
            person_id=person_id,
            surface=surface,
            client_id="settings",
            client_name="Settings",
            workspace_id=workspace_id,
        )

    @property
    def context(self) -> str:
        """Return the key that approvals and taint are stored under: a conversation or a client."""
        return f"{self.client_id}/{self.conversation}" if self.conversation else self.client_id


class Token(NamedTuple):
    caller: Caller
    created_at: float
    expires_at: float | None


class Key(Struct, frozen=True):
    """An API key, which belongs to either a person or an app."""

    id: str
    person_id: str | None
    app_id: str | None
    name: str
    created_at: float
    expires_at: float | None


def create(
    tx: Tx,
    person_id: str,
    name: str,
    *,
    surface: Surface = Surface.AGENT,
    workspace_id: str | None = None,
    read_only: bool = False,
    list_all: bool = False,
    only: tuple[str, ...] | None = None,
    lifetime: float | None = None,
) -> str:
    """Create a personal token for pasting into a client. Each counts as a separate client."""
    caller = Caller(
        person_id=person_id,
        surface=surface,
        client_id=PERSONAL + new_id(),
        client_name=clean_name(name),
        workspace_id=workspace_id,
        read_only=read_only,
        list_all=list_all,
        only=only,
    )
    token = mint(tx, caller, lifetime)
    audit.record(tx, "made a token for", accounts.get(tx, person_id).label, caller.client_name)
    return token


def mint(tx: Tx, caller: Caller, lifetime: float | None) -> str:
    """Store a new token for the caller, and return its secret."""
    person = accounts.get(tx, caller.person_id)
    if not person.active:
        raise Problem(f"{person.label} is deactivated, so they cannot have a token.")
    if person.paused:
        raise Problem(f"{person.label} is paused until they sign in through the provider again.")
    if person.owner_id and not (owner := accounts.get(tx, person.owner_id)).has_access:
        state = "paused" if owner.active else "deactivated"
        raise Problem(f"The owner of {person.label} is {state}. Choose another owner first.")
    if caller.workspace_id and caller.workspace_id not in person.workspaces:
        raise Problem(f"{person.label} is not in that workspace.", field="workspace")
    # The person's id tells `authenticate` which cache scope a revocation would touch.
    token = f"tl_{person.id}_{new_secret()}"
    times = {"created_at": tx.now, "expires_at": None if lifetime is None else tx.now + lifetime}
    tx.insert(tokens, [{"digest": digest(token), **times, **msgspec.structs.asdict(caller)}])
    return token


async def authenticate(cache: Cache, token: str, now: float) -> Caller | None:
    """Return the caller that a valid token stands for, or None. Await `cache.refresh()` first."""
    found = await find_live(cache, token, now)
    return found.caller if found else None


async def find_live(cache: Cache, token: str, now: float) -> Token | None:
    """Find a token that has neither expired nor been revoked. Await `cache.refresh()` first."""
    parts = token.split("_", 2)
    if len(parts) != 3 or len(token) > LONGEST_TOKEN or not parts[1].isalnum():
        return None
    try:
        found = await cache.get(accounts.scope(parts[1]), _by_digest, digest(token))
    except NotFound:
        return None
    return found if found.expires_at is None or now < found.expires_at else None


def has_any(cache: Cache, caller: Caller) -> Awaitable[bool]:
    """Tell whether the caller's client still holds a token, which may be a refreshed one."""
    return cache.get(accounts.scope(caller.person_id), _has_any, caller)


def personal(tx: Tx, person_id: str) -> list[Token]:
    """List the tokens that the person created by hand."""
    theirs = (tokens.c.person_id == person_id) & tokens.c.client_id.startswith(PERSONAL)
    return [_token(row) for row in tx.all(select(tokens).where(theirs).order_by("created_at"))]


def revoke(tx: Tx, person_id: str, client_id: str) -> bool:
    """Revoke every token that this client holds for this person."""
    return revoke_for_people(tx, [person_id], client_id)


def revoke_for_people(tx: Tx, person_ids: Collection[str], client_id: str) -> bool:
    """Revoke every token that this client holds for any of these people."""
    tx.touch(*map(accounts.scope, person_ids))  # consents may be gone even if no token was
    return revoke_where(
        tx, tx.among(tokens.c.person_id, person_ids), tokens.c.client_id == client_id
    )


def client_of(tx: Tx, token: str) -> str | None:
    """Return the id of the client that holds a token, or None if there is no such token."""
    client_id: str | None = tx.scalar(select(tokens.c.client_id).filter_by(digest=digest(token)))
    return client_id


def revoke_one(tx: Tx, token: str) -> None:
    revoke_where(tx, tokens.c.digest == digest(token))


def revoke_conversation(tx: Tx, caller: Caller) -> None:
    theirs = _of_client(caller.person_id, caller.client_id)
    revoke_where(tx, theirs, tokens.c.conversation == caller.conversation)


def revoke_where(tx: Tx, *conditions: ColumnElement[bool]) -> bool:
    """Revoke the tokens that match, and return whether there were any.

    Every revocation must go through here, so that all nodes drop the tokens from their caches.
    """
    ended = tx.all(tokens.delete().where(*conditions).returning(tokens))
    tx.touch(*(accounts.scope(row.person_id) for row in ended))
    for row in ended:
        if row.client_id.startswith(PERSONAL):
            holder = accounts.get(tx, row.person_id)
            audit.record(tx, "revoked a token of", holder.label, row.client_name)

    theirs = select(*tokens.c["person_id", "client_id", "conversation"]).distinct()
    theirs = theirs.where(tx.among(tokens.c.person_id, {row.person_id for row in ended}))
    for context, person_ids in _last_holders(ended, tx.all(theirs) if ended else ()).items():
        for end in accounts.WHEN_ACCESS_ENDS:
            end(tx, person_ids, context)
    return bool(ended)


def set_list_all(tx: Tx, person_id: str, client_id: str, list_all: bool) -> None:
    tx.execute(tokens.update().where(_of_client(person_id, client_id)).values(list_all=list_all))
    tx.touch(accounts.scope(person_id))


def delete_expired(tx: Tx) -> None:
    tx.execute(tokens.delete().where(tokens.c.expires_at < tx.now))


def create_personal_key(tx: Tx, person_id: str, name: str, lifetime: float | None = None) -> str:
    person = accounts.get(tx, person_id)
    if not person.active:
        raise Problem(f"{person.label} is deactivated, so they cannot have a key.")
    if person.owner_id:
        raise Problem("A service account cannot have an API key. Give it a token.")
    audit.record(tx, "made an API key for", person.label, clean_name(name))
    expires_at = None if lifetime is None else tx.now + lifetime
    return _create_key(tx, PERSONAL_KEY_PREFIX, name, person_id=person_id, expires_at=expires_at)


def create_app_key(tx: Tx, app_id: str, name: str) -> str:
    audit.record(tx, "made a key for the app", app_id, clean_name(name))
    return _create_key(tx, APP_KEY_PREFIX, name, app_id=app_id)


def find_key(tx: Tx, secret: str) -> Key | None:
    """Return the unexpired API key with this secret, or None."""
    row = matching(tx, api_keys, digest=digest(secret)).first()
    is_live = row is not None and (row.expires_at is None or tx.now < row.expires_at)
    return as_struct(row, Key) if is_live else None


def list_keys(tx: Tx, *, person_id: str | None = None, app_id: str | None = None) -> list[Key]:
    theirs = select(api_keys).filter_by(person_id=person_id, app_id=app_id)
    return [as_struct(row, Key) for row in tx.all(theirs.order_by("created_at", "id"))]


def bind_to_key(tx: Tx, key: Key, token: str) -> str:
    """Make a token minted in this transaction end no later than the API key that minted it."""
    if not tx.first(select(api_keys.c.id).filter_by(id=key.id).with_for_update(read=True)):
        raise Forbidden("This key has just been revoked.")
    tx.insert(key_tokens, [{"digest": digest(token), "key_id": key.id}])
    if key.expires_at is not None:
        later = tokens.c.expires_at.is_(None) | (tokens.c.expires_at > key.expires_at)
        outlasting = tokens.update().filter_by(digest=digest(token)).where(later)
        tx.execute(outlasting.values(expires_at=key.expires_at))
    return token


def revoke_key(
    tx: Tx, key_id: str, *, person_id: str | None = None, app_id: str | None = None
) -> None:
    """Revoke an API key and the tokens that it minted.

    Locking the key's row waits for any mint in progress, so that the new token is revoked too.
    """
    theirs = select(api_keys.c.name).filter_by(id=key_id, person_id=person_id, app_id=app_id)
    name = tx.scalar(theirs.with_for_update())
    if name is None:
        raise NotFound("There is no such key. It may have been revoked.")
    made = tokens.c.digest.in_(select(key_tokens.c.digest).filter_by(key_id=key_id))
    revoke_where(tx, made)
    tx.execute(api_keys.delete().filter_by(id=key_id))
    if app_id:
        audit.record(tx, "revoked a key of the app", app_id, name)
    elif person_id:
        audit.record(tx, "revoked an API key of", accounts.get(tx, person_id).label, name)


def _has_any(tx: Tx, caller: Caller) -> bool:
    theirs = select(tokens.c.digest).where(_of_client(caller.person_id, caller.client_id))
    return tx.first(theirs.filter_by(conversation=caller.conversation).limit(1)) is not None


def _last_holders(ended: Sequence[Any], left: Sequence[Any]) -> dict[str, set[str]]:
    """Map each context to the people whose last token in that context has just been revoked."""
    holder = attrgetter("person_id", "client_id", "conversation")
    remaining, found = set(map(holder, left)), defaultdict(set)
    for row in (row for row in ended if holder(row) not in remaining):
        found[as_struct(row, Caller).context].add(row.person_id)
    return found


def _of_client(person_id: str, client_id: str) -> ColumnElement[bool]:
    return (tokens.c.person_id == person_id) & (tokens.c.client_id == client_id)


def _by_digest(tx: Tx, token_digest: str) -> Token:
    row = tx.first(select(tokens).where(tokens.c.digest == token_digest))
    if row is None or not (person := accounts.get(tx, row.person_id)).has_access:
        raise NotFound("There is no such token.")
    if person.owner_id and not accounts.get(tx, person.owner_id).has_access:
        raise NotFound("There is no such token.")  # a leaver may have a copy of it
    return _token(row)


def _token(row: Any) -> Token:
    return Token(as_struct(row, Caller), row.created_at, row.expires_at)


def _create_key(tx: Tx, prefix: str, name: str, **values: object) -> str:
    secret = prefix + new_secret()
    row = {"id": new_id(), "digest": digest(secret), "name": clean_name(name)}
    tx.insert(api_keys, [{**row, "created_at": tx.now, **values}])
    return secret


def any_client(tx: Tx) -> bool:
    """Tell whether anyone holds a token or has authorized an MCP client."""
    return any(tx.first(select(table.c.person_id).limit(1)) for table in (tokens, consents))


def live_client_ids() -> Select[Any]:
    """Build the subquery of the clients that hold a token, for a clean-up to compare against."""
    return select(tokens.c.client_id)
