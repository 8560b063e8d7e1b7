"""What every page gets without asking: headers, CSRF checks, limits, cookies and error pages."""

import asyncio
import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import unquote

import pytest

from tests.fixtures.web import text_of
from trunkline import settings
from trunkline.errors import Unavailable
from trunkline.identity import accounts, audit
from trunkline.web import templating
from trunkline.web.security import HEADERS, local_path

NAME = "/settings/account/name"


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def admin(http_as, world):
    return await http_as(await world.person("ana", admin=True))


@pytest.mark.parametrize("path", ["/settings/account", "/nowhere", "/", "/admin/changes?before=x"])
async def test_every_answer_has_the_security_headers(admin, path):
    answer = await admin.get(path)
    assert {name: answer.headers[name] for name in HEADERS} == HEADERS


async def test_assets_are_kept_only_under_their_own_hash(admin):
    url = re.search(r'href="(/assets/[^"]+\.css)"', (await admin.get("/settings/account")).text)[1]
    assert "immutable" in (await admin.get(url)).headers["cache-control"]
    other_version = re.sub(r"/assets/\w+", "/assets/other", url)
    assert (await admin.get(other_version)).headers["cache-control"] == "no-store"
    assert (await admin.get("/assets/x/page.py")).status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.example"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"x-csrf-token": "0" * 64},
    ],
)
async def test_a_post_from_elsewhere_changes_nothing(admin, world, headers):
    assert (await admin.post(NAME, data={"name": "Eve"}, headers=headers)).status_code == 403
    assert (await world.person("ana")).name == "Ana"


async def test_one_browsers_token_is_no_good_in_another(admin, http_as):
    token = {"x-csrf-token": (await http_as(None)).headers["x-csrf-token"]}
    assert (await admin.post(NAME, data={"name": "Eve"}, headers=token)).status_code == 403


@pytest.mark.parametrize(
    "target",
    ["//elsewhere.example", "/\\elsewhere.example", "/\t/x", "https://x.example", "x", "/a\n", ""],
)
def test_a_redirect_never_leaves_the_site(target):
    assert local_path(target) == "/"


async def test_a_body_over_the_limit_is_refused_with_or_without_a_length(admin):
    body = b"name=" + b"x" * 10 * 2**20

    async def chunks():
        yield body

    form = {"content-type": "application/x-www-form-urlencoded"}
    for content in (body, chunks()):
        answer = await admin.post(NAME, content=content, headers=form)
        assert (answer.status_code, "more than 10 MB" in answer.text) == (413, True)


@pytest.mark.parametrize(("signed_in", "megabytes", "status"), [(True, 11, 413), (False, 9, 303)])
async def test_an_early_answer_reaches_a_sender_that_closes_after_one_request(
    admin, signed_in, megabytes, status
):
    headers = {"connection": "close", "referer": f"{admin.base_url}/settings/account?a=b"}
    if signed_in:
        headers["cookie"] = f"trunkline_session={admin.cookies['trunkline_session']}"

    def send_it_all_then_listen():
        with closing(HTTPConnection(admin.base_url.host, admin.base_url.port)) as connection:
            connection.request("POST", NAME, b"x" * megabytes * 2**20, headers)
            answer = connection.getresponse()
            return answer.status, unquote(answer.getheader("location") or answer.read())

    heard, way_back = await asyncio.to_thread(send_it_all_then_listen)
    assert heard == status
    assert "/settings/account?a=b" in way_back


async def test_a_tab_from_before_the_last_sign_in_keeps_what_was_typed(admin, world):
    form = {"_page": "/settings/account", "_form": f"{NAME}#", "name": "Ana Silva"}
    answer = await admin.post(NAME, data=form, headers={"x-csrf-token": "0" * 64})
    assert answer.status_code == 403
    assert "nothing was done. Try again." in answer.text
    assert 'value="Ana Silva"' in answer.text
    assert (await world.person("ana")).name == "Ana"


async def test_a_failed_form_never_shows_a_secret_again(admin):
    form = {"_page": "/admin/system/signin", "_form": "/admin/system/signin#"}
    typed = {"issuer": '"><b>typed', "client_secret": "very-secret"}
    answer = await admin.post("/admin/system/signin", data=form | typed)
    assert answer.status_code == 422
    assert 'value="&#34;&gt;&lt;b&gt;typed"' in answer.text
    assert "very-secret" not in answer.text


async def test_a_failed_form_cannot_draw_a_page_that_is_closed(http_as, world):
    await world.person("ana", admin=True)
    member = await http_as(await world.person())
    answer = await member.post(NAME, data={"name": "x" * 300, "_page": "/admin/people"})
    assert "at most 200 characters" in answer.text
    assert "ana@example.com" not in answer.text


