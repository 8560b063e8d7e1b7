"""Run the authorization code flow: `begin` in a browser, `finish` in the same one, `activate`.

No step needs a Trunkline session, so a host app can confirm its user between `finish` and
`activate`. Between steps the state is a database row. It can be consumed only once, and only by the
browser or person that it belongs to.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select

from trunkline.backends import NeedsScope, UpstreamError
from trunkline.connections import connections
from trunkline.connections.connections import AccountState, Connection, Slot, slot_for
from trunkline.connections.linking import Linker
from trunkline.connections.oauth import (
    Client,
    Grant,
    check_unedited,
    clients,
    delegation,
    profile_of,
    provider_for,
    revocation,
    sign_in_settings,
)
from trunkline.connections.oauth.clients import Registrar, check_issuer
from trunkline.connections.oauth.errors import (
    SIGN_IN_FAILS,
    ClientRefused,
    ParameterRefused,
    ProviderUnavailable,
    Who,
    advice,
)
from trunkline.connections.tables import sign_ins
from trunkline.connectors import AuthKind, Connector, connectors
from trunkline.egress import Egress
from trunkline.errors import Problem, Unavailable
from trunkline.settings import Latest, Settings
from trunkline.store import Database, Tx, jobs
from trunkline.vault import digest, new_secret

T = TypeVar("T")

CONSENT_SECONDS = 30 * 60
CONFIRM_SECONDS = 10 * 60
MOST_PER_PERSON = 20

MOST_ROUNDS = 3


class Start(Struct, frozen=True, kw_only=True):
    """Who is connecting what. `context` is the caller's own data, returned with the outcome."""

    connector_id: str
    person_id: str
    label: str = ""
    connection_id: str | None = None  # the account to connect again
    context: dict[str, str] = {}
    demanded: tuple[str, ...] = ()  # scopes that the server asked for during this sign-in
    without: tuple[str, ...] = ()  # parameters that the provider refused during this sign-in
    round: int = 1


class AwaitingConsent(Struct, frozen=True, kw_only=True):
    """A sign-in whose person has been sent to the provider."""

    start: Start
    settings: str  # the connector's `sign_in_settings` at the start
    client: Client
    request: str


class AwaitingActivation(Struct, frozen=True, kw_only=True):
    """A sign-in whose tokens have been issued. Nothing uses them until it is activated."""

    start: Start
    settings: str
    grant: Grant
    account: str | None


class Pending(NamedTuple):
    code: str  # a secret, which `activate` takes once
    start: Start
    account: str | None


class NotWaiting(Problem):
    def __init__(self) -> None:
        super().__init__(
            "This sign-in is finished, has expired, or was started in another browser or by "
            "someone else. Nothing was connected just now. Start again from where you began."
        )


class SignInFailed(Problem):
    """A failed sign-in, with its remedy in the message. If `again` is set, retry with it now."""

    def __init__(self, message: str, who: Who, start: Start, again: Start | None = None) -> None:
        super().__init__(message)
        self.who = who
        self.start = start
        self.again = again


