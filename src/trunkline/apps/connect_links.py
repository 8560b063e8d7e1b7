"""Let an app's person connect an account through a link, without signing in to Trunkline.

A link can be forwarded, and whoever opens it can authorize an account. So the browser returns to
the host with a code, and the connection becomes active only when the host presents that code and
says who is signed in there.
"""

from typing import Literal
from urllib.parse import urlencode

from msgspec import Struct
from sqlalchemy import ColumnElement, case, select

from trunkline import apps, settings
from trunkline.apps import App, directory
from trunkline.apps.tables import tickets
from trunkline.clock import DAY
from trunkline.connections import Connection, SignIn, SignInFailed, Start
from trunkline.connections.connections import connectable, slot_for
from trunkline.connections.sign_in import started_by, state_in
from trunkline.connectors.auth import AuthKind
from trunkline.core import Core
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import PrincipalKind, accounts
from trunkline.store import Tx
from trunkline.vault import digest, new_secret

Stage = Literal["link", "sign_in", "code"]

TICKET_SECONDS = 10 * 60
WAY_BACK_SECONDS = 7 * DAY  # how long a used or expired link still leads back to its app
GONE = {
    "link": "This link has been used or has expired. Go back to where you found it, for a new one.",
    "code": "This code has been used or has expired. Make a new connect link.",
}


PATH = "/app-connect"


class Ticket(Struct, frozen=True):
    """What is stored, sealed, behind a connect link or its confirmation code."""

    start: Start  # its context holds `app`, `return_url` and the host's `state`
    grant: str | None = None  # the code that `SignIn.activate` takes, after an OAuth sign-in
    token: str | None = None  # or the personal token that was pasted
    origin: str | None = None  # the server that the token was pasted for

    @property
    def app_id(self) -> str:
        return self.start.context["app"]


class ConnectLink(Struct, frozen=True):
    url: str
    expires_at: float


def create(
    tx: Tx, app: App, person_id: str, connector_id: str, return_url: str, state: str, label: str
) -> ConnectLink:
    slot = slot_for(tx, person_id, connector_id, label)
    context = {"app": app.id, "return_url": return_url, "state": state}
    start = Start(connector_id=connector_id, person_id=person_id, label=slot.label, context=context)
    return_url_with(tx, start)
    return _link(tx, start)


class ConnectLinks:
    """The steps of a connect link. Those that a browser takes return the URL to redirect it to."""

    def __init__(self, core: Core, sign_in: SignIn) -> None:
        self._core, self._db, self._sign_in = core, core.db, sign_in

    async def begin(self, secret: str, link: Ticket, browser_id: str) -> str:
        await self._db.write(take_ticket, "link", secret, link.app_id)
        return await self._begin(link.start, browser_id)

    async def _begin(self, start: Start, browser_id: str) -> str:
        url = await self._sign_in.begin(start, browser_id)
        await self._db.write(issue_ticket, "sign_in", Ticket(start), state_in(url))
        return url

    async def finish(self, callback_url: str, browser_id: str) -> str:
        try:
            pending = await self._sign_in.finish(callback_url, browser_id, None)
        except SignInFailed as failure:
            if failure.again is None:
                raise
            return await self._begin(failure.again, browser_id)
        return await self._db.write(_hold, Ticket(pending.start, grant=pending.code))

    async def take_token(self, secret: str, link: Ticket, token: str) -> str:
        """Accept a pasted token. It is tested first, so that a typo does not use up the link."""
        start = link.start
        connector = await self._db.read(connectable, start.person_id, start.connector_id)
        await self._core.linker.try_token(connector, token)

        def swap(tx: Tx) -> str:
            take_ticket(tx, "link", secret, link.app_id)
            return _hold(tx, Ticket(start, token=token, origin=connector.origin))

        return await self._db.write(swap)

    async def confirm(self, app_id: str, code: str, host_id: str) -> Connection | ConnectLink:
        """Activate the connection if the link was made for `host_id`, who is signed in at the host.

        Return another link instead if the server demands more scopes.
        """
        ticket = await self._db.write(take_ticket, "code", code, app_id)
        start = ticket.start
        if not await self._db.read(_is_for, ticket, host_id):
            if ticket.grant:
                await self._sign_in.abandon(ticket.grant)
            raise Forbidden("The link was made for someone else, so nothing was connected.")
        if ticket.grant is None:
            return await self._connect_token(ticket)
        try:
            return await self._sign_in.activate(ticket.grant, start.person_id)
        except SignInFailed as failure:
            if failure.again is None:
                raise
            return await self._db.write(_link, failure.again)

    async def _connect_token(self, ticket: Ticket) -> Connection:
        start = ticket.start
        connector = await self._db.read(connectable, start.person_id, start.connector_id)
        if (connector.origin, connector.auth.kind) != (ticket.origin, AuthKind.TOKEN):
            raise Problem(f"{connector.name} was edited meanwhile. Make a new connect link.")
        return await self._core.linker.connect_token(
            start.person_id, connector.id, ticket.token or "", start.label
        )


