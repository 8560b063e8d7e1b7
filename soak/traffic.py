"""What people and their impatient assistants do, all of it through nginx."""

import asyncio
import random
import re
import time
from contextlib import suppress

import aiohttp

from soak.client import Reply, call_tool
from soak.company import CONNECTOR, Company, Member
from soak.records import Call, Records
from trunkline.web.browser import SESSION

SERVED_SECONDS = 120  # a killed node's lease on a refresh has to run out first
DECISIONS = ("approve", "deny", "approve", "ignore", "approve", "approve")
CSRF = re.compile(r'name="_csrf" value="(\w+)"')


class Traffic:
    def __init__(self, company: Company, url: str, records: Records, dice: random.Random) -> None:
        self.company, self.url, self.records, self.dice = company, url, records, dice
        self.changes = 0

    async def work(self, member: Member, stop: asyncio.Event) -> None:
        while not stop.is_set():
            if self.dice.random() < 0.25:
                await self.change(member)
            else:
                await self.read(member, at_once=2)  # so that two nodes want the same refresh
            await asyncio.sleep(self.dice.uniform(0.2, 3))

    async def is_served(self, member: Member) -> bool:
        deadline = time.monotonic() + SERVED_SECONDS
        while time.monotonic() < deadline:
            if await self.read(member):
                return True
            await asyncio.sleep(0.5)
        return False

    async def read(self, member: Member, at_once: int = 1) -> bool:
        calls = [self._begin(member, changes=False) for _ in range(at_once)]
        replies = await asyncio.gather(*(self._send(member, call) for call in calls))
        if any(r.reason == "needs_reconnecting" for r in replies) and not member.managed.locked():
            async with member.managed:
                if loss := await self.company.mend(member):
                    self.records.losses.append(loss)
        return any(call.answers for call in calls)

    async def change(self, member: Member) -> None:
        """Whatever the person decides, the assistant repeats the call, in both ways at once."""
        call = self._begin(member, changes=True)
        if not (approval := (await self._send(member, call)).approval):
            return
        decision = DECISIONS[self.changes % len(DECISIONS)]
        self.changes += 1
        decided = decision != "ignore" and await self._decide(member, call, approval, decision)
        call.started = time.time()
        ways = (None, approval) if decided else (None, None)  # resume_call would wait
        await asyncio.gather(*(self._send(member, call, resumes) for resumes in ways))
        if not call.answers:
            await self._send(member, call)

    def _begin(self, member: Member, *, changes: bool) -> Call:
        # Its id is sent as an argument's name, and the activity log keeps no name full of digits.
        number = str(len(self.records.calls)).translate(str.maketrans("0123456789", "abcdefghij"))
        call = Call(f"call_{number}", member.email, changes, time.time())
        self.records.calls.append(call)
        return call

    async def _send(self, member: Member, call: Call, resumes: str | None = None) -> Reply:
        name = f"{CONNECTOR}__{'change' if call.changes else 'read'}"
        request = ("resume_call", {"id": resumes}) if resumes else (name, arguments_of(call))
        reply = await call_tool(self.company.http, self.url, member.token, *request)
        if reply.reason:
            call.reasons.append(reply.reason)
        else:
            call.answers.append(reply.text)
        return reply

    async def _decide(self, member: Member, call: Call, approval: str, decision: str) -> bool:
        """On the approval page, whose two requests reach different nodes."""
        page, http = f"{self.url}/approvals/{approval}", self.company.http
        headers = {"cookie": f"{SESSION}={member.session}"}
        with suppress(aiohttp.ClientError, TimeoutError):
            async with http.get(page, headers=headers, allow_redirects=False) as shown:
                if shown.status != 200 or not (csrf := CSRF.search(await shown.text())):
                    call.reasons.append(f"HTTP {shown.status}")
                    return False
            if decision == "approve":
                call.approved = time.time()
            headers["accept"], form = "application/json", {"_csrf": csrf[1]}
            async with http.post(
                f"{page}/{decision}", data=form, headers=headers, allow_redirects=False
            ) as done:
                if done.status == 204:
                    return True
                call.reasons.append(f"HTTP {done.status}")
        return False


def arguments_of(call: Call) -> dict[str, object]:
    return {"call": call.id, call.id: True}
