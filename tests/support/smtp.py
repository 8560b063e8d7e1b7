"""A real SMTP server on loopback, from aiosmtpd, that keeps what it is given."""

import asyncio
import contextlib
import email
import email.policy
import ssl

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from trunkline.provisioning import mail_server


class MailServer:
    """`refusals` answer the next recipients in turn."""

    username, password = "trunkline", "a sample smtp password"

    def __init__(self, encryption="starttls"):
        self.encryption, self.ca = encryption, trustme.CA()
        self.received, self.refusals, self.logins, self.connections = [], [], [], 0

    @contextlib.asynccontextmanager
    async def serving(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.ca.issue_cert("127.0.0.1").configure_cert(tls)

        def session():
            self.connections += 1
            return SMTP(
                self,
                hostname="mail.test",
                tls_context=tls if self.encryption == "starttls" else None,
                authenticator=self._authenticate,
                auth_require_tls=self.encryption == "starttls",
            )

        server = await asyncio.get_running_loop().create_server(
            session, "127.0.0.1", 0, ssl=tls if self.encryption == "tls" else None
        )
        self.port = server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        with contextlib.closing(server):
            yield self

    @property
    def entered(self):
        place = {"host": "127.0.0.1", "port": self.port, "encryption": self.encryption}
        login = {"username": self.username, "password": self.password}
        return place | login | {"sender": "trunkline@example.com"}

    async def trust(self, world):
        await world.allow(self.url)
        await world.settings(ca_certificates=self.ca.cert_pem.bytes().decode())

    async def set_up(self, world):
        await self.trust(world)
        await world.db.write(mail_server.apply, self.entered)
        return self

    def take(self):
        """The mails received since the last look."""
        taken, self.received = self.received, []
        return taken

    def _authenticate(self, _server, _session, _envelope, _mechanism, login):
        self.logins.append(login.password.decode())
        right = (login.login.decode(), login.password.decode()) == (self.username, self.password)
        return AuthResult(success=right, handled=False)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if self.refusals:
            return self.refusals.pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        assert envelope.rcpt_tos == [message["To"]]
        self.received.append(message)
        return "250 OK"
