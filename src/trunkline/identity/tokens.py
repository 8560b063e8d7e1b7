"""Bearer tokens, each standing for one caller. Only their digests are stored."""

from collections.abc import Awaitable
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, select

from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, audit
from trunkline.identity.callers import Caller
from trunkline.identity.names import clean_name
from trunkline.identity.tables import tokens
from trunkline.policy import Surface
from trunkline.store import Cache, Tx, as_struct, new_id
from trunkline.vault import digest, new_secret

PERSONAL = "token:"  # how the client id of a token that a person made begins
LONGEST_TOKEN = 100


class Token(NamedTuple):
    caller: Caller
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
    lifetime: float | None = None,
) -> str:
    """A token that a person pastes into a client. Each one counts as a client of its own."""
    caller = Caller(
        person_id=person_id,
        surface=surface,
        client_id=PERSONAL + new_id(),
        client_name=clean_name(name),
        workspace_id=workspace_id,
        read_only=read_only,
        list_all=list_all,
    )
    token = mint(tx, caller, lifetime)
    audit.record(tx, "made a token for", accounts.get(tx, person_id).label, caller.client_name)
    return token


def mint(tx: Tx, caller: Caller, lifetime: float | None) -> str:
    person = accounts.get(tx, caller.person_id)
    if not person.active:
        raise Problem(f"{person.label} is deactivated, so they cannot have a token.")
    if caller.workspace_id and caller.workspace_id not in person.workspaces:
        raise Problem(f"{person.label} is not in that workspace.", field="workspace")
    # The person's id tells `authenticate` which cache scope a revocation would touch.
    token = f"tl_{person.id}_{new_secret()}"
    times = {"created_at": tx.now, "expires_at": None if lifetime is None else tx.now + lifetime}
    tx.insert(tokens, [{"digest": digest(token), **times, **msgspec.structs.asdict(caller)}])
    return token


async def authenticate(cache: Cache, token: str, now: float) -> Caller | None:
    """The caller behind a live token. Await `cache.refresh()` first."""
    parts = token.split("_", 2)
    if len(parts) != 3 or len(token) > LONGEST_TOKEN or not parts[1].isalnum():
        return None
    try:
        found = await cache.get(accounts.scope(parts[1]), _by_digest, digest(token))
    except NotFound:
        return None
    return found.caller if found.expires_at is None or now < found.expires_at else None


def has_any(cache: Cache, caller: Caller) -> Awaitable[bool]:
    """Tell whether the caller's client still holds a token, which may be a refreshed one."""
    return cache.get(accounts.scope(caller.person_id), _has_any, caller)


def _has_any(tx: Tx, caller: Caller) -> bool:
    theirs = select(tokens.c.digest).where(_of_client(caller.person_id, caller.client_id))
    return tx.first(theirs.filter_by(conversation=caller.conversation).limit(1)) is not None


def personal(tx: Tx, person_id: str) -> list[Token]:
    theirs = (tokens.c.person_id == person_id) & tokens.c.client_id.startswith(PERSONAL)
    return [_token(row) for row in tx.all(select(tokens).where(theirs).order_by("created_at"))]


def revoke(tx: Tx, person_id: str, client_id: str) -> bool:
    """Ends every token that this client holds for this person."""
    tx.touch(accounts.scope(person_id))  # its consents may have gone, though it held no token
    return revoke_where(tx, _of_client(person_id, client_id))


def revoke_conversation(tx: Tx, caller: Caller) -> None:
    theirs = _of_client(caller.person_id, caller.client_id)
    revoke_where(tx, theirs, tokens.c.conversation == caller.conversation)


def revoke_where(tx: Tx, *conditions: ColumnElement[bool]) -> bool:
    """The way to end live tokens, since every node must then drop them from its cache."""
    ended = tx.all(tokens.delete().where(*conditions).returning(tokens))
    tx.touch(*(accounts.scope(row.person_id) for row in ended))
    for row in ended:
        if row.client_id.startswith(PERSONAL):
            holder = accounts.get(tx, row.person_id)
            audit.record(tx, "revoked a token of", holder.label, row.client_name)

    for caller in {as_struct(row, Caller) for row in ended}:
        for end in () if _has_any(tx, caller) else accounts.WHEN_ACCESS_ENDS:
            end(tx, caller.person_id, caller.context)
    return bool(ended)


def set_list_all(tx: Tx, person_id: str, client_id: str, list_all: bool) -> None:
    tx.execute(tokens.update().where(_of_client(person_id, client_id)).values(list_all=list_all))
    tx.touch(accounts.scope(person_id))


def delete_expired(tx: Tx) -> None:
    tx.execute(tokens.delete().where(tokens.c.expires_at < tx.now))


def _of_client(person_id: str, client_id: str) -> ColumnElement[bool]:
    return (tokens.c.person_id == person_id) & (tokens.c.client_id == client_id)


def _by_digest(tx: Tx, token_digest: str) -> Token:
    row = tx.first(select(tokens).where(tokens.c.digest == token_digest))
    if row is None or not accounts.get(tx, row.person_id).active:
        raise NotFound("There is no such token.")
    return _token(row)


def _token(row: Any) -> Token:
    return Token(as_struct(row, Caller), row.created_at, row.expires_at)
