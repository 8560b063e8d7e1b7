"""Build a node: the core, the features on top of it, their endpoints and their background jobs.

Everything is wired together here and nowhere else. A new endpoint, job kind or periodic job is
registered in the `_add_...` function of its feature.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from trunkline import activity as history
from trunkline import mail, web
from trunkline.activity import log as activity_log
from trunkline.api import Endpoint as RestEndpoint
from trunkline.apps import connect_links
from trunkline.assistant import turns
from trunkline.audit_stream import delivery, streams
from trunkline.automations import deliveries, events, runner, runs, topics
from trunkline.automations.intake import EventEndpoint, Intake, commit
from trunkline.automations.runner import Runner
from trunkline.calls import allowances, pending, taint
from trunkline.channels import intake, links, outbox
from trunkline.channels.answering import ChatWorker
from trunkline.channels.channel import PATH
from trunkline.channels.intake import ChannelEndpoint
from trunkline.clock import DAY, HOUR, MINUTE, Clock
from trunkline.connections import connections, sign_in, tool_discovery
from trunkline.connections.credentials import session_of
from trunkline.connections.oauth import revocation
from trunkline.core import Core, open_core
from trunkline.errors import Unavailable
from trunkline.features import Features
from trunkline.gateway import Endpoint, Notifier, oauth_clients, oauth_grants, resource_routing
from trunkline.gateway.oauth_server import OAuthServer
from trunkline.identity import accounts, leavers, provider_tokens, security_events, sessions, tokens
from trunkline.mail import smtp
from trunkline.notices import reconnecting, waiting
from trunkline.provisioning import importing
from trunkline.scim import ScimEndpoint
from trunkline.scripts import paused
from trunkline.settings import Environment
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job, Retry
from trunkline.web import templating

log = logging.getLogger(__name__)


@dataclass
class Node:
    """One running Trunkline. As an ASGI app, it routes each request to an endpoint."""

    core: Core
    features: Features
    closing: AsyncExitStack
    # By the first segment of the path. The one under "" takes every other path.
    endpoints: dict[str, ASGIApp] = field(default_factory=dict)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        segment = scope["path"][1:].partition("/")[0]
        await (self.endpoints.get(segment) or self.endpoints[""])(scope, receive, send)


@asynccontextmanager
async def open_node(environment: Environment, clock: Clock | None = None) -> AsyncIterator[Node]:
    """Build a node, and close it on exit. Its jobs run once `node.core.worker` is started."""
    async with open_core(environment, clock) as core, AsyncExitStack() as closing:
        node = Node(core, Features.on(core), closing)
        _add_core_jobs(node)
        _add_assistant(node)
        _add_automations(node)
        _add_channels(node)
        _add_notices(node)
        _add_gateway(node)
        _add_scim(node)
        _add_monitoring(node)
        _add_pages_and_api(node)
        closing.push_async_callback(core.worker.stop)
        yield node


def _add_core_jobs(node: Node) -> None:
    core, worker = node.core, node.core.worker
    worker.handle(tool_discovery.READ_TOOLS, core.linker.run_read, concurrency=8, share=2)
    worker.handle(tool_discovery.FETCH_ICON, core.linker.run_icon_fetch, concurrency=2)
    worker.handle(connections.ENDED, partial(_end_sessions, core))
    worker.handle(connections.OUTDATED, partial(connections.end_outdated, core.db), attempts=None)
    worker.handle(accounts.DELETING, partial(_erase_person, core), attempts=None)
    revoke = partial(revocation.run, core.db, core.settings, core.egress)
    worker.handle(revocation.REVOKE, revoke, attempts=revocation.ATTEMPTS, share=4)
    send_mail = partial(smtp.run, core.db, core.settings, core.egress)
    worker.handle(mail.SEND, send_mail, attempts=None, concurrency=4)
    worker.handle(provider_tokens.STORED, node.features.sign_in.after_company_sign_in, attempts=5)
    worker.handle(streams.DELIVER, partial(delivery.deliver, core), attempts=None)
    worker.every(HOUR, "oauth.sweep", partial(core.db.write, sign_in.delete_expired))
    worker.every(HOUR, "tools.daily", core.linker.queue_daily_reads)
    worker.every(MINUTE, "approvals.sweep", partial(core.db.write, pending.sweep))
    worker.every(5 * MINUTE, "scripts.sweep", partial(core.db.write, paused.delete_expired))
    worker.every(5 * MINUTE, "activity.roll_up", partial(history.roll_up, core.db))
    worker.every(leavers.CHECK_EVERY, leavers.CHECK, partial(_check_for_leavers, core))
    worker.every(HOUR, "retention", partial(_apply_retention, core))


async def _end_sessions(core: Core, job: Job) -> None:
    """Close the upstream sessions of a connection that has been removed."""
    person_id, connection_id = job.payload["person_id"], job.payload["connection_id"]
    session_key = session_of(person_id, connection_id) if person_id else None
    await core.upstream.forget(job.payload["connector_id"], session_key)


async def _erase_person(core: Core, job: Job) -> None:
    """Erase a deleted person: their connections, their row, and then their calls.

    The log of calls is the audit streams' queue, so their calls stay until every stream has them.
    """
    person_id = job.payload["person_id"]
    if await core.db.read(accounts.by_ids, [person_id]):
        await core.db.write(connections.end_for_person, person_id)
        await core.db.write(accounts.erase, person_id)
    if await core.db.read(streams.await_calls_of, person_id):
        raise Retry(min(jobs.backoff(job.attempt), HOUR))
    await activity_log.forget_person(core.db, person_id)
    await core.db.write(history.forget_person, person_id)


async def _check_for_leavers(core: Core) -> None:
    await core.settings()
    await leavers.check(core.db, core.egress)


async def _apply_retention(core: Core) -> None:
    await core.db.write(tokens.delete_expired)
    await core.db.write(allowances.delete_expired)
    await core.db.write(taint.forget_ended_tokens)
    await core.db.write(sessions.delete_expired)
    await core.db.write(importing.delete_expired_uploads)
    oldest = core.clock.now() - (await core.settings()).activity_days * DAY
    await activity_log.forget_older_than(core.db, oldest)
    await core.db.write(security_events.delete_older_than, oldest)


def _add_assistant(node: Node) -> None:
    assistant = node.features.assistant

    async def watch(_job: Job) -> None:
        try:
            await assistant.chats.watch()
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.exception("Open chat turns could not be checked")
            raise Retry(1) from None  # with no back-off: every waiting turn depends on this job

    node.core.worker.handle(turns.WATCH, watch, attempts=None, concurrency=1)
    node.core.worker.every(HOUR, "conversations.retention", assistant.forget_the_old)
    node.closing.push_async_callback(assistant.chats.close)


def _add_automations(node: Node) -> None:
    core, worker = node.core, node.core.worker

    def in_transaction(change: Callable[[Tx, Job], None]) -> Callable[[Job], Awaitable[None]]:
        return lambda job: core.db.write(change, job)

    intake = Intake(core.db, commit)
    node.endpoints[events.PATH] = EventEndpoint(core, intake)
    node.closing.push_async_callback(intake.close)

    runner = Runner(core, node.features.assistant, node.features.linked_chats)
    worker.handle(runs.DUE, in_transaction(runs.fall_due), attempts=None, by_calendar=True)
    worker.handle(runs.RUN, runner, attempts=None, concurrency=16, share=2)

    send = partial(deliveries.send, core)
    worker.handle(deliveries.SEND, send, attempts=None, concurrency=16, share=2)
    worker.every(HOUR, "events.retention", partial(events.delete_expired, core))


def _add_channels(node: Node) -> None:
    core, worker = node.core, node.core.worker
    features, channels = node.features, node.features.channels
    node.endpoints[PATH] = ChannelEndpoint(channels)

    chat_worker = ChatWorker(core, features.assistant, channels)
    worker.handle(links.SERVE_CHAT, chat_worker, attempts=None, concurrency=32)
    for channel in channels.values():
        for kind, handler in channel.job_handlers().items():
            worker.handle(kind, handler, attempts=None)
    worker.handle(runner.MESSAGE, lambda job: core.db.write(outbox.message_person, job, channels))
    tell_stranger = partial(intake.tell_stranger, channels)
    worker.handle(intake.TELL_STRANGER, tell_stranger, attempts=3, concurrency=2)
    worker.every(HOUR, "channels.retention", partial(core.db.write, intake.delete_expired))


def _add_notices(node: Node) -> None:
    """Pass waiting calls and broken connections on, to webhooks and to their people."""
    core, worker, channels = node.core, node.core.worker, node.features.channels

    def call_waits(tx: Tx, job: Job) -> None:
        topics.approval_waiting(tx, job)
        waiting.schedule(tx, channels, job.payload["person_id"])

    def connection_broke(tx: Tx, job: Job) -> None:
        topics.needs_reconnecting(tx, job)
        reconnecting.notify(tx, job.payload["connection_id"])

    worker.handle(pending.WAITING, lambda job: core.db.write(call_waits, job))
    worker.handle(connections.BROKEN, lambda job: core.db.write(connection_broke, job))
    worker.handle(waiting.GATHER, lambda job: core.db.write(waiting.gather, job, channels))
    worker.handle(waiting.TO_CHAT, partial(waiting.send_to_chat, core, channels))
    worker.every(HOUR, "notices.retention", partial(core.db.write, waiting.delete_expired))


def _add_gateway(node: Node) -> None:
    """Add `/mcp`, and the OAuth server with which MCP clients sign in to it."""
    core, worker = node.core, node.core.worker
    notifier = Notifier(core)
    node.closing.push_async_callback(notifier.close)
    node.endpoints["mcp"] = Endpoint(core, notifier)
    node.endpoints["oauth"] = node.endpoints[".well-known"] = OAuthServer(core)
    worker.every(HOUR, "links.sweep", partial(core.db.write, resource_routing.forget_old_links))
    worker.every(HOUR, "authorization.retention", partial(core.db.write, _delete_expired_grants))


def _delete_expired_grants(tx: Tx) -> None:
    oauth_grants.delete_expired(tx)
    oauth_clients.delete_expired(tx)


def _add_scim(node: Node) -> None:
    node.endpoints["scim"] = endpoint = ScimEndpoint(node.core)
    node.closing.push_async_callback(endpoint.close)


def _add_monitoring(node: Node) -> None:
    """Add `/healthz` and, if they are configured, `/metrics` and traces."""

    async def health(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await node.core.db.health.confirm()
            response = JSONResponse({"status": "ready"})
        except Unavailable:
            response = JSONResponse({"status": "the database is away"}, 503)
        await response(scope, receive, send)

    node.endpoints["healthz"] = health
    # Metrics and traces are imported only when configured, since they cost memory and time.
    environment, observers = node.core.environment, node.core.pipeline.observers
    if environment.metrics_token:
        from trunkline.operations.metrics import Metrics

        metrics = node.endpoints["metrics"] = Metrics(environment.metrics_token)
        observers.append(metrics.observe)
    if environment.exports_traces:
        from trunkline.operations.traces import Traces

        traces = Traces(lambda: node.core.egress.network)
        observers.append(traces.observe)
        node.closing.callback(traces.close)


def _add_pages_and_api(node: Node) -> None:
    core, worker = node.core, node.core.worker
    node.endpoints[""] = web.create(core, node.features)
    node.closing.callback(asyncio.create_task(templating.compile_ahead()).cancel)
    # The API passes /api/docs on to the pages.
    node.endpoints["api"] = RestEndpoint(core, node.features, pages=node.endpoints[""])
    worker.every(
        10 * MINUTE, "connect_links.sweep", partial(core.db.write, connect_links.delete_expired)
    )
