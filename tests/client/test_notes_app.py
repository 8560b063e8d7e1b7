import asyncio
import os
import sys
from subprocess import PIPE

import pytest

from tests.client.pages import ROOT
from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.ports import free_port
from tests.support.scripted_model import KEY, Refusal, call

NOTE = {
    "title": "Checkout outage",
    "text": "Release 4.18 cut the pool. <b>1,900</b> orders failed.",
}


@pytest.fixture
async def notes_url(base_url, app_key, mail, model):
    """The app as its README starts it."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = os.environ | {
        "TRUNKLINE_URL": base_url,
        "TRUNKLINE_APP_KEY": await app_key("Notes", "mail", return_url=f"{url}/connected"),
        "OPENAI_BASE_URL": f"{model.url}/compatible",
        "OPENAI_API_KEY": KEY,
        "NOTES_MODEL": "scripted",
    }
    command = (sys.executable, "-m", "examples.notes", "--port", str(port))
    app = await asyncio.create_subprocess_exec(*command, env=env, cwd=ROOT, stderr=PIPE)
    try:
        log = b""
        while b"Uvicorn running" not in log:
            assert not app.stderr.at_eof(), log.decode()
            log += await app.stderr.readline()
        yield url
    finally:
        if app.returncode is None:
            app.terminate()
        print((await app.communicate())[1].decode())


@pytest.fixture
async def page(notes_url, open_page):
    return await open_page(path=notes_url)


@pytest.fixture
def press(page):
    return lambda name: page.get_by_role("button", name=name).click()


@pytest.fixture
def say(page, press, model):
    async def send(text, *replies):
        model.will(*replies)
        await page.get_by_label("Message").fill(text)
        await press("Send")

    return send


async def test_auto_mode_still_asks_once_mail_has_been_read(page, press, say, model, mail):
    from playwright.async_api import expect

    notes = page.get_by_role("article")
    await press("Continue as Ana")
    await expect(page.get_by_role("switch")).to_be_checked()
    await say("Note: buy milk", call("save_note", title="Shopping", text="Milk"), "Saved.")
    await expect(notes.first).to_contain_text("Shopping")

    request = "Find the mail about the outage, and save a note on it."
    await say(request, call("connect_service", connector="mail"), "I need your mail for that.")
    await expect(page.get_by_text("Let the assistant use Mail")).to_be_visible()
    await screenshot(page, "notes-connect")
    model.will(call("mail__search_mail", query="outage"), call("save_note", **NOTE))
    await press("Connect Mail")
    await expect(page.get_by_text("This link is for Ana")).to_be_visible()
    await press("Connect")
    await press("Ana")

    await expect(page.get_by_text("read private content from Mail")).to_be_visible()
    await expect(page.get_by_text(NOTE["text"])).to_be_visible()
    await expect(page.get_by_role("switch")).to_be_checked()
    await expect(notes).to_have_count(3)
    assert "Release 4.18" in model.requests[-1].last_result
    await screenshot(page, "notes-private-content", all_looks=True)
    await assert_accessible(page)

    model.will("Saved.", call("mail__create_draft", to="ben", subject="Outage", body="Fixed."))
    await press("Approve")
    await expect(notes.first).to_contain_text(NOTE["text"])
    await say("Draft a mail to Ben")
    await expect(page.get_by_role("heading", name="Create a draft")).to_be_visible()
    model.will(Refusal(400))
    await press("Approve")
    await expect(page.get_by_text("The assistant stopped")).to_be_visible()
    await say("Did it work?", "Yes, the draft is there.")
    await expect(page.get_by_text("Yes, the draft is there.")).to_be_visible()

    await say("Draft another", call("mail__create_draft", to="ben", subject="More", body="No."))
    await expect(page.get_by_role("heading", name="Create a draft")).to_be_visible()
    model.will("I left it.")
    await press("Deny")
    await expect(page.get_by_text("I left it.")).to_be_visible()
    assert [m.folder for m in mail.mailboxes["ana@example.com"].values()].count("drafts") == 1


async def test_with_auto_mode_off_a_note_is_saved_only_if_approved(page, press, say, model):
    from playwright.async_api import expect

    await press("Continue as Ana")
    await page.get_by_role("switch").click()
    await expect(page.get_by_role("switch")).not_to_be_checked()
    for choice, saved in (("Deny", 0), ("Approve", 1)):
        await say("Note: buy milk", call("save_note", title="Shopping", text="Milk"))
        await expect(page.get_by_text("Auto mode is off.")).to_be_visible()
        model.will(f"You chose {choice}.")
        await press(choice)
        await expect(page.get_by_text(f"You chose {choice}.")).to_be_visible()
        await expect(page.get_by_role("article").filter(has_text="Shopping")).to_have_count(saved)


def test_its_trunkline_code_is_one_short_file():
    sources = {path.name: path.read_text() for path in (ROOT / "examples/notes").glob("*.py")}
    assert [name for name, code in sources.items() if "from trunkline" in code] == ["connectors.py"]
    assert len(sources["connectors.py"].splitlines()) < 60
