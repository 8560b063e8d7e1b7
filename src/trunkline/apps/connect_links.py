"""How an app's person connects an account, with no sign-in at Trunkline.

Whoever opens a link can give it an account, and a link can be passed on. So nothing becomes active
until the host confirms, with the code that the browser brings back, who is signed in there.
"""

from urllib.parse import parse_qs, urlencode, urlsplit

from msgspec import Struct
from sqlalchemy import select

from trunkline import settings
from trunkline.apps import directory, registry, tickets
from trunkline.apps.registry import App
from trunkline.apps.tickets import Ticket
from trunkline.connections import Connection, SignIn, SignInFailed, Start
from trunkline.connections.connections import connectable, slot_for
from trunkline.connections.tables import sign_ins
from trunkline.connectors.auth import AuthKind
from trunkline.core import Core
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity.tables import people
from trunkline.store import Tx
from trunkline.vault import digest

PATH = "/app-connect"


class ConnectLink(Struct, frozen=True):
    url: str
    expires_at: float


def create(
    tx: Tx, app: App, person_id: str, connector_id: str, return_url: str, state: str, label: str
) -> ConnectLink:
    slot = slot_for(tx, person_id, connector_id, label)
    context = {"app": app.id, "return_url": return_url, "state": state}
    start = Start(connector_id=connector_id, person_id=person_id, label=slot.label, context=context)
    way_back(tx, start)
    return _link(tx, start)


def way_back(tx: Tx, start: Start, **answer: str) -> str:
    """Checked each time, so that an address which an admin has removed gets no more codes."""
    url, state = start.context["return_url"], start.context["state"]
    if url not in registry.get(tx, start.context["app"]).return_urls:
        message = "That is not one of this app's return addresses. An admin can add it under Apps."
        raise Problem(message, field="return_url")
    query = urlencode(answer | ({"state": state} if state else {}))
    return f"{url}{'&' if '?' in url else '?'}{query}"


def is_an_apps(tx: Tx, callback_url: str) -> bool:
    """Whether the sign-in that a provider is answering began at a connect link."""
    state = parse_qs(urlsplit(callback_url).query).get("state", [""])[0]
    begun = select(people.c.app_id).join(sign_ins).where(sign_ins.c.id == digest(state))
    return tx.scalar(begun) is not None


class ConnectLinks:
    """Each step returns the address that the browser goes to next."""

    def __init__(self, core: Core, sign_in: SignIn) -> None:
        self._core, self._db, self._sign_in = core, core.db, sign_in

    async def begin(self, secret: str, link: Ticket, browser_id: str) -> str:
        await self._db.write(tickets.take, "link", secret, link.app_id)
        return await self._sign_in.begin(link.start, browser_id)

    async def finish(self, callback_url: str, browser_id: str) -> str:
        pending = await self._sign_in.finish(callback_url, browser_id, None)
        return await self._db.write(_hold, Ticket(pending.start, grant=pending.code))

    async def take_token(self, secret: str, link: Ticket, token: str) -> str:
        """Tried first, so that a mistyped token does not use up the link."""
        start = link.start
        connector = await self._db.read(connectable, start.person_id, start.connector_id)
        await self._core.linker.try_token(connector, token)

        def swap(tx: Tx) -> str:
            tickets.take(tx, "link", secret, link.app_id)
            return _hold(tx, Ticket(start, token=token, origin=connector.origin))

        return await self._db.write(swap)

    async def confirm(self, app_id: str, code: str, host_id: str) -> Connection | ConnectLink:
        """`host_id` is who is signed in at the host. A link means the server wants more scope."""
        ticket = await self._db.write(tickets.take, "code", code, app_id)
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


def _link(tx: Tx, start: Start) -> ConnectLink:
    secret = tickets.issue(tx, "link", Ticket(start))
    return ConnectLink(f"{settings.read(tx).public_url}{PATH}/{secret}", tx.now + tickets.SECONDS)


def _hold(tx: Tx, ticket: Ticket) -> str:
    return way_back(tx, ticket.start, code=tickets.issue(tx, "code", ticket))


def _is_for(tx: Tx, ticket: Ticket, host_id: str) -> bool:
    try:
        return directory.person(tx, ticket.app_id, host_id).id == ticket.start.person_id
    except NotFound:
        return False
