"""Send one notice for all the calls that wait for a person, unless they have seen them.

A waiting call schedules its person's `GATHER` job a few seconds ahead. In that time a page that
shows the approval request reports it as seen, and further calls join the same notice.
"""

import contextlib
from collections.abc import Collection
from math import ceil
from typing import Any, NamedTuple

from sqlalchemy import select

from trunkline import mail, notices, settings
from trunkline.calls import inbox
from trunkline.calls.pending import PendingCall
from trunkline.channels.channel import Rejected, Throttled, TryLater, note_trouble
from trunkline.clock import MINUTE
from trunkline.core import Core
from trunkline.identity import Person, accounts, chat_links
from trunkline.notices import BROWSER, EMAIL, Channels
from trunkline.notices.tables import noticed
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job, Retry
from trunkline.wording import counted

GATHER, TO_CHAT = "notice.gather", "notice.to_chat"  # job kinds
GATHER_SECONDS = 10
BROWSER_SECONDS = 3  # for another tab to report that it shows the request
QUIET_SECONDS = 5 * MINUTE  # between two notices, while a call from the first still waits


class Summary(NamedTuple):
    """What an open tab polls for."""

    waiting: list[str]
    unseen: list[str]
    announce: list[str]  # the ids that need a browser notification


def summary(tx: Tx, person_id: str) -> Summary:
    if not (waiting := inbox.waiting(tx, person_id)):
        return Summary([], [], [])
    known = _known(tx, person_id)
    unseen = [call for call in waiting if not (call.id in known and known[call.id].seen)]
    wanted = BROWSER not in notices.turned_off(tx, person_id)
    due = [call.id for call in unseen if wanted and call.created_at <= tx.now - BROWSER_SECONDS]
    return Summary([call.id for call in waiting], [call.id for call in unseen], due)


def mark_seen(tx: Tx, person_id: str, request_ids: Collection[str]) -> None:
    """Record that the person has seen these requests. Ids that are not pending are ignored."""
    notices.lock(tx, person_id)
    for call in inbox.waiting(tx, person_id):
        if call.id in request_ids:
            _record(tx, call, seen=True)


def schedule(tx: Tx, channels: Channels, person_id: str) -> None:
    """Schedule a notice for a person, unless one is scheduled or they can be sent none."""
    person_id = accounts.get(tx, person_id).decider_id
    if mail.is_set_up(tx) or chat_links.of_person(tx, person_id).keys() & channels.keys():
        notices.lock(tx, person_id)
        due_at, key = tx.now + GATHER_SECONDS, f"{GATHER}:{person_id}"
        jobs.enqueue(tx, GATHER, {"person_id": person_id}, due_at=due_at, key=key)


def gather(tx: Tx, job: Job, channels: Channels) -> None:
    """Handle a `GATHER` job: queue one notice for the calls that the person does not know of."""
    person_id = job.payload["person_id"]
    notices.lock(tx, person_id)
    if not jobs.is_held(tx, job):
        return
    jobs.finish(tx, job)  # under the lock, so that a new call schedules another job
    waiting, known = inbox.waiting(tx, person_id), _known(tx, person_id)
    if not (new := [call for call in waiting if call.id not in known]):
        return
    last_sent = max(
        (known[call.id].sent_at or 0 for call in waiting if call.id in known), default=0
    )
    just_arrived = min(call.created_at for call in new) > tx.now - BROWSER_SECONDS
    if just_arrived or last_sent > tx.now - QUIET_SECONDS:
        schedule(tx, channels, person_id)
        return
    for call in new:
        _record(tx, call, seen=False, sent_at=tx.now)
    person = accounts.get(tx, person_id)
    if person.active and person.can_sign_in:
        _send(tx, channels, person, waiting)


def _send(tx: Tx, channels: Channels, person: Person, waiting: list[PendingCall]) -> None:
    left = [call.expires_at - tx.now for call in waiting]
    minutes = counted(ceil(min(left) / MINUTE), "minute")
    link = f"{settings.read(tx).public_url}/approvals"
    if len(waiting) == 1:
        subject = "A call waits for you in Trunkline"
        text = f"{subject}. It expires within {minutes}.\n\n{link}/{waiting[0].id}"
    else:
        subject = f"{len(waiting)} calls wait for you in Trunkline"
        text = f"{subject}. The first expires within {minutes}.\n\n{link}"
    off = notices.turned_off(tx, person.id)
    if EMAIL not in off:
        footer = "\n\nYou choose where notices go under Settings > Notices."
        mail.queue(tx, person.email, subject, text + footer, lifetime=max(left))
    for name, chat in chat_links.of_person(tx, person.id).items():
        if name not in off and channels[name].is_open(chat.wrote_at, tx.now):
            payload = {"link_id": chat.id, "text": text, "expires_at": tx.now + max(left)}
            jobs.enqueue(tx, TO_CHAT, payload)


async def send_to_chat(core: Core, channels: Channels, job: Job) -> None:
    """Handle a `TO_CHAT` job.

    It bypasses the chat's outbox, where a notice could wait behind a long answer, or be held until
    long after its calls had expired.
    """
    link = await core.db.read(chat_links.get, job.payload["link_id"])
    if link is None or core.clock.now() >= job.payload["expires_at"]:
        return
    channel = channels[link.channel]
    if setup := await channel.saved():
        try:
            with contextlib.suppress(Rejected):
                await channel.send(setup, link.account, job.payload["text"])
        except Throttled as throttled:
            raise Retry(throttled.seconds) from None
        except TryLater as trouble:
            await core.db.write(note_trouble, link.channel, trouble.message)
            raise Retry from None


def delete_expired(tx: Tx) -> None:
    tx.execute(noticed.delete().where(noticed.c.expires_at <= tx.now))


def _known(tx: Tx, person_id: str) -> dict[str, Any]:
    theirs = select(noticed).where(noticed.c.person_id.in_(inbox.callers_of(tx, person_id)))
    return {row.request_id: row for row in tx.all(theirs)}


def _record(tx: Tx, call: PendingCall, **values: object) -> None:
    tx.upsert(
        noticed, person_id=call.person_id, request_id=call.id, expires_at=call.expires_at, **values
    )
