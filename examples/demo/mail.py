"""A sample mail service, with a mailbox for each person. No mail leaves the process."""

import tomllib
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Annotated, Literal

from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from examples.demo.accounts import PEOPLE
from examples.demo.service import CHANGES, DESTROYS, HERE, READS, SENDS, Service, caller, matches

Folder = Literal["inbox", "drafts", "sent"]
MailId = Annotated[str, Field(description="The id that search_mail returned, such as m1")]
Recipient = Annotated[str, Field(description="The recipient's email address")]


class Mail(BaseModel):
    id: str
    folder: Folder
    date: datetime
    sender: str
    to: str
    subject: str
    body: str


class FoundMail(BaseModel):
    messages: list[Mail]


class MailService(Service):
    def __init__(self, origin: str, token_seconds: int = 300) -> None:
        super().__init__("mail", origin, token_seconds)
        self.offer(self.search_mail, "Search mail", READS)
        self.offer(self.read_mail, "Read a message", READS)
        self.offer(self.create_draft, "Create a draft", CHANGES)
        self.offer(self.send_mail, "Send a message", SENDS)
        self.offer(self.delete_mail, "Delete a message", DESTROYS)

        self.mailboxes: dict[str, dict[str, Mail]] = {person: {} for person in PEOPLE}
        self._numbers = count(1)
        for sample in tomllib.loads((HERE / "mail.toml").read_text("utf-8"))["mail"]:
            self._file(sample["to"], "inbox", **sample)

    async def search_mail(
        self,
        query: Annotated[str, Field(description="Words that must all appear; empty for all")] = "",
        limit: Annotated[int, Field(ge=1, le=50)] = 10,
    ) -> FoundMail:
        """Search your email by sender, recipient, subject and text. The newest comes first."""
        found = [
            mail
            for mail in reversed(self.mailboxes[caller()].values())
            if matches(query, mail.sender, mail.to, mail.subject, mail.body)
        ]
        return FoundMail(messages=found[:limit])

    async def read_mail(self, id: MailId) -> Mail:
        """Read one email message."""
        if mail := self.mailboxes[caller()].get(id):
            return mail
        raise ToolError(f"You have no message {id}. Find its id with search_mail.")

    async def create_draft(self, to: Recipient, subject: str, body: str) -> Mail:
        """Save an email as a draft, without sending it."""
        return self._file(caller(), "drafts", caller(), to, subject, body)

    async def send_mail(self, to: Recipient, subject: str, body: str) -> Mail:
        """Send an email. It cannot be recalled."""
        if (recipient := to.strip().lower()) in PEOPLE:
            self._file(recipient, "inbox", caller(), to, subject, body)
        return self._file(caller(), "sent", caller(), to, subject, body)

    async def delete_mail(self, id: MailId) -> Mail:
        """Delete an email message for good."""
        mail = await self.read_mail(id)
        return self.mailboxes[caller()].pop(mail.id)

    def _file(
        self,
        owner: str,
        folder: Folder,
        sender: str,
        to: str,
        subject: str,
        body: str,
        hours_ago: float = 0,
    ) -> Mail:
        id = f"m{next(self._numbers)}"
        date = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=hours_ago)
        mail = Mail(
            id=id, folder=folder, date=date, sender=sender, to=to, subject=subject, body=body
        )
        self.mailboxes[owner][id] = mail
        return mail
