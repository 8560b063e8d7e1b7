"""Diagnose a server: try each step from its address to its tool list, and change nothing.

The steps are the address rule, DNS, the connection, the MCP transport, OAuth discovery, the
client, the redirect URI, the credential and the tools. The first one that fails ends the report.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from trunkline.backends import (
    HTTP_SSE,
    OPENAPI,
    Backend,
    Denied,
    NeedsScope,
    Target,
    Unauthorized,
    UpstreamError,
)
from trunkline.clock import Clock
from trunkline.connections import AccountState, CannotRegister, Connection, connections
from trunkline.connections.credentials import target_of
from trunkline.connections.oauth import (
    AuthorizationServer,
    Client,
    Profile,
    clients,
    profile_of,
    provider_for,
)
from trunkline.connections.oauth.clients import (
    check_issuer,
    must_be_entered,
    own_redirect_uri,
    registration_method,
)
from trunkline.connections.oauth.errors import ProviderError, advice
from trunkline.connections.setup import CHECK_SECONDS, isolated_egress
from trunkline.connections.tool_discovery import ServerListing, read_server
from trunkline.connectors import (
    Auth,
    AuthKind,
    Connector,
    Credential,
    Draft,
    catalog,
    connectors,
    drafts,
)
from trunkline.core import Core
from trunkline.egress import Egress, Network, Resolver, Unreachable
from trunkline.egress.dialling import CONNECT_SECONDS, Dialler, system_resolver
from trunkline.egress.guard import Guard
from trunkline.egress.urls import is_ip_address, parse_url
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person, accounts
from trunkline.provisioning.checking import Progress, check_each
from trunkline.settings import Settings
from trunkline.store import Tx

Status = Literal["ok", "skipped", "warning", "failed"]
REFUSALS = (Unauthorized, Denied, NeedsScope)


class Finding(Struct, frozen=True):
    step: str
    status: Status
    detail: str  # what was seen and, unless all is well, what to do


class Halt(Exception):
    """Raised when a step fails, since the later steps depend on it."""


class Report:
    def __init__(self, connector: Connector) -> None:
        self.findings: list[Finding] = []
        self._connector = connector
        self._step = ""

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Run one step. A `Problem` fails it, with the catalog's advice where there is some."""
        self._step = name
        try:
            yield
        except UpstreamError as error:
            self.note("failed", advice(self._connector, error)[0])
            raise Halt from None
        except Problem as problem:
            self.note("failed", problem.message)
            raise Halt from None

    def note(self, status: Status, detail: str) -> None:
        self.findings.append(Finding(self._step, status, detail))

    def first(self, status: Status) -> Finding | None:
        return next((finding for finding in self.findings if finding.status == status), None)


class Subject(NamedTuple):
    """What is examined: a bare URL, a saved connector or a catalog entry."""

    connector: Connector
    is_saved: bool = False
    client: Client | None = None
    person: Person | None = None
    connection: Connection | None = None
    credential: Credential | None = None


def of_entry(entry_id: str) -> Subject:
    # `with_defaults` refuses a shared-key entry if the draft has no auth, so pass a dummy. The
    # connector still gets the catalog entry's own kind of auth.
    draft = Draft(catalog=entry_id, auth=Auth(kind=AuthKind.NONE))
    connector = drafts.with_defaults(draft, entry_id.lower(), None)
    if connector.entry and connector.entry.variables:
        raise Problem(f"{connector.name} differs by customer. Add it, then run `trunkline doctor`.")
    return Subject(connector)


async def subject_named(core: Core, name: str, email: str | None, label: str | None) -> Subject:
    """Resolve a URL or a connector's id, with the account of `email` if that is given."""
    if label and not email:
        raise Problem("Say whose account that is, with --as EMAIL.")
    if set(name) & set(":/."):  # a URL, since no connector id holds these characters
        if email:
            raise Problem(
                "--as needs a connector's id: a credential never goes to another address."
            )
        draft = Draft(url=name)
        return Subject(drafts.revise(drafts.with_defaults(draft, "doctor", None), draft))
    saved = await core.db.read(_saved, name.strip().lower(), email, label)
    person_id = saved.person.id if saved.person else None
    saved = saved._replace(connector=await core.credentials.identified(saved.connector, person_id))
    if saved.connection:
        return saved._replace(credential=saved.connection.open(core.vault, Credential))
    if saved.connector.auth.kind is not AuthKind.SHARED:
        return saved
    return saved._replace(credential=core.credentials.open_shared(saved.connector))


