"""List and revoke the MCP clients that act for a person, by pasted token or by signing in."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select

from trunkline.calls import inbox, pending, taint
from trunkline.calls.inbox import RequestDetails
from trunkline.calls.taint import ContextState
from trunkline.errors import NotFound
from trunkline.identity import Caller, accounts, audit, tokens
from trunkline.identity.tables import consents
from trunkline.policy import Reason, Surface
from trunkline.store import Tx, as_struct


def end_context(tx: Tx, person_id: str, context: str) -> None:
    """Forget the pending calls and the taint of a conversation or client that has ended.

    Its id may come back, as when a client signs in again, and must then start clean.
    """
    pending.cancel_all(tx, person_id, context)
    taint.clear(tx, person_id, context)
    taint.set_waived(tx, person_id, context, False)


@dataclass(frozen=True)
class Connected:
    caller: Caller
    created_at: float
    mark: ContextState
    expires_at: float | None = None
    # A client that signed in may have done so several times, each on its own terms and with
    # its own redirect URI.
    sign_ins: list[tuple[Caller, str]] = field(default_factory=list)


def listed(tx: Tx, person_id: str) -> list[Connected]:
    def mark(client_id: str) -> ContextState:
        return taint.read(tx, person_id, client_id)

    found = {
        caller.client_id: Connected(caller, created_at, mark(caller.client_id), expires_at)
        for caller, created_at, expires_at in tokens.personal(tx, person_id)
    }
    for row in live_consents(tx, person_id):
        caller = caller_of(row)
        if row.client_id not in found:
            found[row.client_id] = Connected(caller, row.created_at, mark(row.client_id))
        found[row.client_id].sign_ins.append((caller, row.redirect_uri))
    return list(found.values())


def get(tx: Tx, person_id: str, client_id: str) -> Connected:
    for client in listed(tx, person_id):
        if client.caller.client_id == client_id:
            return client
    raise NotFound("You have no such client. It may have been revoked.")


def set_list_all(tx: Tx, person_id: str, client_id: str, list_all: bool) -> None:
    theirs = consents.update().filter_by(person_id=person_id, client_id=client_id)
    tx.execute(theirs.values(list_all=list_all))
    tokens.set_list_all(tx, person_id, client_id, list_all)


def revoke(tx: Tx, person_id: str, client_id: str) -> None:
    # Consents go first: that waits for a refresh under way, whose token is then revoked too.
    theirs = consents.delete().filter_by(person_id=person_id, client_id=client_id)
    if names := tx.scalars(theirs.returning(consents.c.client_name)):
        audit.record(tx, "revoked a client of", accounts.get(tx, person_id).label, names[0])
    tokens.revoke(tx, person_id, client_id)
    end_context(tx, person_id, client_id)


def ways_to_lift_mark(tx: Tx, card: RequestDetails) -> tuple[str, ...]:
    """List the ways in which the person can lift the client's taint while approving.

    There are none for a conversation, whose taint ends with it. A waiver is offered only for a
    client that Settings lists, where it can be undone.
    """
    if card.reason != Reason.PRIVATE_CONTENT or card.context != card.client_id:
        return ()
    known = any(each.caller.client_id == card.client_id for each in listed(tx, card.person_id))
    return ("clear", "waive") if known else ("clear",)


def approve(tx: Tx, approval_id: str, person_id: str, mark: str) -> None:
    """Approve a call, and clear or waive the client's taint if the person chose that.

    The two go together: lifting the taint alone would let a repeat of this call through unapproved.
    """
    inbox.approve(tx, approval_id, person_id)
    card = inbox.details(tx, approval_id, person_id)
    if mark not in ways_to_lift_mark(tx, card):
        return
    if mark == "clear":
        taint.clear(tx, person_id, card.context)
    else:
        taint.set_waived(tx, person_id, card.context, True)


def live_consents(tx: Tx, person_id: str) -> list[Any]:
    """List the person's unexpired OAuth consents whose code was redeemed, oldest first."""
    live = (consents.c.expires_at > tx.now) & consents.c.family_digest.is_not(None)
    query = select(consents).filter_by(person_id=person_id).where(live).order_by("created_at")
    return list(tx.all(query))


def caller_of(row: Any) -> Caller:
    return as_struct(row, Caller, surface=Surface.AGENT)
