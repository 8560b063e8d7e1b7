"""What the chat page says while the server is away or the model is busy."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.assistant.test_chat_page import answered, button, say
from tests.fixtures.browser import screenshot
from tests.support.scripted_model import call
from trunkline.assistant import model_choice
from trunkline.errors import Problem


@pytest.fixture
def database_kind():
    return "sqlite"


async def test_a_silent_model_an_early_message_and_an_outage_are_each_told(open_page, world, model):
    page, gate = await open_page(await world.person()), asyncio.Event()
    await page.clock.install()
    await page.goto("/chat")
    notes = page.locator("[data-note]:visible")
    model.will(["So far", gate, ", so good."])
    await say(page, "Hello")
    await expect(page.locator("#draft")).to_have_text("So far")
    await expect(notes).to_have_count(0)
    await page.clock.fast_forward(21_000)
    await expect(notes).to_have_attribute("data-note", "silent")
    await say(page, "And then?")
    await expect(page.locator("[data-note=busy]")).to_be_visible()
    await screenshot(page, "chat-silent")

    await page.route("**/events?*", lambda route: route.abort())
    await page.clock.fast_forward(41_000)
    await expect(page.locator("[data-note=offline]")).to_be_visible()
    await screenshot(page, "chat-offline")
    gate.set()
    await page.unroute("**/events?*")
    await answered(page, "so good.")
    await expect(notes).to_have_count(0)
    await expect(page.get_by_role("textbox", name="Message")).to_have_value("And then?")


async def test_approving_while_offline_is_explained_until_the_server_is_back(
    open_page, world, model, desk
):
    page = await open_page(await world.person(), "/chat")
    model.will(call("desk__write", text="note"))
    await say(page, "Write a note")
    await expect(button(page, "Approve")).to_be_visible()
    await page.context.set_offline(True)
    await button(page, "Approve").click()
    warning = page.locator("[data-refusal]")
    await expect(warning).to_contain_text("Trunkline cannot be reached")
    await screenshot(page, "chat-approve-offline")
    await page.context.set_offline(False)
    await expect(warning).to_be_hidden()
    await button(page, "Approve").click()
    await answered(page, "Done.")
    assert len(desk.called("write")) == 1


def test_a_models_address_without_a_scheme_is_told_that_http_works_too():
    with pytest.raises(Problem, match="https:// or http://"):
        model_choice.checked("compatible", "llama", "localhost:11434")
