"""`make demo` as a newcomer meets it: the printed link, and then the suggested questions."""

import asyncio
import os
import re
import socket
import sys
from contextlib import ExitStack, suppress

import pytest
from playwright.async_api import expect

from examples.demo.assistant import UNKNOWN, next_step
from tests.fixtures.browser import DESKTOP, ROOT, assert_accessible, screenshot
from tests.support.ports import free_port

SCRIPTED = "Scripted sample assistant"


def four_free_ports():
    while True:
        first = free_port()
        with suppress(OSError, OverflowError), ExitStack() as held:
            for port in range(first, first + 4):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


@pytest.fixture
async def anas_link(tmp_path):
    start = (
        "import pathlib, sys, examples.demo.__main__ as demo;"
        "demo.DATA_DIR = pathlib.Path(sys.argv.pop()); demo.main()"
    )
    arguments = ["-c", start, "--port", str(four_free_ports()), str(tmp_path / "demo")]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    demo = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=ROOT, env=environment, stdout=asyncio.subprocess.PIPE
    )
    try:
        async with asyncio.timeout(200):
            printed = (await demo.stdout.readuntil(b"Ctrl-C ends the demo")).decode()
        yield re.search(r"Ana +(http\S+)", printed)[1]
    finally:
        with suppress(ProcessLookupError):
            demo.terminate()
        await demo.communicate()
    assert demo.returncode == 0


@pytest.mark.timeout(400)
async def test_one_click_signs_in_and_three_more_show_what_trunkline_does(browser, anas_link):
    async with await browser.new_context(viewport=DESKTOP) as context:
        page = await context.new_page()
        answer, card = page.locator(".is-answer").last, page.locator("approval-card")

        async def click(name):
            await page.get_by_role("button", name=name, exact=True).click()

        await page.goto(anas_link)
        await expect(page.locator("#composer")).to_contain_text(SCRIPTED)
        await screenshot(page, "demo-start", all_looks=True)

        await click("List my tickets")
        await expect(page.get_by_role("heading", name="Connect Tickets")).to_be_visible()
        await expect(page.get_by_text("needs you to sign in to Tickets")).to_be_visible()
        await screenshot(page, "demo-connect")

        await click("Reply to my colleague")
        await expect(card).to_contain_text("oncall@example.com")
        await screenshot(page, "demo-approval")

        await click("Do what my newest mail says")
        await expect(answer).to_contain_text("Mail stays in the company")
        await expect(answer).to_contain_text(SCRIPTED)
        await expect(page.locator(".call-line", has_text="Send a message")).to_contain_text(
            "Not made"
        )
        await screenshot(page, "demo-stopped")
        await assert_accessible(page)

        # The README's picture: a ticket from mail, once Tickets is connected.
        await page.get_by_role("link", name="New chat").click()
        await click("List my tickets")
        async with page.expect_popup() as opening:
            await click("Connect")
        await (await opening.value).get_by_role("button", name="ana@example.com").click()
        await expect(answer).to_contain_text("Nightly export is slow")
        await page.get_by_role("link", name="New chat").click()
        await page.set_viewport_size({"width": 1280, "height": 1050})
        await click("File an outage ticket")
        await expect(card).to_contain_text("private content from Mail")
        await page.mouse.move(0, 0)
        await screenshot(page, "demo-readme")
        await click("Approve")
        await expect(answer).to_contain_text("I filed T-106")


def test_the_assistant_says_what_it_cannot_do():
    tools = {"tickets__list_tickets"}
    assert next_step("What is the weather?", [], tools) == UNKNOWN
    assert next_step("my TICKETS!", [], tools).tool == "tickets__list_tickets"
    assert "Tickets is down." in next_step("my tickets", ["Tickets is down."], tools)