def _saved(tx: Tx, connector_id: str, email: str | None, label: str | None) -> Subject:
    if (connector := connectors.find(tx, connector_id)) is None:
        hint = (
            f"`trunkline catalog check {connector_id}` tries the catalog's entry."
            if catalog.find(connector_id)
            else "Give an id from `trunkline connectors list`, or a server's address."
        )
        raise NotFound(f"There is no connector called {connector_id[:64]}. {hint}")
    if not connector.url:
        raise Problem(f"{connector.name} has no address yet. Enter one in its settings.")
    person = accounts.by_email(tx, email) if email else None
    holder_id = person.id if person and connector.auth.per_person else None
    held = connections.of_person(tx, holder_id).get(connector.id, [])
    connection = connections.labelled(held, label) if label else next(iter(held), None)
    if held and connection is None:
        raise NotFound(f"Choose one of these accounts: {', '.join(c.label for c in held)}.")
    return Subject(connector, True, clients.of(tx, connector), person, connection)


if TYPE_CHECKING:
    from mcp.client.oauth import Discovery


async def examine(
    subject: Subject, settings: Settings, clock: Clock, resolver: Resolver = system_resolver
) -> Report:
    """Run the steps in order. Nothing is written, so no token is refreshed."""
    connector, report = subject.connector, Report(subject.connector)
    async with isolated_egress(settings.network, resolver) as (egress, upstream):
        with contextlib.suppress(Halt):
            if subject.is_saved:
                with report.step("connector"):
                    report.note(*_availability(subject, settings))
            await _check_network(report, connector, settings.network, resolver)
            anonymous = await _list_anonymously(report, upstream, connector)
            is_bare = not (subject.is_saved or connector.entry)
            is_oauth = (
                connector.auth.kind is AuthKind.OAUTH and not connector.auth.is_issued_by_company
            )
            if is_oauth or (is_bare and anonymous is None):
                await _check_oauth(report, subject, egress, clock, settings)
            with report.step("credential"):
                listing = await _list_as_caller(report, upstream, subject, anonymous, clock.now())
            with report.step("tools"):
                report.note(*_tools(listing or anonymous))
    return report


async def examine_catalog(ids: Sequence[str], core: Core, progress: Progress) -> dict[str, Report]:
    """Examine these entries, or all that have no variables. An unknown id fails at once."""
    fixed = [entry.id for entry in catalog.entries() if not entry.variables]
    wanted = " ".join(ids).replace(",", " ").split() if ids else fixed
    subjects = {subject.connector.id: subject for subject in map(of_entry, wanted)}
    settings = await core.settings()
    reports = await check_each(
        lambda subject: examine(subject, settings, core.clock), list(subjects.values()), progress
    )
    return dict(zip(subjects, reports, strict=True))


def _availability(subject: Subject, settings: Settings) -> tuple[Status, str]:
    connector, person = subject.connector, subject.person
    if not settings.connectors_enabled:
        return "warning", "All connectors are off. An admin can set connectors_enabled."
    if not connector.enabled:
        return "warning", f"{connector.name} is off. An admin can turn it on."
    if person and not connector.granted_to(person):
        return "warning", f"{person.label} has no access to it. An admin can grant that."
    if connector.attention:
        return "warning", connector.attention
    return "ok", f"{connector.name} is on, with auth of kind {connector.auth.kind}."


