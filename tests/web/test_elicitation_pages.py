import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.desk import READS, Desk, tool
from tests.support.mcp_servers import serve_http
from trunkline.web.pages.approvals import elicitation_form

SIZES = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
FIELDS = {
    "name": {"type": "string", "title": "Name", "minLength": 2, "description": "<b>As</b> printed"},
    "note": {"type": "string", "title": "Note", "default": "None"},
    "mail": {"type": "string", "title": "Email", "format": "email"},
    "day": {"type": "string", "title": "Day", "format": "date", "default": "2027-03-01"},
    "at": {"type": "string", "format": "date-time", "default": "2027-03-01T09:30:00Z"},
    "seats": {"type": "integer", "title": "Seats", "minimum": 1, "default": 2},
    "budget": {"type": "number", "title": "Budget"},
    "quiet": {"type": "boolean", "title": "Quiet room", "default": True},
    "floor": {"type": "string", "enum": ["g", "t"], "enumNames": ["Ground", "Top"], "default": "g"},
    "size": {"type": "string", "title": "Size", "oneOf": SIZES},
    "food": {"type": "array", "items": {"enum": ["Tea", "Cake"]}, "default": ["Tea"]},
    "desks": {"type": "array", "title": "Desks", "items": {"anyOf": SIZES}},
}
FORM = {
    "message": "A few details, to book the room.",
    "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["name", "size"]},
}


class AskingDesk(Desk):
    """Puts `question` before it answers, and keeps what it was told."""

    question = response = None

    async def _call(self, context, params):
        from mcp import types

        if not params.input_responses:
            request = {"method": "elicitation/create", "params": self.question}
            return types.InputRequiredResult.model_validate({"inputRequests": {"q": request}})
        self.response = params.input_responses["q"].model_dump(exclude_none=True)
        return await super()._call(context, params)


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def ask(world, start_peer, ben):
    """`await ask(question)` gives its page, and `await ask.response()` what the server gets."""
    desk = AskingDesk()
    desk.tools = [tool("book_room", READS)]
    await start_peer(desk.serving())
    await world.connector("rooms", desk.url, name="Rooms")

    async def ask(question):
        desk.question = question
        return "/approvals/" + (await world.call(ben, "rooms__book_room")).id

    async def response():
        await world.call(ben, "rooms__book_room")
        return desk.response

    ask.response = response
    return ask


async def test_a_form_of_every_kind_of_field_is_answered(ask, ben, open_page):
    page = await open_page(ben, await ask(FORM), timezone_id="Asia/Tokyo")
    await expect(page.get_by_text("<b>As</b> printed")).to_be_visible()
    await expect(page.locator("[type=datetime-local]")).to_have_value("2027-03-01T18:30")
    await assert_accessible(page)
    await screenshot(page, "question-form", all_looks=True)
    await page.get_by_label("Name").fill("B")
    await page.get_by_label("Note").clear()
    await page.get_by_label("Budget").fill("12.5")
    await page.get_by_label("Quiet room").uncheck()
    await page.get_by_label("floor").select_option(label="Top")
    await page.get_by_label("Size").select_option(label="Large")
    await page.get_by_label("Cake").check()
    await page.get_by_role("checkbox", name="Small").check()
    await page.get_by_role("button", name="Send answer").click()
    await expect(page.get_by_role("alert")).to_contain_text("Name")
    await page.get_by_label("Name").fill("Ben")
    await page.get_by_role("button", name="Send answer").click()
    await expect(page.get_by_text("Answered")).to_be_visible()
    assert (await ask.response())["content"] == {
        "name": "Ben",
        "note": "",
        "day": "2027-03-01",
        "at": "2027-03-01T09:30:00+00:00",
        "seats": 2,
        "budget": 12.5,
        "quiet": False,
        "floor": "t",
        "size": "l",
        "food": ["Tea", "Cake"],
        "desks": ["s"],
    }


async def test_a_bad_answer_names_its_field_and_decline_needs_none(ask, ben, http_as):
    path, client = await ask(FORM), await http_as(ben)
    good = {"answer-0-0": "Ben", "answer-0-9": "0"}
    for wrong, message in [
        ({"answer-0-0": " "}, "Name: this needs an answer"),
        ({"answer-0-5": "1.5"}, "Seats: enter a whole number"),
        ({"answer-0-5": "0"}, "Seats: the value is less than"),
        ({"answer-0-6": "nan"}, "Budget: enter a number"),
        ({"answer-0-9": "7"}, "Size: this needs an answer"),
    ]:
        assert message in text_of(await client.post(path + "/answer", data=good | wrong))
    await client.post(path + "/deny")
    assert await ask.response() == {"action": "decline"}


async def test_an_address_is_shown_whole_and_visited_only_when_asked(
    ask, ben, open_page, start_peer
):
    visits = []

    async def site(request):
        visits.append((request.path_qs, request.headers.get("referer")))
        return web.Response(text="Done")

    origin = await start_peer(serve_http(site))
    question = {"mode": "url", "message": "Confirm your plan.", "url": origin + "/plan?a=1&b=2"}
    page = await open_page(ben, await ask(question))
    await expect(page.locator(".address")).to_have_text(question["url"])
    await expect(page.locator(".address strong")).to_have_text(origin.removeprefix("http://"))
    await assert_accessible(page)
    await screenshot(page, "question-address", all_looks=True)
    await page.get_by_role("button", name="Open this address").hover()
    assert visits == []
    async with page.context.expect_page() as opened:
        await page.get_by_role("button", name="Open this address").click()
    await expect((await opened.value).get_by_text("Done")).to_be_visible()
    assert visits[0] == ("/plan?a=1&b=2", None)
    await page.bring_to_front()
    await page.get_by_role("button", name="Continue").click()
    await expect(page.get_by_text("Answered")).to_be_visible()
    assert await ask.response() == {"action": "accept"}


@pytest.mark.parametrize(
    ("url", "host", "warned"),
    [
        ("https://site.example/a@b?c=@d", "site.example", False),
        ("https:///site.example#@good.example", "site.example", False),
        ("https://good.example@x@site.example/", "site.example", True),
        ("https://xn--pple-43d.example/", "xn--pple-43d.example", True),
        ("https://\u0430pple.example/", "\u0430pple.example", True),
    ],
)
def test_the_marked_host_is_the_one_that_a_browser_goes_to(url, host, warned):
    [question] = elicitation_form.shown({"q": {"message": "", "url": url}})
    assert (question.address.host, question.address.may_mislead) == (host, warned)
