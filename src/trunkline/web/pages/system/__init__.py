"""The admin pages for the settings, the OpenID Connect provider and the model."""

from starlette.responses import JSONResponse, Response

from trunkline import settings
from trunkline.assistant import ModelFailed, model_choice
from trunkline.assistant.model_choice import ASK_AN_ADMIN, PROVIDERS, ModelChoice
from trunkline.errors import Problem
from trunkline.identity import oidc, provider, scim_token, second_factor
from trunkline.operations import nodes
from trunkline.provisioning.sections import save_settings
from trunkline.store import Tx
from trunkline.web import Page, admin_router
from trunkline.web.forms import EditConflict

router = admin_router("/admin/system")
provider_router = admin_router("/admin/system/signin")
model_router = admin_router("/admin/model")


@router.get("")
async def general(page: Page) -> Response:
    rivals = await page.db.read(nodes.rival_urls)
    return page.render("system/general.html", search=page.core.search.status(), rivals=rivals)


@router.get("/network")
async def network(page: Page) -> Response:
    return page.render("system/network.html", chosen=await page.db.read(settings.chosen))


@router.post("")
async def save(page: Page) -> Response:
    """Save the settings that the user changed.

    A browser does not post an unticked checkbox, so the form lists its checkboxes in `switch`.
    """
    form = page.form
    changes: dict[str, object] = {n: form.text(n) for n in settings.SETTING_TYPES if n in form}
    changes |= {name: form.flag(name) for name in form.all("switch")}
    # The proxy URL may hold a password, so it is never shown. An empty field keeps the saved URL.
    if form.flag("no_proxy"):
        changes["proxy"] = ""
    elif not form.text("proxy"):
        changes.pop("proxy", None)
    await page.db.write(save_settings, form.only_touched(**changes))
    return page.back("Settings saved.")


@provider_router.get("")
async def provider_page(page: Page) -> Response:
    return page.render(
        "system/provider.html",
        provider=await provider.saved.cached(page.core.cache),
        scim=await scim_token.saved.cached(page.core.cache),
        factor_required=await page.db.read(second_factor.is_required),
        redirect_uri=page.public_url + provider.CALLBACK_PATH,
    )


@provider_router.post("")
async def save_provider(page: Page) -> Response:
    form = page.form
    before = await page.db.read(provider.saved.read)
    endpoints = await oidc.discover(page.core.egress, form.text("issuer"))

    def store(tx: Tx) -> None:
        # Check again: the provider may have been changed during discovery, which can take seconds.
        if provider.saved.read(tx) != before:
            raise EditConflict("Nothing was saved, because the provider has just been changed.")
        provider.save(
            tx,
            endpoints,
            name=form.text("name"),
            client_id=form.text("client_id"),
            client_secret=form.text("client_secret"),
            domains=form.words("domains"),
            groups_claim=form.text("groups_claim"),
            trust_email=form.flag("trust_email"),
        )

    await page.db.write(store)
    return page.back("Saved. Try it in a private window before you rely on it.")


@provider_router.post("/passwords")
async def save_password_rules(page: Page) -> Response:
    await page.db.write(second_factor.set_required, page.form.flag("require_second_factor"))
    return page.back("Settings saved.")


@provider_router.post("/scim")
async def create_scim_token(page: Page) -> Response:
    secret, url = await page.db.write(scim_token.create), page.public_url + scim_token.PATH
    return page.render("system/scim_token.html", secret=secret, scim_url=url)


@provider_router.post("/scim/remove")
async def revoke_scim_token(page: Page) -> Response:
    await page.db.write(scim_token.revoke)
    return page.redirect("/admin/system/signin", "SCIM is off.")


@provider_router.post("/remove")
async def remove_provider(page: Page) -> Response:
    await page.db.write(oidc.remove_provider)
    return page.back("The provider is removed.")


@model_router.get("")
async def model_page(page: Page) -> Response:
    saved = await page.features.assistant.model.choice()
    return page.render("system/model.html", saved=saved, providers=PROVIDERS)


@model_router.post("")
async def save_model(page: Page) -> Response:
    choice = await _entered_model(page)
    await page.db.write(model_choice.save, choice)
    page.features.assistant.model.warm(choice)
    return page.back(f"The assistant now uses {choice.name}.")


@model_router.post("/test")
async def test_model(page: Page) -> Response:
    """Try the model that the form describes, without saving it."""
    choice = await _entered_model(page)
    try:
        await page.features.assistant.model.test(choice)
    except ModelFailed as failure:
        said = f" The provider said: {failure.detail}" if failure.detail else ""
        raise Problem(failure.message.removesuffix(ASK_AN_ADMIN) + said) from None
    return JSONResponse({"message": f"It works: {choice.name} answered, and accepts tools."})


@model_router.post("/remove")
async def remove_model(page: Page) -> Response:
    await page.db.write(model_choice.remove)
    return page.back("The model is removed.")


async def _entered_model(page: Page) -> ModelChoice:
    api, name, address, key = map(page.form.text, ("api", "name", "address", "key"))
    # The Entra app's fields are only for Azure. For other providers they are hidden but still sent.
    app = map(page.form.text, ("tenant", "client_id")) if api == "azure" else ()
    saved = await page.features.assistant.model.choice()
    return model_choice.checked(api, name, address, key, saved, *app)