async def _check_network(
    report: Report, connector: Connector, network: Network, resolver: Resolver
) -> None:
    """Check the address rule, DNS and the connection.

    Only the host is ever shown, since the rest of a URL may be a secret.
    """
    url = parse_url(connector.url)
    host, guard = url.raw_host or "", Guard(url, connector.reach, network.listed())
    with report.step("address"):
        guard.check_scheme()
        if is_ip_address(host):
            guard.check_address(host)
        listed = ", listed in internal_hosts" if guard.host in network.listed() else ""
        report.note("ok", f"{url.scheme} to {guard.host}{listed}.")
    with report.step("name"):
        if is_ip_address(host):
            report.note("skipped", "The address needs no look-up.")
        else:
            report.note("ok", f"{host} is {', '.join(await _look_up(host, guard, resolver))}.")
    with report.step("connection"):
        proxy = network.proxy_for(url)
        dialler = Dialler(url, guard, resolver, proxy, network.tls_context)
        async with contextlib.AsyncExitStack() as closing:
            closing.push_async_callback(dialler.close)
            connection = await dialler.dial()
            closing.callback(connection.close)
            tls = connection.transport and connection.transport.get_extra_info("ssl_object")
            security = f"{tls.version()} and a trusted certificate" if tls else "no TLS"
        report.note("ok", f"Connected{' through the proxy' if proxy else ''}, with {security}.")


async def _look_up(host: str, guard: Guard, resolver: Resolver) -> list[str]:
    addresses = []
    with contextlib.suppress(OSError):  # includes TimeoutError
        addresses = list(dict.fromkeys(await asyncio.wait_for(resolver(host), CONNECT_SECONDS)))
    if not addresses:
        raise Unreachable(
            f"The name {host} could not be found. Check its spelling, and this machine's DNS. "
            "Names are looked up here even when a proxy is set."
        )
    for address in addresses:
        guard.check_address(address)
    return addresses


async def _list_anonymously(
    report: Report, upstream: Backend, connector: Connector
) -> ServerListing | None:
    """List the tools with no credential. Return None if the server wants one."""
    target = _target(connector, None)
    with report.step("transport"):
        try:
            server = await upstream.describe(target)
        except REFUSALS as refusal:
            report.note("ok", f"It answers, and wants a credential first (HTTP {refusal.status}).")
            return None
        report.note("ok", f"It speaks {_dialect(server.dialect)}.")
    # Servers refuse anonymous requests with all kinds of errors. So if the connector has a
    # credential, ignore any upstream error here, and otherwise only an authorization error.
    refusals = REFUSALS if connector.auth.kind is AuthKind.NONE else (UpstreamError,)
    with report.step("tools"), contextlib.suppress(*refusals):
        return await read_server(upstream, target)
    return None


async def _check_oauth(
    report: Report, subject: Subject, egress: Egress, clock: Clock, settings: Settings
) -> None:
    """Check what precedes any sign-in: discovery, the client and the redirect URI."""
    profile = profile_of(subject.connector)
    provider = await provider_for(egress, clock, profile)
    with report.step("discovery"):
        try:
            found = await provider.discover()
        except ProviderError as error:
            if subject.connector.auth.kind is AuthKind.OAUTH:
                raise
            report.note("warning", error.message)
            return
        scopes = " ".join(await provider.scopes(found, ()))[:500] or "none"
        issuer = found.authorization_server.issuer[:200]
        report.note("ok", f"Sign-in is at {issuer}. Scopes: {scopes}.")
    with report.step("client"):
        report.note(*_client(subject, profile, found, settings))
    with report.step("redirect"):
        report.note(*_redirect(subject, profile, found, provider.server_of(found), settings))


def _client(
    subject: Subject, profile: Profile, found: "Discovery", settings: Settings
) -> tuple[Status, str]:
    method = registration_method(profile, found, settings)
    if method == "entered":
        return "ok", f"An admin entered the client {check_issuer(subject.client, found).id}."
    if must_be_entered(profile):
        by_hand = CannotRegister(f"{subject.connector.name} cannot register Trunkline by itself.")
        return "failed" if subject.is_saved else "ok", by_hand.message
    if method == "metadata_document":
        document = clients.document_url(settings)
        return "ok", f"The provider will fetch {document}, so it must be able to reach that."
    if method == "dynamic":
        if subject.client:
            return "ok", f"Trunkline has registered itself, as {subject.client.id[:200]}."
        return "ok", "Trunkline will register itself at the first sign-in."
    message = CannotRegister().message
    if found.authorization_server.client_id_metadata_document_supported:
        message += " It would also take Trunkline's metadata document, at an https public_url."
        return "failed" if subject.is_saved else "warning", message
    return "failed" if subject.is_saved or profile.from_catalog else "warning", message


