"""The chat shows a script and its calls, pauses with it, and reports it when it is stopped."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.scripted_model import call
from trunkline.policy import Surface

pytestmark = pytest.mark.parametrize("database_kind", ["sqlite"])
CODE = """\
me = await call("desk__whoami")
await asyncio.gather(*[call("desk__write", {"text": "Note " + str(n)}) for n in range(3)])
await call("desk__wait")
"Three notes for " + me
"""


@pytest.fixture
async def page(world, desk, chat, model, open_page):
    await world.settings(scripts=True)
    model.will(call("run_script", code=CODE), lambda asked: asked.last_result)
    page = await open_page(chat.person, "/chat")
    await page.get_by_role("textbox").fill("Write three notes")
    await page.keyboard.press("Enter")
    await expect(page.locator(".script-calls")).to_contain_text("× 3")
    await page.get_by_text("The script", exact=True).click()
    await screenshot(page, "chat-script-waits")
    await page.get_by_role("button", name="Yes to all 3").click()
    await expect(page.locator(".script-calls li", has_text="Wait")).to_contain_text("Running")
    return page


async def test_a_script_goes_on_after_one_batch_of_cards(page, desk):
    await expect(page.locator(".script-calls li", has_text="× 3")).to_contain_text("Done")
    await assert_accessible(page)
    desk.release.set()
    await expect(page.locator(".is-answer")).to_contain_text("Three notes for anyone")
    await screenshot(page, "chat-script", all_looks=True)
    assert len(desk.calls) == 5


async def test_a_stopped_script_tells_the_model_what_it_changed(page, model):
    model.replies.clear()
    model.will(lambda asked: asked.texts("result")[-1])
    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_text("Stopped.", exact=True)).to_be_visible()
    await page.get_by_role("textbox").fill("What happened?")
    await page.keyboard.press("Enter")
    await expect(page.locator(".is-answer")).to_contain_text('{"text":"Note 2"}')


async def test_a_task_can_read_with_a_script(node, world, desk, chat, model):
    await world.settings(scripts=True)
    model.will(call("run_script", code='await call("desk__whoami")'), lambda a: a.last_result)
    reply = await node.features.assistant.ask(world.caller(chat.person, Surface.TASK), "Who am I?")
    assert "anyone" in reply.text
