"""The scenes of mail and notices."""

from tests.support.smtp import MailServer
from trunkline import mail
from trunkline.provisioning import mail_server


async def waiting_mail(stage):
    """Run it last: the mail stays queued, because its server is not an internal host."""
    smtp = await stage.start(MailServer("none").serving())
    await stage.db.write(mail_server.apply, smtp.entered)
    await stage.db.write(mail.queue, stage.ben.email, "Hello", "A mail that waits.")
    await stage.db.write(mail.note_trouble, "The mail server was away.")