def issue_ticket(tx: Tx, stage: Stage, ticket: Ticket, secret: str = "") -> str:
    secret = secret or new_secret()
    row_id = digest(secret)
    owners = {"app_id": ticket.app_id, "person_id": ticket.start.person_id}
    sealed = tx.vault.seal(tickets.c.secret, row_id, ticket)
    row = {"id": row_id, "stage": stage, "secret": sealed, "expires_at": tx.now + TICKET_SECONDS}
    tx.insert(tickets, [row | owners])
    return secret


def peek_ticket(tx: Tx, stage: Stage, secret: str) -> Ticket:
    """Return a ticket without using it up."""
    return _opened(
        tx, stage, secret, tx.scalar(select(tickets.c.secret).where(_live(tx, stage, secret)))
    )


def take_ticket(tx: Tx, stage: Stage, secret: str, app_id: str) -> Ticket:
    """Consume a ticket and return it, so that it works only once.

    A code's row is deleted, since it may hold a pasted token. A link's row is kept for `way_back`.
    """
    ending = tickets.delete() if stage == "code" else tickets.update().values(stage="used")
    taken = ending.where(_live(tx, stage, secret), tickets.c.app_id == app_id)
    return _opened(tx, stage, secret, tx.scalar(taken.returning(tickets.c.secret)))


def delete_expired(tx: Tx) -> None:
    kept_for = case((tickets.c.stage == "code", 0), else_=WAY_BACK_SECONDS)
    tx.execute(tickets.delete().where(tickets.c.expires_at + kept_for <= tx.now))


def way_back(tx: Tx, secret: str) -> tuple[App, str] | None:
    """Return the app and return URL behind a link or OAuth state, even if used or expired."""
    row = select(tickets.c.secret).filter_by(id=digest(secret)).where(tickets.c.stage != "code")
    try:
        ticket = _opened(tx, "link", secret, tx.scalar(row))
        return apps.get(tx, ticket.app_id), return_url_with(tx, ticket.start, error="not_connected")
    except Problem:  # the ticket is gone, or an admin has removed its return URL
        return None


def return_url_with(tx: Tx, start: Start, **answer: str) -> str:
    """Return the host's return URL with `answer` and the host's state in its query.

    The URL is checked against the app each time, so a URL that an admin has removed gets no more
    codes.
    """
    url, state = start.context["return_url"], start.context["state"]
    if url not in apps.get(tx, start.context["app"]).return_urls:
        message = "That is not one of this app's return addresses. An admin can add it to the app."
        raise Problem(message, field="return_url")
    query = urlencode(answer | ({"state": state} if state else {}))
    return f"{url}{'&' if '?' in url else '?'}{query}"


def began_at_connect_link(tx: Tx, callback_url: str) -> bool:
    """Tell whether the OAuth callback at this URL belongs to an app's person."""
    state = state_in(callback_url)
    if person_id := started_by(tx, state):
        return accounts.get(tx, person_id).kind is PrincipalKind.APP
    return way_back(tx, state) is not None


def _live(tx: Tx, stage: Stage, secret: str) -> ColumnElement[bool]:
    named = (tickets.c.id == digest(secret)) & (tickets.c.stage == stage)
    return named & (tickets.c.expires_at > tx.now)


def _opened(tx: Tx, stage: Stage, secret: str, sealed: bytes | None) -> Ticket:
    if sealed is None:
        raise NotFound(GONE[stage])
    return tx.vault.open(tickets.c.secret, digest(secret), sealed, Ticket)


def _link(tx: Tx, start: Start) -> ConnectLink:
    secret = issue_ticket(tx, "link", Ticket(start))
    return ConnectLink(f"{settings.read(tx).public_url}{PATH}/{secret}", tx.now + TICKET_SECONDS)


def _hold(tx: Tx, ticket: Ticket) -> str:
    """Store the ticket behind a confirmation code, and return the URL that takes it to the host."""
    return return_url_with(tx, ticket.start, code=issue_ticket(tx, "code", ticket))


def _is_for(tx: Tx, ticket: Ticket, host_id: str) -> bool:
    try:
        return directory.person(tx, ticket.app_id, host_id).id == ticket.start.person_id
    except NotFound:
        return False
