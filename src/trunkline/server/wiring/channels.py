"""Telegram and WhatsApp: the door that they deliver to, and the jobs that answer."""

from functools import partial

from trunkline.automations.tasks import reports
from trunkline.channels import chores, intake, links
from trunkline.channels.attending import Attendant
from trunkline.channels.channel import DOOR
from trunkline.channels.door import ChannelDoor
from trunkline.channels.telegram import bot, polling
from trunkline.clock import HOUR
from trunkline.server.node import Node


def wire(node: Node) -> None:
    core, worker = node.core, node.core.worker
    features, channels = node.features, node.features.channels
    node.doors[DOOR] = ChannelDoor(channels)

    attendant = Attendant(core, features.assistant, channels)
    worker.handle(links.ATTEND, attendant, attempts=None, concurrency=32)
    poll = partial(polling.poll, features.telegram, core.stopping)
    worker.handle(bot.POLL, poll, attempts=None)
    worker.handle(reports.MESSAGE, lambda job: core.db.write(chores.message_person, job))
    tell_stranger = partial(chores.tell_stranger, channels)
    worker.handle(intake.TELL_STRANGER, tell_stranger, attempts=3, concurrency=2)
    worker.every(HOUR, "channels.retention", partial(core.db.write, chores.forget_the_old))
