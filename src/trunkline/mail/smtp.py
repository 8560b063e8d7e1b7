"""Deliver mail with aiosmtplib, on a socket that `egress` opens through the address guard."""

import asyncio
import ssl
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from typing import TYPE_CHECKING

import msgspec
from yarl import URL

from trunkline import mail
from trunkline.egress import Egress, Reach
from trunkline.egress.urls import is_ip_address
from trunkline.errors import Problem
from trunkline.mail import Mail, Server
from trunkline.settings import Latest
from trunkline.store import Database, jobs, new_id
from trunkline.store.jobs import Job, Retry

if TYPE_CHECKING:
    from aiosmtplib import SMTPException

LONGEST_SECONDS = 45
LONGEST_WAIT = 600


class Undeliverable(Problem):
    """The server refuses this mail or its recipient, and would do so again."""


async def run(db: Database, settings: Latest, egress: Egress, job: Job) -> None:
    """Handle a `SEND` job: try until the mail is accepted, refused for good or out of date."""
    server = await db.read(mail.server.read)
    if server is None or db.clock.now() >= job.payload["expires_at"]:
        return
    public_url = (await settings()).public_url
    try:
        await deliver(egress, server, msgspec.convert(job.secret, Mail), public_url, job.id)
    except Problem as problem:
        await db.write(mail.note_trouble, problem.message)
        if not isinstance(problem, Undeliverable):
            raise Retry(min(jobs.backoff(job.attempt), LONGEST_WAIT)) from None
    else:
        await db.write(mail.note_trouble, None)


async def deliver(
    egress: Egress, server: Server, outgoing: Mail, public_url: str, message_id: str = ""
) -> None:
    """Hand one mail to the server, or raise a `Problem` that says why it was not accepted."""
    import aiosmtplib

    url = URL.build(scheme="https", host=server.host, port=server.port)
    if server.encryption == "none" and not egress.is_internal(str(url)):
        raise Problem(
            f"Mail is sent unencrypted only to an internal host. Choose STARTTLS or TLS, or add "
            f"{url.host_subcomponent}:{server.port} to internal_hosts (Admin › System › Network).",
            field="encryption",
        )
    message = _message(server, outgoing, message_id or new_id())
    tls_context = await asyncio.to_thread(egress.network.tls_context)
    tls_context.set_alpn_protocols([])  # a mail server may refuse a client that offers HTTP
    sock = await egress.open_socket(str(url), Reach.LISTED)
    try:
        async with asyncio.timeout(LONGEST_SECONDS):
            await aiosmtplib.send(
                message,
                sender=server.sender,
                recipients=[outgoing.to],
                sock=sock,
                hostname=server.host,
                port=None,
                local_hostname=_greeting_name(public_url),
                use_tls=server.encryption == "tls",
                start_tls=server.encryption == "starttls",  # required, never opportunistic
                tls_context=tls_context,
                username=server.username or None,
                password=server.password or None,
                timeout=LONGEST_SECONDS / 3,
            )
    except (aiosmtplib.SMTPException, OSError) as error:
        raise _explain(error, server, outgoing) from None


def _message(server: Server, outgoing: Mail, message_id: str) -> EmailMessage:
    message = EmailMessage()
    message["From"] = _address(server.sender, "Trunkline")
    message["To"] = _address(outgoing.to)
    message["Subject"] = outgoing.subject
    message["Date"] = formatdate(usegmt=True)
    # The same on every attempt, so that a mailbox can drop a second copy.
    message["Message-ID"] = f"<{message_id}@{server.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"  # RFC 3834: no out-of-office replies
    message.set_content(outgoing.text, cte="quoted-printable")
    return message


def _address(email: str, name: str = "") -> Address:
    username, _, domain = email.rpartition("@")
    return Address(name, username, domain)


def _greeting_name(public_url: str) -> str:
    """Return our name for EHLO, where an IP address must be in brackets (RFC 5321, 4.1.3)."""
    host = URL(public_url).raw_host or "localhost"
    if not is_ip_address(host):
        return host
    return f"[IPv6:{host}]" if ":" in host else f"[{host}]"


def _explain(error: "SMTPException | OSError", server: Server, outgoing: Mail) -> Problem:
    import aiosmtplib

    cause = error if isinstance(error, ssl.SSLError) else error.__cause__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Problem(
            f"The certificate of {server.host} is not trusted: {cause.verify_message.rstrip('.')}. "
            "If a private CA signed it, add that CA under Admin › System › Network.",
            field="host",
        )
    if isinstance(error, aiosmtplib.SMTPAuthenticationError):
        return Problem(
            "The mail server does not accept the user name and password.", field="password"
        )
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        error = error.recipients[0]
    if isinstance(error, aiosmtplib.SMTPResponseException):
        about_this_mail = isinstance(
            error, aiosmtplib.SMTPRecipientRefused | aiosmtplib.SMTPDataError
        )
        kind = Undeliverable if about_this_mail and error.code >= 500 else Problem
        said = f"{error.code} {error.message[:300]}"
        return kind(f"The mail server did not take a mail to {outgoing.to}. It said: {said}")
    if isinstance(error, aiosmtplib.SMTPNotSupported) and not outgoing.to.isascii():
        return Undeliverable(f"The mail server cannot deliver to {outgoing.to}: it lacks SMTPUTF8.")
    if isinstance(error, OSError):
        return Problem(
            f"{server.host}:{server.port} did not answer as a mail server. Check the port and the "
            "encryption: usually STARTTLS on 587, or TLS on 465.",
            field="encryption",
        )
    return Problem(f"The mail server cannot be used with these settings. {error.message[:300]}")
