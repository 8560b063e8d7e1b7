"""Send email through the company's SMTP server.

To mail a person, call `queue` in the transaction that makes the change being reported. A job then
delivers the mail, so it is sent only if that transaction commits, and a slow server holds nobody
up.
"""

from typing import Literal

from msgspec import Struct

from trunkline.clock import DAY
from trunkline.settings import Section
from trunkline.store import Tx, jobs

SEND = "mail.send"  # a job kind

Encryption = Literal["starttls", "tls", "none"]


class Server(Struct, frozen=True, kw_only=True):
    """The SMTP server that an admin has set up."""

    host: str
    port: int
    encryption: Encryption
    sender: str
    username: str = ""
    password: str = ""

    def __repr__(self) -> str:
        return f"Server({self.host}:{self.port})"  # without the password


class Mail(Struct, frozen=True):
    to: str
    subject: str
    text: str


server = Section("mail", Server)
trouble = Section("mail_trouble", str)  # why the last delivery failed, for admins


def is_set_up(tx: Tx) -> bool:
    return server.read(tx) is not None


def queue(tx: Tx, to: str | None, subject: str, text: str, *, lifetime: float = DAY) -> bool:
    """Queue a plain-text mail. Return False if there is no address, or no server is set up.

    Delivery is retried for `lifetime` seconds. The mail is stored encrypted until then.
    """
    if not (to and is_set_up(tx)):
        return False
    mail = Mail(to, " ".join(subject.split()), text)
    return jobs.enqueue(tx, SEND, {"expires_at": tx.now + lifetime}, secret=mail)


def note_trouble(tx: Tx, message: str | None) -> None:
    if message == trouble.read(tx):
        return
    if message:
        trouble.write(tx, message)
    else:
        trouble.clear(tx)
