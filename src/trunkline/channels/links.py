"""Start and end a person's link to a chat, together with the conversation that belongs to it."""

from collections.abc import Iterable

from trunkline.assistant import unattended
from trunkline.identity import Caller, chat_links
from trunkline.identity.chat_links import Account, Link
from trunkline.policy import Surface
from trunkline.store import Tx, jobs

# A job kind. A link has at most one such job, so its messages are handled in order.
SERVE_CHAT = "channel.attend"


def lock(tx: Tx, channel: str) -> None:
    """Take the lock that every change to a channel's links and messages must hold."""
    tx.lock(f"channel:{channel}")


def add(tx: Tx, channel: Surface, person_id: str, account: Account) -> Link:
    """Link an account to a person, replacing any link that either had on this channel."""
    lock(tx, channel)
    chat_links.delete(tx, channel, person_id=person_id)
    _forget(tx, channel, [person_id, *chat_links.delete(tx, channel, account_id=account.id)])
    return chat_links.insert(tx, channel, person_id, account)


def unlink(tx: Tx, channel: Surface, person_id: str) -> None:
    """End a link, dropping its waiting messages and its conversation."""
    lock(tx, channel)
    _forget(tx, channel, chat_links.delete(tx, channel, person_id=person_id))


def unlink_everyone(tx: Tx, channel: Surface) -> None:
    lock(tx, channel)
    _forget(tx, channel, chat_links.delete(tx, channel))


def wake(tx: Tx, link: Link) -> None:
    """Queue the job that serves this chat, unless that job already exists."""
    payload = {"link_id": link.id, "channel": link.channel}
    jobs.enqueue(tx, SERVE_CHAT, payload, key=f"{SERVE_CHAT}:{link.id}")


def caller(link: Link) -> Caller:
    return _caller(link.channel, link.person_id)


def _forget(tx: Tx, channel: Surface, person_ids: Iterable[str]) -> None:
    for person_id in person_ids:
        unattended.forget(tx, _caller(channel, person_id))


def _caller(channel: Surface, person_id: str) -> Caller:
    return Caller(
        person_id=person_id, surface=channel, client_id=channel.value, client_name=channel.label
    )
