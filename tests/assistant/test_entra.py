"""Azure OpenAI with an Entra ID app in place of the resource's key."""

import asyncio

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.mcp_servers import serve_http
from tests.support.scripted_model import Refusal
from trunkline.assistant import ModelFailed, conversations, entra, model_choice
from trunkline.errors import Problem
from trunkline.provisioning.redaction import Placeholders
from trunkline.provisioning.sections import SECTIONS

SECRET = "a~client+secret"
APP = {"tenant": "acme.onmicrosoft.com", "client_id": "0a1b-2c3d"}
AZURE = "https://acme.openai.azure.com"


@pytest.fixture
def database_kind():
    return "sqlite"


class Entra:
    def __init__(self, model):
        self.model, self.issued, self.trouble = model, 0, None

    async def __call__(self, request):
        form = await request.post()
        assert request.path == f"/{APP['tenant']}/oauth2/v2.0/token"
        assert (form["grant_type"], form["scope"]) == ("client_credentials", entra.SCOPE)
        if self.trouble:
            return self.trouble()
        if (form["client_id"], form["client_secret"]) != (APP["client_id"], SECRET):
            said = f"AADSTS7000215: Invalid client secret {form['client_secret']}"
            return web.json_response({"error_description": said}, status=401)
        self.issued += 1
        self.model.authorizations = {f"Bearer token-{self.issued}"}
        return web.json_response({"access_token": f"token-{self.issued}", "expires_in": 3599})


@pytest.fixture
async def authority(model, start_peer, monkeypatch):
    monkeypatch.setattr(entra, "AUTHORITY", await start_peer(serve_http(server := Entra(model))))
    return server


@pytest.fixture
async def choice(core, model, authority):
    choice = model_choice.checked("azure", "gpt-5.4", f"{model.url}/azure", SECRET, **APP)
    await core.db.write(model_choice.save, choice)
    return choice


async def test_one_token_serves_until_it_nearly_expires(chat, model, authority, choice, clock):
    caller = conversations.chat_caller(chat.person.id, None, None)
    await asyncio.gather(*(chat.chats.send(caller, "Hi") for _ in range(3)))
    await chat.chats.drain()
    clock.advance(3400)
    await chat.say("Hi")
    assert await chat.ending() == "Done."
    sent = [asked.headers["Authorization"] for asked in model.requests]
    assert sent == ["Bearer token-1"] * 3 + ["Bearer token-2"]
    assert SECRET not in str([dict(asked.headers) for asked in model.requests])


async def test_a_refused_token_is_explained_and_replaced(chat, model, authority, choice):
    model.will(Refusal(401))
    await chat.say("Hi")
    assert "Cognitive Services OpenAI User" in await chat.ending()
    await chat.say("Hi")
    assert (await chat.ending(), authority.issued) == ("Done.", 2)


async def test_an_admins_test_shows_why_but_no_secret(assistant, model, choice):
    wrong = model_choice.checked("azure", choice.name, choice.address, "mistyped", **APP)
    with pytest.raises(ModelFailed, match="did not accept the tenant") as refused:
        await assistant.model.test(wrong)
    assert refused.value.detail == "AADSTS7000215: Invalid client secret …"
    model.will(Refusal(403, "No role for token-1"))
    with pytest.raises(ModelFailed) as refused:
        await assistant.model.test(choice)
    assert refused.value.detail == "No role for …"


@pytest.mark.parametrize("status", [200, 307, 503])
async def test_with_no_token_nothing_is_sent_on(chat, model, authority, choice, status):
    elsewhere = {"Location": f"{model.url}/azure/openai/v1/responses"}
    authority.trouble = lambda: web.Response(status=status, text="<html>", headers=elsewhere)
    await chat.say("Hi")
    assert f"Entra ID gave no token (HTTP {status})" in await chat.ending()
    assert model.requests == []


@pytest.mark.parametrize(
    ("api", "given", "field"),
    [
        ("openai", APP, "tenant"),
        ("azure", APP | {"tenant": ""}, "tenant"),
        ("azure", APP | {"tenant": "a.b/../c"}, "tenant"),
        ("azure", APP | {"client_id": " "}, "client_id"),
    ],
)
def test_half_an_app_or_a_misplaced_one_is_refused(api, given, field):
    with pytest.raises(Problem) as refused:
        model_choice.checked(api, "m", AZURE, SECRET, **given)
    assert refused.value.field == field


async def test_a_saved_secret_stays_with_its_app_and_address(core, choice):
    apply = SECTIONS["model"].apply
    assert await core.db.write(apply, {"name": "other", "client_id": " 0A1B-2C3D "}) == ["name"]
    exported = await core.db.read(SECTIONS["model"].export, Placeholders())
    assert APP.items() <= exported.items() and SECRET not in str(exported)
    for change in ({"address": AZURE}, {"tenant": "other.example"}, dict.fromkeys(APP)):
        with pytest.raises(Problem) as refused:
            await core.db.write(apply, change)
        assert refused.value.field == "key"


async def test_the_page_asks_for_an_app_only_for_azure(open_page, world, model, authority):
    page = await open_page(await world.person("ana", admin=True), "/admin/model")
    await expect(page.get_by_label("Tenant ID")).to_be_hidden()
    await page.get_by_role("radio", name="Azure OpenAI").check()
    typed = APP | {"key": SECRET, "address": f"{model.url}/azure"}
    for name, text in typed.items():
        await page.locator(f"[name={name}]").fill(text)
    await page.get_by_role("button", name="Test").click()
    await expect(page.locator("[data-worked]")).to_be_visible()
    await page.get_by_role("button", name="Save model").click()
    await expect(page.get_by_text("The assistant now uses")).to_be_visible()
    await expect(page.get_by_label("Client ID")).to_have_value(APP["client_id"])
    await assert_accessible(page)
    await screenshot(page, "model-entra")