async def test_a_script_gets_its_error_as_json(admin):
    as_json = {"accept": "application/json"}
    answer = await admin.post(NAME, data={"name": "x" * 300}, headers=as_json)
    assert (answer.status_code, answer.json()["field"]) == (422, "name")


async def test_a_message_is_shown_once_and_cannot_be_forged(admin):
    await admin.post(NAME, data={"name": "Ana Silva"})
    body = admin.cookies["trunkline_flash"].partition(".")[0]
    assert "Name saved" in (await admin.get("/settings/account")).text
    assert "Name saved" not in (await admin.get("/settings/account")).text
    admin.cookies.set("trunkline_flash", f"{body}.{'0' * 64}")
    assert "Name saved" not in (await admin.get("/settings/account")).text


async def test_on_https_the_cookie_is_secure_and_bound_to_the_host(http_as, world):
    await world.settings(public_url="https://trunkline.example")
    cookie = (await (await http_as(None)).get("/signin")).headers["set-cookie"]
    assert cookie.startswith("__Host-trunkline_session=")
    assert {"Secure", "HttpOnly", "SameSite=lax", "Path=/"} <= set(cookie.split("; "))


async def test_links_are_never_made_from_the_host_header(admin, base_url):
    form = {"people": "ben@example.com", "role": "member"}
    cookie = "; ".join(f"{name}={value}" for name, value in admin.cookies.items())
    headers = {"host": "elsewhere.example", "cookie": cookie}
    answer = await admin.post("/admin/people/invite", data=form, headers=headers)
    assert f"{base_url}/invitation/" in answer.text


async def test_nobody_starts_in_a_chat_that_has_no_model(admin, http_as, world, desk):
    member = await http_as(await world.person())
    assert (await admin.get("/")).headers["location"] == "/admin/overview"
    assert (await member.get("/")).headers["location"] == "/settings/connections"


async def test_an_admin_with_no_connectors_starts_by_adding_one(admin, http_as, world, model):
    member = await http_as(await world.person())
    assert (await admin.get("/")).headers["location"] == "/admin/overview"
    assert (await member.get("/")).headers["location"] == "/chat"


async def test_a_demoted_admin_loses_the_admin_pages_at_once(admin, http_as, world):
    cleo = await world.person("cleo", admin=True)
    hers = await http_as(cleo)
    assert (await hers.get("/admin/people")).status_code == 200
    await admin.post(f"/admin/people/{cleo.id}", data={"name": "Cleo", "role": "member"})
    assert (await hers.get("/admin/people")).status_code == 403
    assert (await world.db.read(audit.recent))[0].actor == "ana@example.com"


async def test_with_the_database_away_a_page_says_so(admin, core, monkeypatch):
    def away():
        raise Unavailable("The database is away.")

    monkeypatch.setattr(core.cache, "refresh", away)
    answer = await admin.get("/settings/account")
    assert (answer.status_code, "The database is away." in answer.text) == (503, True)
    style_sheet = re.search(r'href="(/assets/[^"]+\.css)"', answer.text)[1]
    assert (await admin.get(style_sheet)).status_code == 200


async def test_every_setting_has_a_field(admin):
    paths = [
        "/admin/system",
        "/admin/system/network",
        "/admin/system/clients",
        "/admin/connectors/new/registry",
    ]
    pages = [(await admin.get(path)).text for path in paths]
    assert set(settings.SETTING_TYPES) <= set(re.findall(r'name="(\w+)"', "".join(pages)))


async def test_the_proxys_password_is_kept_but_never_shown(admin, core):
    proxy = "http://ana:very-secret@127.0.0.1:3128"
    await admin.post("/admin/system", data={"proxy": proxy})
    await admin.post("/admin/system", data={"proxy": "", "calls_per_minute": "600"})
    assert await core.db.read(settings.chosen) == {"proxy": proxy}
    for path in ("/admin/system/network", "/admin/changes"):
        assert "very-secret" not in (await admin.get(path)).text
    await admin.post("/admin/system", data={"proxy": "", "no_proxy": "on"})
    assert (await core.settings()).proxy is None


async def test_long_lists_are_paged(admin, core):
    await core.db.write(lambda tx: [accounts.add(tx, f"p{n:02}@example.com") for n in range(60)])
    second = await admin.get("/admin/people?q=p&page=2")
    assert "51–61 of 61" in text_of(second)
    assert 'href="/admin/people?q=p&amp;page=1"' in second.text
    older = re.search(r'href="(/admin/changes\?[^"]+)"', (await admin.get("/admin/changes")).text)
    assert (await admin.get(older[1])).text.count("Added the") == 11


async def test_every_template_is_compiled_ahead_and_kept(monkeypatch):
    monkeypatch.setattr(templating, "PAUSE_SECONDS", 0)
    jinja = templating.environment()
    jinja.cache.clear()
    await templating.compile_ahead()
    assert {kept.name for kept in jinja.cache.values()} == set(jinja.list_templates(["html"]))
