"""Telegram and WhatsApp: the door that they deliver to, and the jobs that answer."""

from functools import partial
from typing import Any

from trunkline.app.node import Node
from trunkline.automations.tasks import reports
from trunkline.channels import chores, intake, links
from trunkline.channels.attending import Attendant
from trunkline.channels.channel import DOOR, Channel
from trunkline.channels.door import ChannelDoor
from trunkline.channels.telegram import Telegram, bot, polling
from trunkline.channels.whatsapp import WhatsApp

FOR_EVER = 2**31 - 1


def wire(node: Node) -> None:
    core, worker = node.core, node.core.worker
    telegram = Telegram(core)
    channels: dict[str, Channel[Any]] = {
        channel.surface.value: channel for channel in (telegram, WhatsApp(core))
    }
    node.parts["channels"] = channels
    node.parts["linked_chats"].of_person = links.names_of_person
    node.doors[DOOR] = ChannelDoor(channels)

    attendant = Attendant(core, node.parts["assistant"], channels)
    worker.handle(links.ATTEND, attendant, attempts=FOR_EVER, concurrency=32)
    worker.handle(bot.POLL, partial(polling.poll, telegram, node.stopping), attempts=FOR_EVER)
    worker.handle(reports.MESSAGE, lambda job: core.db.write(chores.message_person, job))
    tell_stranger = partial(chores.tell_stranger, channels)
    worker.handle(intake.TELL_STRANGER, tell_stranger, attempts=3, concurrency=2)
    worker.every(3600, "channels.retention", partial(core.db.write, chores.forget_the_old))