class SignIn:
    def __init__(self, db: Database, settings: Latest, egress: Egress, linker: Linker) -> None:
        self._db = db
        self._settings = settings
        self._egress = egress
        self._linker = linker
        self._registrar = Registrar(db)

    async def begin(self, start: Start, browser_id: str) -> str:
        """Start a sign-in, and return the authorization URL to send the browser to."""
        async with self._reporting_failures(start):
            slot, system = await self._prepare(start)
            connector = slot.connector
            provider = await provider_for(self._egress, self._db.clock, profile_of(connector))
            found = await provider.discover()
            scopes = await provider.scopes(found, (*slot.demanded, *start.demanded))
            client = await self._registrar.client(connector, provider, found, scopes, system)
            uri = clients.redirect_uri_of(system.public_url, client)
            request = await provider.start(found, client, scopes, uri, start.without)
            asked = AwaitingConsent(
                start=replace(start, label=slot.label, connection_id=None),
                settings=sign_in_settings(connector),
                client=client,
                request=request.model_dump_json(),
            )
            await self._db.write(_put, request.state, asked, browser_id)
            return request.url

    async def finish(self, callback_url: str, browser_id: str, person_id: str | None) -> Pending:
        """Redeem the callback. `person_id` may be None if the person is confirmed later."""
        state = state_in(callback_url)
        asked = await self._db.write(_take, state, AwaitingConsent, browser_id, person_id)
        async with self._reporting_failures(start := asked.start):
            slot, _ = await self._prepare(start, asked.settings)
            connector, profile = slot.connector, profile_of(slot.connector)
            provider = await provider_for(self._egress, self._db.clock, profile)
            try:
                grant = await provider.exchange(asked.request, asked.client, callback_url)
            except ClientRefused:
                if asked.client.kind == "dynamic":  # the next try registers again
                    await self._db.write(clients.forget, connector.id, only=asked.client)
                raise
            name = await self._linker.name_of(connector, grant)
            granted = AwaitingActivation(
                start=start, settings=asked.settings, grant=grant, account=name
            )
            await self._db.write(_await_activation, code := new_secret(), slot, granted)
            return Pending(code, start, name)

    async def activate(self, code: str, person_id: str) -> Connection:
        """List the account's tools and save the connection. If that fails, revoke the tokens."""
        granted = await self._db.write(_take, code, AwaitingActivation, None, person_id)
        start, grant, key = granted.start, granted.grant, _revocation_key(code)
        async with self._reporting_failures(start, grant.scopes):
            try:
                slot, _ = await self._prepare(start, granted.settings)
                # Do not store the catalog's scopes as demanded: the connector's `allow_changes`
                # decides which of them are requested.
                listed = profile_of(slot.connector).facts.scopes(allow_changes=True) or ()
                demanded = dict.fromkeys((*slot.demanded, *start.demanded))
                slot = slot._replace(demanded=tuple(s for s in demanded if s not in listed))
                return await self._linker.connect(
                    slot, grant, granted.account, then=lambda tx: _succeed(tx, start, key)
                )
            except Problem:
                await self._db.write(jobs.hasten, key)
                raise

    async def abandon(self, code: str) -> None:
        """Revoke now the tokens of a sign-in that will not be activated."""
        await self._db.write(jobs.hasten, _revocation_key(code))

    async def connect_as_client(self, start: Start) -> Connection:
        """Connect with client credentials, in one step since nobody has to consent."""
        async with self._reporting_failures(start):
            slot, _ = await self._prepare(start, as_client=True)
            profile = profile_of(slot.connector)
            provider = await provider_for(self._egress, self._db.clock, profile)
            found = await provider.discover()
            client = check_issuer(await self._db.read(clients.of, slot.connector), found)
            grant = await provider.request_without_consent(
                client, found.resource, profile.scopes or ()
            )
            return await self._linker.connect(slot, grant, then=lambda tx: _succeed(tx, start))

    async def connect_delegated(self, start: Start) -> Connection:
        """Connect a person with the tokens from their sign-in to Trunkline."""
        async with self._reporting_failures(start):
            where = (start.person_id, start.connector_id, start.label, start.connection_id)
            slot = await self._db.read(slot_for, *where)
            if not slot.connector.auth.is_delegated:
                raise Problem(f"{slot.connector.name} does not sign people in this way.")
            await self._settings()
            grant = await delegation.obtain(self._db, self._egress, slot.connector, start.person_id)
            return await self._linker.connect(slot, grant, then=lambda tx: _succeed(tx, start))

    async def after_company_sign_in(self, job: jobs.Job) -> None:
        """Connect a person who has just signed in to each connector with a delegated grant."""
        person_id, is_outage = job.payload["person_id"], False
        held = await self._db.read(connections.of_person, person_id)
        for connector in await self._db.read(delegation.wanted, person_id):
            if all(each.state is not AccountState.WORKING for each in held.get(connector.id, ())):
                try:
                    await self.connect_delegated(
                        Start(connector_id=connector.id, person_id=person_id)
                    )
                except SignInFailed as failure:  # the Connect page retries, and shows the reason
                    is_outage |= isinstance(failure.__context__, ProviderUnavailable)
        if is_outage:
            raise jobs.Retry

    async def _prepare(
        self, start: Start, begun_with: str | None = None, *, as_client: bool = False
    ) -> tuple[Slot, Settings]:
        """Check, as each step must, that this person may still connect this connector."""
        where = (start.person_id, start.connector_id, start.label, start.connection_id)
        slot = await self._db.read(slot_for, *where)
        connector, auth = slot.connector, slot.connector.auth
        is_for_client = auth.grant == "client_credentials"
        if begun_with:
            check_unedited(connector, begun_with)
        if auth.kind is not AuthKind.OAUTH or auth.is_delegated or as_client != is_for_client:
            raise Problem(f"{connector.name} does not sign people in this way.")
        return slot, await self._settings()

    @asynccontextmanager
    async def _reporting_failures(
        self, start: Start, asked_for: tuple[str, ...] | None = None
    ) -> AsyncIterator[None]:
        try:
            yield
        except Unavailable:
            raise
        except UpstreamError as error:
            again = None
            if isinstance(error, NeedsScope) and asked_for is not None:
                wider = connections.widen_scopes(asked_for, error.scope)
                if wider and start.round < MOST_ROUNDS:
                    again = replace(start, demanded=wider, round=start.round + 1)
            elif isinstance(error, ParameterRefused) and error.parameter not in start.without:
                again = replace(start, without=(*start.without, error.parameter))
            message, who = await self._db.write(_report, start.connector_id, error, again is None)
            raise SignInFailed(message, who, start, again) from None
        except Problem as problem:
            raise SignInFailed(problem.message, "person", start) from None