def _redirect(
    subject: Subject,
    profile: Profile,
    found: "Discovery",
    server: AuthorizationServer,
    settings: Settings,
) -> tuple[Status, str]:
    if profile.uses_client_credentials:
        return "skipped", "Client credentials need no browser."
    entry = subject.connector.entry
    if registration_method(profile, found, settings) in ("metadata_document", "dynamic"):
        detail = own_redirect_uri(profile, found, settings, subject.client)
    else:
        own_path = clients.gets_own_path(subject.connector, None)
        uri = clients.entered_redirect_uri(settings.public_url, server if own_path else None)
        if (client := subject.client) and client.kind == "entered":
            pinned = replace(client, server=client.server or server)
            uri = clients.redirect_uri_of(settings.public_url, pinned)
        detail = f"The client at the provider must list {uri}"
    if entry and (warning := catalog.redirect_warning(entry, settings.public_url)):
        return "warning", f"{warning} {detail}"
    return "ok", detail


async def _list_as_caller(
    report: Report, upstream: Backend, subject: Subject, anonymous: ServerListing | None, now: float
) -> ServerListing | None:
    """List the tools with the subject's credential. Return None if there is none to try."""
    connector, credential = subject.connector, subject.credential
    if credential is None:
        report.note(*_without_credential(subject, anonymous))
        return None
    if subject.connection and subject.connection.state is not AccountState.WORKING:
        raise Problem(f"This account needs reconnecting. {_how_to_connect(subject)}")
    if credential.expires_at is not None and credential.expires_at <= now:
        expired = "The token has expired, which is normal between calls. Doctor does not renew it."
        report.note("warning", f"{expired} Make a call with the account, then check again.")
        return None
    try:
        listing = await read_server(upstream, _target(connector, credential))
    except REFUSALS as refusal:
        refreshes = connector.auth.kind is AuthKind.OAUTH and isinstance(refusal, Unauthorized)
        refusal.message += " A call would renew the token first. If that fails:" * refreshes
        refusal.message += f" {_how_to_connect(subject)}"
        raise
    if anonymous:
        report.note("ok", "It was not refused. Only a call proves it: anyone may list the tools.")
    else:
        report.note("ok", f"It is accepted, over {_dialect(listing.server.dialect)}.")
    return listing


def _without_credential(subject: Subject, anonymous: ServerListing | None) -> tuple[Status, str]:
    connector = subject.connector
    if connector.auth.kind is AuthKind.NONE and anonymous:
        return "skipped", "None is needed to list the tools."
    if connector.auth.kind is AuthKind.NONE and (subject.is_saved or connector.entry):
        return "failed", "The server wants a credential. Choose how this connector signs in."
    if not subject.is_saved:
        return "skipped", "Add the connector to try one."
    if connector.auth.per_person and subject.person is None:
        return "skipped", "Each person has their own. Add --as EMAIL to try one."
    return "failed", f"There is none yet. {_how_to_connect(subject)}"


def _how_to_connect(subject: Subject) -> str:
    if subject.connector.auth.per_person:
        return "The person can connect under Settings › Connections."
    if subject.connector.auth.uses_connections:
        return "An admin can connect it for everyone, on the connector's page."
    return "An admin can enter a new key in the connector's settings."


def _tools(listing: ServerListing | None) -> tuple[Status, str]:
    if listing is None:
        return "skipped", "They are listed only with a credential."
    if not listing.tools:
        return "warning", "The server lists none. Check the account's permissions and scopes."
    return "ok", f"The server lists {len(listing.tools):,}."


def _target(connector: Connector, credential: Credential | None) -> Target:
    probe = replace(connector, timeout=min(connector.timeout, CHECK_SECONDS), dialect=None)
    return target_of(probe, credential, "doctor" if credential else "stranger")


def _dialect(dialect: str) -> str:
    if dialect == OPENAPI:
        return "plain HTTP, as its OpenAPI document describes"
    return "the older HTTP+SSE" if dialect == HTTP_SSE else f"Streamable HTTP, revision {dialect}"
