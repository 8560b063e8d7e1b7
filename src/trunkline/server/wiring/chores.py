"""The core's background work: reading tools, clearing up, and forgetting on time."""

from functools import partial

from trunkline import activity as history
from trunkline.activity import log as activity_log
from trunkline.calls import pending, taint
from trunkline.clock import DAY, HOUR, MINUTE
from trunkline.connections import readings, registry
from trunkline.connections.credentials import session_of
from trunkline.connections.tables import connections as connection_table
from trunkline.core import Core
from trunkline.identity import accounts, signin, tokens
from trunkline.provisioning.importing import uploads
from trunkline.server.node import Node
from trunkline.store.jobs import Job


def wire(node: Node) -> None:
    core, worker = node.core, node.core.worker
    worker.handle(readings.READ_TOOLS, core.linker.run_read, concurrency=4)
    worker.handle(readings.FETCH_ICON, core.linker.run_icon_fetch, concurrency=2)
    worker.handle(registry.ENDED, partial(_end_sessions, core))
    worker.handle(accounts.DELETING, partial(_erase_person, core), attempts=None)
    worker.every(HOUR, "tools.daily", core.linker.queue_daily_reads)
    worker.every(MINUTE, "approvals.sweep", partial(core.db.write, pending.sweep))
    worker.every(5 * MINUTE, "activity.roll_up", partial(history.roll_up, core.db))
    worker.every(HOUR, "retention", partial(_forget_the_old, core))


async def _end_sessions(core: Core, job: Job) -> None:
    person_id, connection_id = job.payload["person_id"], job.payload["connection_id"]
    session_key = session_of(person_id, connection_id) if person_id else None
    await core.upstream.forget(job.payload["connector_id"], session_key)


async def _erase_person(core: Core, job: Job) -> None:
    person_id = job.payload["person_id"]
    await core.db.write(registry.end, connection_table.c.person_id == person_id)
    await activity_log.forget_person(core.db, person_id)
    await core.db.write(history.forget_person, person_id)
    await core.db.write(accounts.erase, person_id)


async def _forget_the_old(core: Core) -> None:
    await core.db.write(tokens.delete_expired)
    await core.db.write(taint.forget_ended_tokens)
    await core.db.write(signin.delete_expired)
    await core.db.write(uploads.forget_old)
    oldest = core.clock.now() - (await core.settings()).activity_days * DAY
    await activity_log.forget_older_than(core.db, oldest)
