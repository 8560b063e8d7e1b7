"""The scenes of mail and notices."""

from tests.support.slack import FakeSlack
from tests.support.smtp import MailServer
from trunkline import mail, notices
from trunkline.channels import managing
from trunkline.identity import chat_links
from trunkline.notices import waiting
from trunkline.provisioning import mail_server
from trunkline.store import jobs


async def waiting_mail(stage):
    """Run it last: the mail stays queued, because its server is not an internal host."""
    smtp = await stage.start(MailServer("none").serving())
    await stage.db.write(mail_server.apply, smtp.entered)
    await stage.db.write(mail.queue, stage.ben.email, "Hello", "A mail that waits.")
    await stage.db.write(mail.note_trouble, "The mail server was away.")


async def slack(stage):
    """Run it after the last drain, which the job that listens would never let end."""
    fake = await stage.start(FakeSlack(stage.core.clock, stage.url).serving())
    channel = stage.node.features.channels["slack"]
    channel.api = fake.url
    await stage.allow(fake.url)
    await managing.set_up(channel, fake.entered)


async def waiting_notices(stage):
    db, ben, channels = stage.db, stage.ben, stage.node.features.channels
    await db.write(notices.choose, channels, ben.id, {"browser": False})
    await db.write(waiting.mark_seen, ben.id, (await db.read(waiting.summary, ben.id)).waiting[:1])
    await db.write(waiting.schedule, channels, ben.id)
    link = (await db.read(chat_links.of_person, ben.id))["telegram"]
    notice = {"link_id": link.id, "text": "A call waits.", "expires_at": stage.core.clock.now()}
    await db.write(jobs.enqueue, waiting.TO_CHAT, notice)
