"""Track the nodes that are serving, by a heartbeat that also says which keys each holds."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
from collections.abc import AsyncIterator
from time import monotonic
from typing import NamedTuple

from sqlalchemy import select

from trunkline import settings
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.operations.tables import nodes
from trunkline.store import Tx, new_id
from trunkline.vault import read_key_file

log = logging.getLogger(__name__)

BEAT_SECONDS = 15.0
GONE_AFTER = 3 * BEAT_SECONDS
KEY_FILE_SECONDS = 1.0


class Peer(NamedTuple):
    name: str
    url: str
    key_ids: list[str]


def alive(tx: Tx) -> list[Peer]:
    recent = select(nodes).where(nodes.c.seen_at > tx.now - GONE_AFTER)
    return [Peer(row.name, row.url, row.key_ids) for row in tx.all(recent)]


def check_public_url(tx: Tx) -> None:
    """Refuse to start beside a node on another machine unless `public_url` is set."""
    elsewhere = [peer.name for peer in alive(tx) if peer.name.split()[0] != socket.gethostname()]
    if elsewhere and "public_url" not in settings.chosen(tx):
        raise Problem(
            f"Another node is serving, on {elsewhere[0]}, so public_url must be set to the address "
            "that people use. Set it under Admin › System or with `trunkline apply`. If that node "
            f"was killed, try again in {GONE_AFTER:.0f} seconds."
        )


def rival_urls(tx: Tx, *starting: str) -> list[str]:
    """Return the nodes' URLs if they disagree and `public_url` is unset, or else an empty list."""
    urls = sorted({*starting, *(peer.url for peer in alive(tx))})
    return urls if len(urls) > 1 and "public_url" not in settings.chosen(tx) else []


@contextlib.asynccontextmanager
async def announced(core: Core, url: str) -> AsyncIterator[None]:
    """Keep this node's heartbeat going for the length of the block."""
    node_id = new_id()
    await core.db.write(_beat, node_id, url)
    beating = asyncio.create_task(_keep_beating(core, node_id, url))
    try:
        yield
    finally:
        beating.cancel()
        with contextlib.suppress(Unavailable):
            await core.db.write(lambda tx: tx.execute(nodes.delete().filter_by(id=node_id)))


async def _keep_beating(core: Core, node_id: str, url: str) -> None:
    """Send heartbeats, and reload the key file so that `key rotate` needs no restart."""
    told, told_at, had_files = core.vault.key_ids, monotonic(), True
    while True:
        await asyncio.sleep(KEY_FILE_SECONDS)
        had_files = _check_open_files(had_files)
        with contextlib.suppress(Problem, OSError):
            if core.environment.secret_key is None:
                core.vault.adopt(read_key_file(core.environment.key_file))
        with contextlib.suppress(Unavailable):
            if core.vault.key_ids != told or monotonic() - told_at > BEAT_SECONDS:
                await core.db.write(_beat, node_id, url)
                told, told_at = core.vault.key_ids, monotonic()


def _check_open_files(had_files: bool) -> bool:
    """Return whether a file can be opened, and log an error when descriptors first run out.

    Without the log line, the event loop would drop new connections silently.
    """
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if had_files and error.errno in (errno.EMFILE, errno.ENFILE):
            log.error("Out of file descriptors, so connections are dropped. Raise `ulimit -n`.")
        return False
    return True


def _beat(tx: Tx, node_id: str, url: str) -> None:
    tx.execute(nodes.delete().where(nodes.c.seen_at < tx.now - GONE_AFTER))
    name = f"{socket.gethostname()} (process {os.getpid()})"
    tx.upsert(nodes, id=node_id, name=name, url=url, key_ids=tx.vault.key_ids, seen_at=tx.now)
