"""The steps before anyone signs in: discovery, the client, and the redirect URI."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from trunkline.clock import Clock
from trunkline.connections import CannotRegister
from trunkline.connections.oauth import clients
from trunkline.connections.oauth.failures import ProviderError
from trunkline.connections.oauth.identity import (
    check_issuer,
    must_be_entered,
    own_redirect_uri,
    way_of,
)
from trunkline.connections.oauth.profile import Profile, profile_of
from trunkline.connections.oauth.provider import provider_for
from trunkline.connections.oauth.records import Server
from trunkline.connectors import AuthKind, catalog
from trunkline.egress import Egress
from trunkline.provisioning.doctor.findings import Report, Status
from trunkline.provisioning.doctor.subjects import Subject
from trunkline.settings import Settings

if TYPE_CHECKING:
    from mcp.client.oauth import Discovery


async def prepare(
    report: Report, subject: Subject, egress: Egress, clock: Clock, settings: Settings
) -> None:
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
    way = way_of(profile, found, settings)
    if way == "entered":
        return "ok", f"An admin entered the client {check_issuer(subject.client, found).id}."
    if must_be_entered(profile):
        by_hand = CannotRegister(f"{subject.connector.name} cannot register Trunkline by itself.")
        return "failed" if subject.is_saved else "ok", by_hand.message
    if way == "metadata_document":
        document = clients.document_url(settings)
        return "ok", f"The provider will fetch {document}, so it must be able to reach that."
    if way == "dynamic":
        if subject.client:
            return "ok", f"Trunkline has registered itself, as {subject.client.id[:200]}."
        return "ok", "Trunkline will register itself at the first sign-in."
    message = CannotRegister().message
    if found.authorization_server.client_id_metadata_document_supported:
        message += " It would also take Trunkline's metadata document, at an https public_url."
        return "failed" if subject.is_saved else "warning", message
    return "failed" if subject.is_saved or profile.from_catalog else "warning", message


def _redirect(
    subject: Subject, profile: Profile, found: "Discovery", server: Server, settings: Settings
) -> tuple[Status, str]:
    if profile.service_account:
        return "skipped", "A service account signs in without a browser."
    entry = subject.connector.entry
    if way_of(profile, found, settings) in ("metadata_document", "dynamic"):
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
