"""The behaviour that macros ask for by attribute, on a page made only for this test."""

import asyncio

import jinja2
import pytest
from playwright.async_api import expect
from starlette.responses import JSONResponse

from trunkline.errors import Problem
from trunkline.web import Page, assets, member_router, templating

SAMPLE = """
{% extends "layouts/app.html" %}
{% block content %}
{{ ui.copy("one\\n<two>", "Token", once=true) }}
{{ ui.time(86400, exact=true) }}
{% call ui.form("/sample/slow") %}
  {{ ui.segmented("kind", "Kind", [("none", "None"), ("key", "Key")], "none") }}
  <fieldset data-show-when="kind=key">{{ ui.text("header", "Header", required=true) }}</fieldset>
  {{ ui.submit() }}
{% endcall %}
{{ ui.post_button("Leave", "/sample/leave") }}
{{ ui.post_button("Fail", "/sample/fail") }}
{% endblock %}
"""


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def release():
    return asyncio.Event()


@pytest.fixture
async def page(node, base_url, open_page, world, release, monkeypatch):
    router, jinja = member_router("/sample"), templating.environment()
    loaders = [jinja2.DictLoader({"sample/sample.html": SAMPLE}), jinja.loader]
    monkeypatch.setattr(jinja, "loader", jinja2.ChoiceLoader(loaders))

    @router.get("")
    async def sample(page: Page):
        return page.render("sample/sample.html")

    @router.post("/slow")
    async def slow(page: Page):
        await release.wait()
        return JSONResponse(sorted(name for name in page.form.data if name[0] != "_"))

    @router.post("/leave")
    async def leave(page: Page):
        return page.leave(base_url.replace("127.0.0.1", "localhost") + "/signin")

    @router.post("/fail")
    async def fail():
        raise Problem("That cannot be done.")

    node.endpoints[""].router.routes.extend(router.routes)
    node.endpoints[""].state.page_routes.extend(router.routes)
    options = {"permissions": ["clipboard-read", "clipboard-write"], "locale": "en-US"}
    return await open_page(await world.person(), "/sample", timezone_id="Asia/Tokyo", **options)


async def test_a_box_copies_exactly_and_times_are_in_the_browsers_zone(page):
    await page.get_by_role("button", name="Copy Token").click()
    await expect(page.get_by_text("Copied")).to_be_visible()
    assert await page.evaluate("navigator.clipboard.readText()") == "one\n<two>"
    await expect(page.locator("time")).to_have_text("Jan 2, 1970, 9:00 AM")


async def test_a_hidden_part_is_not_sent_and_a_slow_submit_looks_busy(page, release):
    await expect(page.get_by_label("Header")).to_be_hidden()
    await page.get_by_label("Key").check()
    await expect(page.get_by_label("Header")).to_be_visible()
    await page.get_by_label("None").check()
    await page.get_by_role("button", name="Save").evaluate(
        """button => new Promise(done => {
            new MutationObserver(() => button.matches(".busy") && done())
                .observe(button, {attributes: true});
            button.click();
        })"""
    )
    release.set()
    await expect(page.locator("pre")).to_have_text('["kind"]')


async def test_a_post_can_leave_for_another_site_despite_the_policy(page, base_url):
    await page.get_by_role("button", name="Leave").click()
    await expect(page).to_have_url(base_url.replace("127.0.0.1", "localhost") + "/signin")


async def test_a_failed_button_and_a_scripts_post_both_say_why(page):
    await page.get_by_role("button", name="Fail").click()
    await expect(page.get_by_role("alert")).to_have_text("That cannot be done.")
    script = "url => import(url).then(m => m.post('/sample/fail')).catch(error => error.message)"
    assert await page.evaluate(script, assets.url("static/js/post.js")) == "That cannot be done."
