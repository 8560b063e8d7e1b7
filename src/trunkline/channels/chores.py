"""The short jobs: passing on a task's message, telling a stranger, and clearing up."""

import contextlib
from collections.abc import Mapping
from typing import Any

from trunkline.channels import codes, links, outbox, tallies
from trunkline.channels.channel import Account, Channel, Later, Rejected, Throttled
from trunkline.channels.outbox import Content
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job
from trunkline.store.worker import Retry


def message_person(tx: Tx, job: Job) -> None:
    content = Content(job.secret, tuple(job.payload["connectors"]), job.payload["url"])
    for channel in links.NAMES:
        links.lock(tx, channel)
    if not jobs.is_held(tx, job):
        return  # another node has taken the job over, and passes the message on
    for link in links.of_person(tx, job.payload["person_id"]).values():
        outbox.add(tx, link, content)
    jobs.finish(tx, job)  # in the same commit, so that a crash cannot double the message


async def tell_stranger(channels: Mapping[str, Channel[Any]], job: Job) -> None:
    channel = channels[job.payload["channel"]]
    if setup := await channel.saved():
        try:
            with contextlib.suppress(Rejected):
                await channel.send(setup, Account(job.secret, ""), job.payload["text"])
        except Later as later:
            raise Retry(later.seconds if isinstance(later, Throttled) else None) from None


def forget_the_old(tx: Tx) -> None:
    codes.delete_expired(tx)
    tallies.delete_lapsed(tx)
    outbox.delete_sent(tx)
