"""The steps in order, and those of them that speak MCP."""

import contextlib

from msgspec.structs import replace

from trunkline.backends.mcp import (
    HTTP_SSE,
    Denied,
    NeedsScope,
    Target,
    Unauthorized,
    Upstream,
    UpstreamError,
)
from trunkline.clock import Clock
from trunkline.connections import State
from trunkline.connections.credentials import target_of
from trunkline.connections.readings import Reading, read_server
from trunkline.connections.trial import CHECK_SECONDS, apart
from trunkline.connectors import AuthKind, Connector, Credential
from trunkline.egress import Resolver
from trunkline.egress.dialling import system_resolver
from trunkline.errors import Problem
from trunkline.provisioning.doctor import network, sign_in
from trunkline.provisioning.doctor.findings import Halt, Report, Status
from trunkline.provisioning.doctor.subjects import Subject
from trunkline.settings import Settings

REFUSALS = (Unauthorized, Denied, NeedsScope)


async def examine(
    subject: Subject, settings: Settings, clock: Clock, resolver: Resolver = system_resolver
) -> Report:
    """It has no database to write to, and so neither renews a token nor flags a connector."""
    connector, report = subject.connector, Report(subject.connector)
    async with apart(settings.network, resolver) as (egress, upstream):
        with contextlib.suppress(Halt):
            if subject.is_saved:
                with report.step("connector"):
                    report.note(*_standing(subject, settings))
            await network.reach(report, connector, settings.network, resolver)
            open_to_all = await _read_as_stranger(report, upstream, connector)
            is_bare = not (subject.is_saved or connector.entry)
            if connector.auth.kind is AuthKind.OAUTH or (is_bare and open_to_all is None):
                await sign_in.prepare(report, subject, egress, clock, settings)
            with report.step("credential"):
                reading = await _read(report, upstream, subject, open_to_all, clock.now())
            with report.step("tools"):
                report.note(*_tools(reading or open_to_all))
    return report


def _standing(subject: Subject, settings: Settings) -> tuple[Status, str]:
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


async def _read_as_stranger(
    report: Report, upstream: Upstream, connector: Connector
) -> Reading | None:
    target = _target(connector, None)
    with report.step("transport"):
        try:
            server = await upstream.describe(target)
        except REFUSALS as refusal:
            report.note("ok", f"It answers, and wants a credential first (HTTP {refusal.status}).")
            return None
        report.note("ok", f"It speaks {_dialect(server.dialect)}.")
    # Servers refuse a stranger in many ways, which matters only if every caller will be one.
    refusals = REFUSALS if connector.auth.kind is AuthKind.NONE else (UpstreamError,)
    with report.step("tools"), contextlib.suppress(*refusals):
        return await read_server(upstream, target)
    return None


async def _read(
    report: Report, upstream: Upstream, subject: Subject, open_to_all: Reading | None, now: float
) -> Reading | None:
    connector, credential = subject.connector, subject.credential
    if credential is None:
        report.note(*_without_credential(subject, open_to_all))
        return None
    if subject.connection and subject.connection.state is not State.WORKING:
        raise Problem(f"This account needs reconnecting. {_how_to_connect(subject)}")
    if credential.expires_at is not None and credential.expires_at <= now:
        unrenewed = "The token has expired, as tokens do between calls, and this check renews none."
        report.note("warning", f"{unrenewed} Make a call with the account, then check again.")
        return None
    try:
        reading = await read_server(upstream, _target(connector, credential))
    except REFUSALS as refusal:
        renews = connector.auth.kind is AuthKind.OAUTH and isinstance(refusal, Unauthorized)
        refusal.message += " A call would renew the token first. If that fails:" * renews
        refusal.message += f" {_how_to_connect(subject)}"
        raise
    if open_to_all:
        report.note("ok", "It was not refused. Only a call proves it: anyone may list the tools.")
    else:
        report.note("ok", f"It is accepted, over {_dialect(reading.server.dialect)}.")
    return reading


def _without_credential(subject: Subject, open_to_all: Reading | None) -> tuple[Status, str]:
    connector = subject.connector
    if connector.auth.kind is AuthKind.NONE and open_to_all:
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


def _tools(reading: Reading | None) -> tuple[Status, str]:
    if reading is None:
        return "skipped", "They are listed only with a credential."
    if not reading.tools:
        return "warning", "The server lists none. Check the account's permissions and scopes."
    return "ok", f"The server lists {len(reading.tools):,}."


def _target(connector: Connector, credential: Credential | None) -> Target:
    patient = replace(connector, timeout=min(connector.timeout, CHECK_SECONDS), dialect=None)
    return target_of(patient, credential, "doctor" if credential else "stranger")


def _dialect(dialect: str) -> str:
    return "the older HTTP+SSE" if dialect == HTTP_SSE else f"Streamable HTTP, revision {dialect}"
