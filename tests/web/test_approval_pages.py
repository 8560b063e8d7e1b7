import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.world import World
from trunkline.calls import Answer, NeedsApproval, Unknown, inbox, taint
from trunkline.core import open_core
from trunkline.web.pages.approvals import argument_rendering

NOTE = {"text": "hello"}
MESSAGE = {
    "text": "Hi Cleo,\n\nThe invoice is attached. <b>Pay</b> by Friday.\u202e\n\nBen",
    "to": ["cleo@example.com", "accounts@exam\u200bple.com"],
    "options": {"urgent": True, "copies": 2, "re\u2060ply": {"to": "", "path": "a" * 300}},
}
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def asked(world, desk, ben):
    return await world.call(ben, "desk__write", NOTE)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\u200bb", "a[U+200B]b"),
        ("\u202eevil\u202c", "[U+202E]evil[U+202C]"),
        ("a\U000e0041\U000e0042", "a[U+E0041 U+E0042]"),
        ("a\ufe01\u3164\u00a0\x1b\x7fb", "a[U+FE01 U+3164 U+00A0 U+001B U+007F]b"),
        ("a\tb\r\nc", "a[tab]b[return new line]c"),
        (" a b ", "[space]a b[space]"),
        ("  ", "[space space]"),
        ("Zoë 東京 שלום 🙂", "Zoë 東京 שלום 🙂"),
        ("<i>é&", "&lt;i&gt;é&amp;"),
    ],
)
def test_characters_that_cannot_be_seen_are_labelled(text, shown):
    marked = str(argument_rendering.line(text))
    assert marked.replace("<mark>", "[").replace("</mark>", "]") == shown


def test_deep_and_wide_values_are_shown_whole_and_stay_near_their_own_size():
    deep = "end\u200b"
    for _ in range(120):
        deep = {"k": deep}
    assert "end<mark" in argument_rendering.value(deep)
    wide = argument_rendering.value([list(range(n, n + 100)) for n in range(0, 50_000, 100)])
    assert ",49999]" in wide
    assert len(wide) < 500_000


