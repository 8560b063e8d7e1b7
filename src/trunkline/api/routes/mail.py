"""Routes with which an admin sets up and tests the SMTP server."""

from typing import Any

from msgspec import Struct

from trunkline import mail
from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routes.system import change_of, given_in
from trunkline.api.routing import Router
from trunkline.api.schemas import shown
from trunkline.provisioning import mail_server

route = Router("System", {"/admin/mail": Audience.ADMIN})
MailChange: Any = change_of("mail")


class MailServer(Struct):
    """`trouble` says why the last mail was not delivered."""

    host: str
    port: int
    encryption: mail.Encryption
    sender: str
    username: str
    trouble: str | None


@route("GET")
async def mail_settings(by: AsPerson) -> MailServer:
    """The SMTP server. Its password is never returned."""
    saved = await by.db.read(mail_server.required)
    return shown(MailServer, saved, trouble=await by.db.read(mail.trouble.read))


@route("PATCH")
async def change_mail(by: AsPerson, body: MailChange) -> MailServer:
    """Set what is given. A saved password is never sent to a different server."""
    await by.db.write(mail_server.apply, given_in(body))
    return await mail_settings(by)


@route("POST", "/test")
async def test_mail(by: AsPerson) -> None:
    """Send yourself a mail."""
    await mail_server.test(by.core, by.person)


@route("DELETE")
async def remove_mail(by: AsPerson) -> None:
    """Remove the SMTP server and its password."""
    await by.db.write(mail_server.remove)