def state_in(url: str) -> str:
    return parse_qs(urlsplit(url).query).get("state", [""])[0]


def started_by(tx: Tx, state: str) -> str | None:
    """Return the id of the person whose sign-in has this OAuth `state`, if it is stored."""
    person_id: str | None = tx.scalar(select(sign_ins.c.person_id).filter_by(id=digest(state)))
    return person_id


def cancel_all(tx: Tx, person_id: str) -> None:
    """Delete the sign-ins that a person has started and not finished."""
    tx.execute(sign_ins.delete().filter_by(person_id=person_id))


def delete_expired(tx: Tx) -> None:
    tx.execute(sign_ins.delete().where(sign_ins.c.expires_at <= tx.now))


def _put(
    tx: Tx, secret: str, stage: AwaitingConsent | AwaitingActivation, browser_id: str | None = None
) -> None:
    row_id, start = digest(secret), stage.start
    own = select(sign_ins.c.id).filter_by(person_id=start.person_id)
    oldest = own.order_by(sign_ins.c.expires_at.desc()).offset(MOST_PER_PERSON - 1)
    tx.execute(sign_ins.delete().where(sign_ins.c.id.in_(oldest)))
    row = {
        "id": row_id,
        "connector_id": start.connector_id,
        "person_id": start.person_id,
        "browser_id": browser_id,
        "secret": tx.vault.seal(sign_ins.c.secret, row_id, stage),
        "expires_at": tx.now + (CONSENT_SECONDS if browser_id else CONFIRM_SECONDS),
    }
    tx.insert(sign_ins, [row])


def _take(tx: Tx, secret: str, stage: type[T], browser_id: str | None, person_id: str | None) -> T:
    taken = sign_ins.delete().filter_by(id=digest(secret), browser_id=browser_id)
    if person_id is not None:
        taken = taken.filter_by(person_id=person_id)
    row = tx.first(taken.where(sign_ins.c.expires_at > tx.now).returning(sign_ins))
    if row is None:
        raise NotWaiting
    return tx.vault.open(sign_ins.c.secret, row.id, row.secret, stage)


def _revocation_key(code: str) -> str:
    return f"{revocation.REVOKE}.pending/{digest(code)}"


def _await_activation(tx: Tx, code: str, slot: Slot, granted: AwaitingActivation) -> None:
    """Store new tokens for `activate`, and queue their revocation in case it is never called."""
    connector, grant = slot.connector, granted.grant
    ended = revocation.Ended(connector, slot.holder_id, slot.label, granted.account, grant)
    unconfirmed_at = tx.now + 2 * CONFIRM_SECONDS
    revocation.queue(tx, ended, key=_revocation_key(code), due_at=unconfirmed_at)
    connectors.lock(tx, connector.id)
    if connectors.find(tx, connector.id):
        _put(tx, code, granted)
        _remember_auth_method(tx, connector, grant.client)


def _remember_auth_method(tx: Tx, connector: Connector, used: Client) -> None:
    held = clients.own(tx, connector.id)
    if held and held.is_same(used) and held.auth_method != used.auth_method:
        clients.keep(tx, connector.id, replace(held, auth_method=used.auth_method))


def _succeed(tx: Tx, start: Start, revocation_key: str | None = None) -> None:
    if revocation_key:
        jobs.cancel(tx, revocation_key)
    connections.clear_attention(tx, start.connector_id)


def _report(tx: Tx, connector_id: str, error: UpstreamError, is_final: bool) -> tuple[str, Who]:
    """Flag the connector unless the person declined. Returns the message and who can act."""
    if (connector := connectors.find(tx, connector_id)) is None:
        return error.message, "admin"
    message, who = advice(connector, error)
    if is_final and getattr(error, "code", None) != "access_denied":
        connectors.flag(tx, connector_id, SIGN_IN_FAILS + message)
    return message, who
