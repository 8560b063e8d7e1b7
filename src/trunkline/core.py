"""The parts that every interface and command needs, built once for each process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from trunkline.backends import Backend, create_backend
from trunkline.calls import Pipeline
from trunkline.calls.context import may_keep_session
from trunkline.clock import Clock
from trunkline.connections import Credentials, Linker, Setup
from trunkline.egress import Egress
from trunkline.fairness import Memory
from trunkline.identity.signing import Signer
from trunkline.scripts import Scripts
from trunkline.search import StoredVectors, ToolSearch
from trunkline.settings import Environment, Latest, follow_latest
from trunkline.store import Cache, Database, migrations
from trunkline.store.jobs import Worker
from trunkline.vault import Vault, load_keys


@dataclass(frozen=True)
class Core:
    environment: Environment
    clock: Clock
    vault: Vault
    db: Database
    cache: Cache
    worker: Worker
    settings: Latest
    egress: Egress
    upstream: Backend
    credentials: Credentials
    linker: Linker
    setup: Setup
    pipeline: Pipeline
    scripts: Scripts
    search: ToolSearch
    memory: Memory
    stopping: asyncio.Event  # set at shutdown, to end open streams and waits for a person


@asynccontextmanager
async def open_core(environment: Environment, clock: Clock | None = None) -> AsyncIterator[Core]:
    """Build the core, creating the data folder, key and tables if they are missing.

    No background job runs until `worker` is started.
    """
    clock = clock or Clock()
    environment.make_data_dir()
    vault = Vault(load_keys(environment.secret_key, environment.key_file))
    async with AsyncExitStack() as closing:
        db = Database(environment.database_url, vault, clock)
        closing.callback(db.close)
        await db.write(migrations.prepare)
        cache, egress = Cache(db), Egress()
        settings = partial(follow_latest, cache, egress)
        upstream, credentials = (
            create_backend(egress, partial(may_keep_session, cache)),
            Credentials(db, settings, egress, Signer(db, cache)),
        )
        stopping, memory = asyncio.Event(), Memory()
        search = ToolSearch(
            environment.data_dir / "models", StoredVectors(db), clock, lambda: egress.network
        )
        pipeline = Pipeline(db, cache, egress, upstream, credentials, search, stopping, memory)
        scripts = Scripts(db, pipeline)
        pipeline.run_script = scripts.handle
        for part in (cache, egress, upstream, credentials, search, scripts, pipeline):
            closing.push_async_callback(part.close)
        yield Core(
            environment=environment,
            clock=clock,
            vault=vault,
            db=db,
            cache=cache,
            worker=Worker(db),
            settings=settings,
            egress=egress,
            upstream=upstream,
            credentials=credentials,
            linker=Linker(db, settings, egress, upstream, credentials),
            setup=Setup(db, credentials),
            pipeline=pipeline,
            scripts=scripts,
            search=search,
            memory=memory,
            stopping=stopping,
        )
