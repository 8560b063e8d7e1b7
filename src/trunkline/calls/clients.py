"""List and revoke the MCP clients that act for a person, by pasted token or by signing in."""

from dataclasses import dataclass, field

from trunkline.calls import allowances, inbox, pending, taint
from trunkline.calls.inbox import RequestDetails
from trunkline.calls.taint import ContextState
from trunkline.errors import NotFound
from trunkline.identity import Caller, accounts, audit, consents, tokens
from trunkline.policy import Reason
from trunkline.protocol import Json
from trunkline.store import Tx


def end_context(tx: Tx, person_id: str, context: str) -> None:
    """Forget the pending calls and the taint of a conversation or client that has ended.

    Its id may come back, as when a client signs in again, and must then start clean.
    """
    pending.cancel_all(tx, person_id, context)
    allowances.end_all(tx, person_id, context)
    taint.clear(tx, person_id, context)
    taint.set_waived(tx, person_id, context, False)


@dataclass(frozen=True)
class Connected:
    caller: Caller
    created_at: float
    state: ContextState
    expires_at: float | None = None
    # A client that signed in may have done so several times, each on its own terms and with
    # its own redirect URI.
    sign_ins: list[tuple[Caller, str]] = field(default_factory=list)


def listed(tx: Tx, person_id: str) -> list[Connected]:
    def state(client_id: str) -> ContextState:
        return taint.read(tx, person_id, client_id)

    found = {
        caller.client_id: Connected(caller, created_at, state(caller.client_id), expires_at)
        for caller, created_at, expires_at in tokens.personal(tx, person_id)
    }
    for row in consents.live(tx, person_id):
        caller = consents.caller_of(row)
        if row.client_id not in found:
            found[row.client_id] = Connected(caller, row.created_at, state(row.client_id))
        found[row.client_id].sign_ins.append((caller, row.redirect_uri))
    return list(found.values())


def get(tx: Tx, person_id: str, client_id: str) -> Connected:
    for client in listed(tx, person_id):
        if client.caller.client_id == client_id:
            return client
    raise NotFound("There is no such client or token. It may have been revoked.")


def set_list_all(tx: Tx, person_id: str, client_id: str, list_all: bool) -> None:
    consents.set_list_all(tx, person_id, client_id, list_all)
    tokens.set_list_all(tx, person_id, client_id, list_all)


def revoke(tx: Tx, person_id: str, client_id: str) -> None:
    # End the consents first. That waits for any token refresh in progress, so the access token that
    # it issues is revoked below too.
    if name := consents.end_all(tx, person_id, client_id):
        audit.record(tx, "revoked a client of", accounts.get(tx, person_id).label, name)
    tokens.revoke(tx, person_id, client_id)
    end_context(tx, person_id, client_id)


def revoke_listed(tx: Tx, person_id: str, client_id: str) -> str:
    """Revoke a client and return its name, or raise `NotFound` if the person has no such one."""
    name = get(tx, person_id, client_id).caller.client_name
    revoke(tx, person_id, client_id)
    return name


def ways_to_lift_taint(tx: Tx, request: RequestDetails) -> tuple[str, ...]:
    """List the ways in which the person can lift the client's taint while approving.

    There are none for a conversation, whose taint ends with it. A waiver is offered only for a
    client that Settings lists, where it can be undone.
    """
    if request.reason != Reason.PRIVATE_CONTENT or request.context != request.client_id:
        return ()
    if accounts.get(tx, request.person_id).owner_id:
        return ("clear",)
    known = any(
        each.caller.client_id == request.client_id for each in listed(tx, request.person_id)
    )
    return ("clear", "waive") if known else ("clear",)


def approve(
    tx: Tx,
    approval_id: str,
    person_id: str,
    lift: str,
    *,
    allow: bool = False,
    edited: Json | None = None,
) -> None:
    """Approve a call, and clear or waive the client's taint if the person chose that.

    Both happen in one transaction: lifting the taint alone would let a repeat of this call through
    unapproved.
    """
    inbox.approve(tx, approval_id, person_id, allow=allow, edited=edited)
    if not lift:
        return
    request = inbox.details(tx, approval_id, person_id)
    if lift not in ways_to_lift_taint(tx, request):
        return
    if lift == "clear":
        taint.clear(tx, request.person_id, request.context)
    else:
        taint.set_waived(tx, person_id, request.context, True)