@pytest.mark.parametrize(
    ("piece", "shown"),
    [("東\u200b", r"東\u200b"), ("a\u3164", r"a\u3164"), ("<\x7f", r"&lt;\x7f"), (" ", " ")],
)
@pytest.mark.parametrize("strings", [1, 1000])
def test_a_huge_argument_hides_nothing_and_stays_near_its_own_size(piece, shown, strings):
    html = argument_rendering.value([piece * (300_000 // strings)] * strings)
    assert html.count(shown) >= 300_000
    assert len(html) < 300_000 * len(shown) + 200_000


@on_sqlite
async def test_a_call_reaches_the_open_inbox_and_runs_after_approve(world, desk, ben, open_page):
    page = await open_page(ben, "/approvals")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await world.call(ben, "desk__write", MESSAGE)
    await expect(page.get_by_role("link", name="Write")).to_be_visible()
    await expect(page.locator("#approvals-count")).to_have_text("1")
    await assert_accessible(page)
    await screenshot(page, "approvals-inbox", all_looks=True)
    await page.get_by_role("link", name="Write").click()
    for shown in ("<b>Pay</b> by Friday.U+202E", "examU+200Bple", "reU+2060ply", "a" * 300):
        await expect(page.locator(".arguments")).to_contain_text(shown)
    await expect(page.get_by_role("timer")).to_contain_text("Expires in 4:")
    await assert_accessible(page)
    await screenshot(page, "approval", all_looks=True)
    assert desk.calls == []

    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("button", name="Take back")).to_be_visible()
    assert isinstance(await world.call(ben, "desk__write", MESSAGE), Answer)
    await expect(page.locator(".approval[data-state=done]")).to_be_visible()
    assert desk.called("write") == [MESSAGE]


async def test_the_open_inbox_and_card_follow_another_node(
    world, desk, ben, open_page, environment, clock
):
    page = await open_page(ben, "/approvals")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    async with open_core(environment, clock) as core:
        elsewhere = World(core)
        await elsewhere.call(ben, "desk__write", NOTE)
        await page.get_by_role("link", name="Write").click()
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_role("button", name="Take back")).to_be_visible()
        assert isinstance(await elsewhere.call(ben, "desk__write", NOTE), Answer)
    await expect(page.locator(".approval[data-state=done]")).to_be_visible()


@on_sqlite
async def test_an_embedded_card_draws_itself_and_announces_the_decision(ben, asked, open_page):
    page = await open_page(ben, "/approvals")
    await page.evaluate(
        """id => {
            window.states = [];
            addEventListener("approval-state", ({detail}) => states.push(detail.state));
            const card = document.createElement("approval-card");
            card.setAttribute("approval", id);
            document.querySelector("main").append(card);
        }""",
        asked.id,
    )
    await page.get_by_role("button", name="Deny").click()
    await expect(page.locator(".approval[data-state=denied]")).to_contain_text("not made")
    assert await page.evaluate("states") == ["pending", "denied"]


async def test_someone_elses_approval_looks_like_none_at_all(world, desk, ben, asked, http_as):
    admin = await http_as(await world.person("ana", admin=True))
    for method, tail in [
        *(("GET", tail) for tail in ("", "/card", "/state")),
        *(("POST", tail) for tail in ("/approve", "/deny", "/answer")),
    ]:
        theirs = await admin.request(method, f"/approvals/{asked.id}{tail}")
        missing = await admin.request(method, f"/approvals/nothing{tail}")
        assert (theirs.status_code, text_of(theirs)) == (404, text_of(missing))
    assert (await admin.get("/notices/waiting")).json()["waiting"] == []
    assert asked.id not in (await admin.get("/approvals/waiting")).text
    assert (await world.db.read(inbox.details, asked.id, ben.id)).state == "pending"


async def test_the_token_that_made_the_call_cannot_approve_it(world, ben, asked, http_as):
    stranger = await http_as(None)
    bearer = {"authorization": "Bearer " + await world.token(ben), "accept": "application/json"}
    answer = await stranger.post(f"/approvals/{asked.id}/approve", headers=bearer)
    assert answer.status_code == 401
    assert (await world.db.read(inbox.details, asked.id, ben.id)).state == "pending"


async def test_a_late_approve_is_refused_and_the_card_says_so(desk, ben, asked, http_as, clock):
    client = await http_as(ben)
    clock.advance(301)
    late = await client.post(f"/approvals/{asked.id}/approve")
    assert (late.status_code, "has expired" in text_of(late)) == (422, True)
    card = text_of(await client.get(f"/approvals/{asked.id}/card"))
    assert "Time ran out" in card
    assert "hello" not in card


async def test_a_lost_answer_is_told_and_a_repeat_is_warned_of(world, desk, ben, http_as):
    client, slow = await http_as(ben), {"text": "wait"}
    await world.edit("desk", timeout=1)
    first = await world.call(ben, "desk__write", slow)
    assert "may already have run" not in text_of(await client.get(f"/approvals/{first.id}"))
    await client.post(f"/approvals/{first.id}/approve")
    assert isinstance(await world.call(ben, "desk__write", slow), Unknown)
    assert "Outcome unknown" in text_of(await client.get(f"/approvals/{first.id}"))
    again = await world.call(ben, "desk__write", slow)
    assert "may already have run" in text_of(await client.get(f"/approvals/{again.id}"))


@pytest.mark.parametrize(
    ("choice", "sources", "waived"),
    [("keep", ["Mail"], False), ("clear", [], False), ("waive", ["Mail"], True)],
)
async def test_a_clients_taint_is_lifted_with_approve(
    world, desk, ben, http_as, choice, sources, waived
):
    await world.trust(ben, "desk", "write")
    caller = (await world.core.pipeline.authenticate(await world.token(ben))).caller
    await world.db.write(taint.add, ben.id, caller.context, "mail", "Mail")
    asked, client = await world.call(caller, "desk__write", NOTE), await http_as(ben)
    card = text_of(await client.get(f"/approvals/{asked.id}"))
    assert "private content from Mail" in card
    assert "Waive the rule" in card
    await client.post(f"/approvals/{asked.id}/approve", data={"mark": choice})
    state = await world.db.read(taint.read, ben.id, caller.context)
    assert (list(state.sources.values()), state.waived) == (sources, waived)


async def test_no_waiver_is_given_that_settings_could_not_undo(world, desk, ben, http_as):
    command, client = world.caller(ben, client_id="cli"), await http_as(ben)
    await world.trust(ben, "desk", "write")
    await world.db.write(taint.add, ben.id, "cli", "mail", "Mail")
    asked = await world.call(command, "desk__write", NOTE)
    card = text_of(await client.get(f"/approvals/{asked.id}"))
    assert ("Clear the mark" in card, "Waive" in card) == (True, False)
    await client.post(f"/approvals/{asked.id}/approve", data={"mark": "waive"})
    assert not (await world.db.read(taint.read, ben.id, "cli")).waived


async def test_a_conversations_taint_cannot_be_lifted(world, desk, ben, http_as):
    caller, client = world.caller(ben, conversation="one"), await http_as(ben)
    await world.trust(ben, "desk", "write")
    await world.db.write(taint.add, ben.id, caller.context, "mail", "Mail")
    asked = await world.call(caller, "desk__write", NOTE)
    assert "Waive" not in text_of(await client.get(f"/approvals/{asked.id}"))
    await client.post(f"/approvals/{asked.id}/approve", data={"mark": "waive"})
    assert isinstance(await world.call(caller, "desk__write", {"text": "more"}), NeedsApproval)


@on_sqlite
async def test_the_card_marks_outside_addresses_and_shows_a_rejection(world, desk, ben, open_page):
    await world.trust(ben, "desk", "write")
    await world.call(ben, "desk__whoami")
    mail = {
        "text": "reject",
        "to": [ben.email, "x@elsewhere.example"],
        "body": "At elsewhere.zz/<b>&a",
    }
    asked = await world.call(ben, "desk__write", mail)
    page = await open_page(ben, f"/approvals/{asked.id}")
    marked = page.locator(".arguments .outside")
    await expect(marked).to_have_text(["x@elsewhere.example", "elsewhere.zz/"])
    await assert_accessible(page)
    await screenshot(page, "approval-outside", all_looks=True)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".approval")).to_have_attribute("data-state", "approved")
    await world.call(ben, "desk__write", mail)
    await expect(page.locator(".approval")).to_have_attribute("data-state", "failed")
