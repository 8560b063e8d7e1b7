"""The person behind a client, who opens its links in Chromium."""

import re

from playwright.async_api import expect


class Person:
    def __init__(self, page):
        self.page = page

    async def press(self, name):
        await self.page.get_by_role("button", name=name, exact=True).click()

    async def follow(self, shown, path):
        """Opens the link to this path that a client has shown, and returns what follows it."""
        link = re.search(rf"http://127\.0\.0\.1:\d+/{path}/(\w+)(\?[\w=&%-]+)?", shown)
        assert link, shown
        await self.page.goto(link[0])
        return link[1]

    async def connect(self, shown, token):
        await self.follow(shown, "connect")
        await self.page.locator("[name=token]").fill(token)
        await self.press("Connect")
        await expect(self.page.get_by_role("heading", name="is connected")).to_be_visible()

    async def approve(self, shown):
        """Returns the approval's id."""
        approval_id = await self.follow(shown, "approvals")
        await self.press("Approve")
        await expect(self.page.locator(".approval")).not_to_have_attribute("data-state", "pending")
        return approval_id
