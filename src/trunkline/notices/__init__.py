"""Tell people what waits for them while they are not looking at Trunkline.

A notice of a waiting call holds a link, and nothing about the call: mail and chat apps pass
through other companies' servers, and approving happens only in the person's own browser.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import select

from trunkline import mail
from trunkline.channels.channel import Channel
from trunkline.errors import Problem
from trunkline.identity import accounts, chat_links
from trunkline.notices.tables import preferences
from trunkline.store import Tx

BROWSER, EMAIL = "browser", "email"

Channels = Mapping[str, Channel[Any]]


class Destination(NamedTuple):
    """Somewhere that one person can get notices: the browser, email or a chat app."""

    id: str
    name: str
    enabled: bool  # the person's choice
    available: bool  # whether it is set up and, for a chat app, linked


def destinations(tx: Tx, channels: Channels, person_id: str) -> list[Destination]:
    off, linked = turned_off(tx, person_id), chat_links.of_person(tx, person_id)
    can_mail = bool(accounts.get(tx, person_id).email) and mail.is_set_up(tx)
    known = [
        (BROWSER, "Browser", True),
        (EMAIL, "Email", can_mail),
        *((name, channel.name, channel.surface in linked) for name, channel in channels.items()),
    ]
    return [Destination(id, name, id not in off, available) for id, name, available in known]


def choose(tx: Tx, channels: Channels, person_id: str, choices: Mapping[str, bool]) -> None:
    """Turn the named destinations on or off for a person, and keep the others as they are."""
    known = (BROWSER, EMAIL, *channels)
    if unknown := [name for name in choices if name not in known]:
        raise Problem(f"Notices cannot go to {unknown[0][:40]!r}. Choose from: {', '.join(known)}.")
    lock(tx, person_id)
    wanted = dict.fromkeys(turned_off(tx, person_id), False) | dict(choices)
    off = sorted(name for name, on in wanted.items() if not on)
    tx.upsert(preferences, person_id=person_id, turned_off=off)


def turned_off(tx: Tx, person_id: str) -> list[str]:
    return tx.scalar(select(preferences.c.turned_off).filter_by(person_id=person_id)) or []


def lock(tx: Tx, person_id: str) -> None:
    tx.lock(f"notices:{person_id}")
