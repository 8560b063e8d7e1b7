"""Store which chat account belongs to which person, and the one-time codes that link them.

A person makes a code in a signed-in browser, and sends it from the account to be linked. A link is
a credential, so it is stored in `identity` and revoked with the person's other credentials.
"""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, func, select

from trunkline.identity.tables import chat_codes, chat_links, people
from trunkline.policy import Surface
from trunkline.store import Tx, as_struct, new_id

CODE_MINUTES = 10
CODE_LENGTH = 10
CODE_ALPHABET = "BCDFGHJKMNPQRSTVWXZ23456789"  # no vowels, so that no word is taken for a code
_INTRODUCED = re.compile(r"\s*(/start|/?link)\b", re.IGNORECASE)
_CODE = re.compile(f"[{CODE_ALPHABET}]{{{CODE_LENGTH}}}")


class Account(Struct, frozen=True):
    id: str
    label: str


class Link(Struct, frozen=True):
    id: str
    person_id: str
    channel: Surface
    account: Account
    linked_at: float
    wrote_at: float
    held_because: str | None
    dropped: int


def get(tx: Tx, link_id: str) -> Link | None:
    return next(iter(_where(tx, chat_links.c.id == link_id)), None)


def of_account(tx: Tx, channel: str, account_id: str) -> Link | None:
    fingerprint = tx.vault.fingerprint([channel, account_id])
    return next(iter(_where(tx, chat_links.c.fingerprint == fingerprint)), None)


def of_person(tx: Tx, person_id: str) -> dict[Surface, Link]:
    return {link.channel: link for link in _where(tx, chat_links.c.person_id == person_id)}


def names_of_person(tx: Tx, person_id: str) -> list[str]:
    return [channel.label for channel in of_person(tx, person_id)]


def count(tx: Tx, channel: str) -> int:
    linked = select(func.count()).select_from(chat_links.join(people)).where(people.c.active)
    return int(tx.scalar(linked.where(chat_links.c.channel == channel)))


def insert(tx: Tx, channel: Surface, person_id: str, account: Account) -> Link:
    link_id = new_id()
    row = {"id": link_id, "person_id": person_id, "channel": channel, "dropped": 0}
    times = {"linked_at": tx.now, "wrote_at": tx.now}
    tx.insert(chat_links, [row | times | _known_as(tx, channel, link_id, account)])
    return Link(link_id, person_id, channel, account, tx.now, tx.now, None, 0)


def delete(
    tx: Tx, channel: str, *, person_id: str | None = None, account_id: str | None = None
) -> Sequence[str]:
    """Delete a channel's links, or only a person's or an account's. Return their person ids."""
    removed = chat_links.delete().filter_by(channel=channel)
    if person_id is not None:
        removed = removed.filter_by(person_id=person_id)
    if account_id is not None:
        removed = removed.filter_by(fingerprint=tx.vault.fingerprint([channel, account_id]))
    return tx.scalars(removed.returning(chat_links.c.person_id))


def update(tx: Tx, link: Link, **values: Any) -> None:
    tx.execute(chat_links.update().filter_by(id=link.id).values(values))


def note_message(tx: Tx, link: Link, account: Account, sent_at: float) -> None:
    """Record when the person last wrote, by the chat app's clock: delivery can be days late."""
    wrote_at = max(link.wrote_at, min(sent_at, tx.now))
    update(tx, link, wrote_at=wrote_at, **_known_as(tx, link.channel, link.id, account))


def _known_as(tx: Tx, channel: str, link_id: str, account: Account) -> dict[str, Any]:
    return {
        "fingerprint": tx.vault.fingerprint([channel, account.id]),
        "account": tx.vault.seal(chat_links.c.account, link_id, account),
    }


def _where(tx: Tx, condition: ColumnElement[bool]) -> list[Link]:
    """Return the matching links of active people."""
    query = select(chat_links).join(people).where(people.c.active, condition)
    return [
        as_struct(row, Link, account=tx.vault.open(chat_links.c.account, row.id, row.account, dict))
        for row in tx.all(query.order_by(chat_links.c.channel))
    ]


def create_code(tx: Tx, channel: str, person_id: str) -> str:
    """Make a link code, replacing the person's earlier one for this channel."""
    code = "".join(secrets.choice(CODE_ALPHABET) for _ in range(CODE_LENGTH))
    tx.upsert(
        chat_codes,
        person_id=person_id,
        channel=channel,
        fingerprint=tx.vault.fingerprint([channel, code]),
        expires_at=tx.now + CODE_MINUTES * 60,
    )
    return f"{code[:5]}-{code[5:]}"


def code_expiry(tx: Tx, channel: str, person_id: str) -> float | None:
    """Return when the person's code for this channel expires, if they have one that works."""
    own = select(chat_codes.c.expires_at).filter_by(person_id=person_id, channel=channel)
    expiry: float | None = tx.scalar(own.where(chat_codes.c.expires_at > tx.now))
    return expiry


def code_in(text: str, *, introduced: bool = False) -> str | None:
    """Return the code that a message consists of, however it is spaced.

    The code may follow `/start` or `link`, and with `introduced` it must.
    """
    opening = _INTRODUCED.match(text)
    code = re.sub(r"[\W_]", "", text[opening.end() if opening else 0 :]).upper()
    return code if _CODE.fullmatch(code) and (opening or not introduced) else None


def redeem_code(tx: Tx, channel: str, code: str) -> str | None:
    """Consume a valid code, and return the id of the person who made it."""
    used = chat_codes.delete().filter_by(fingerprint=tx.vault.fingerprint([channel, code]))
    person_id: str | None = tx.scalar(
        used.where(chat_codes.c.expires_at > tx.now).returning(chat_codes.c.person_id)
    )
    return person_id


def delete_expired_codes(tx: Tx) -> None:
    tx.execute(chat_codes.delete().where(chat_codes.c.expires_at <= tx.now))
