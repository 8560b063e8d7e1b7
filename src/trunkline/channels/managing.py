"""Set up, test and remove a channel, and invite a person to link, for both pages and REST."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from trunkline.channels import links, outbox
from trunkline.channels.channel import (
    Channel,
    Health,
    Setup,
    clear_health,
    note_trouble,
    read_health,
)
from trunkline.errors import NotFound, Problem
from trunkline.identity import audit, chat_links
from trunkline.identity.chat_links import Link
from trunkline.store import Tx


class Status(NamedTuple):
    setup: Any  # None until the channel is set up
    linked_people: int
    health: Health


class LinkStatus(NamedTuple):
    """One person's link to a channel, and how many messages are held for them."""

    handle: str | None  # None until the channel is set up
    link: Link | None
    held: int


class Invitation(NamedTuple):
    code: str
    handle: str
    url: str


def named(channels: Mapping[str, Channel[Any]], name: str) -> Channel[Any]:
    if name not in channels:
        raise NotFound(f"There is no such chat app. They are: {', '.join(channels)}.")
    return channels[name]


def status(tx: Tx, channel: Channel[Any]) -> Status:
    surface = channel.surface
    return Status(channel.section.read(tx), chat_links.count(tx, surface), read_health(tx, surface))


def link_status(tx: Tx, channel: Channel[Any], person_id: str) -> LinkStatus:
    setup, link = channel.section.read(tx), chat_links.of_person(tx, person_id).get(channel.surface)
    return LinkStatus(setup and setup.handle, link, outbox.count_held(tx, link) if link else 0)


async def set_up(channel: Channel[Any], entered: Mapping[str, str]) -> Setup:
    """Verify what an admin entered, and save it only if the channel's API accepts it."""
    setup: Setup = await channel.prepare(entered, await channel.saved())
    await _replace(channel, setup)
    return setup


async def remove(channel: Channel[Any]) -> None:
    await _replace(channel, None)


async def test(channel: Channel[Any], person_id: str | None = None) -> str:
    """Check the saved setup and, if this person has a linked chat, write to it."""
    db, setup = channel.core.db, await channel.required()
    verdict = await channel.check(setup)
    link = (await db.read(link_status, channel, person_id)).link if person_id else None
    if link and channel.is_open(link.wrote_at, channel.core.clock.now()):
        await channel.send(setup, link.account, "This is a test from Trunkline.")
        verdict += " A test message is on its way to your chat."
    await db.write(note_trouble, channel.surface, None)
    return verdict


async def invite(channel: Channel[Any], person_id: str) -> Invitation:
    setup = await channel.required()
    code = await channel.core.db.write(chat_links.create_code, channel.surface, person_id)
    return Invitation(code, setup.handle, channel.deep_link(setup, code))


async def _replace(channel: Channel[Any], setup: Setup | None) -> None:
    if former := await channel.core.db.write(_store, channel, setup):
        with contextlib.suppress(Problem):  # the old bot's token may have been revoked
            await channel.retire(former)


def _store(tx: Tx, channel: Channel[Any], setup: Setup | None) -> Setup | None:
    """Save or clear the setup. If the old bot is gone, unlink everyone and return its setup."""
    links.lock(tx, channel.surface)
    before: Setup | None = channel.section.read(tx)
    channel.sync_jobs(tx, setup)
    note_trouble(tx, channel.surface, None)
    if setup:
        channel.section.write(tx, setup)
        audit.record(tx, "set up the channel", channel.name, setup.handle)
    elif before:
        channel.section.clear(tx)
        audit.record(tx, "removed the channel", channel.name, before.handle)
    if before is None or (setup and setup.bot_id == before.bot_id):
        return None
    links.unlink_everyone(tx, channel.surface)
    clear_health(tx, channel.surface)
    return before
