"""Admin › System › Sign-in: the OpenID Connect provider."""

from starlette.responses import Response

from trunkline.identity.signin import admission, oidc, provider
from trunkline.store import Tx
from trunkline.web import Page, admin_router
from trunkline.web.forms import EditConflict

router = admin_router("/admin/system/signin")


@router.get("")
async def provider_page(page: Page) -> Response:
    return page.render(
        "system/provider.html",
        provider=await provider.saved.cached(page.core.cache),
        redirect_uri=page.public_url + provider.CALLBACK_PATH,
    )


@router.post("")
async def save(page: Page) -> Response:
    form = page.form
    before = await page.db.read(provider.saved.read)
    endpoints = await oidc.discover(page.core.egress, form.text("issuer"))

    def store(tx: Tx) -> None:
        # Discovery can take seconds, and the form was merged with what was saved before it.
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
        )

    await page.db.write(store)
    return page.back("Saved. Try it in a private window before you rely on it.")


@router.post("/remove")
async def remove(page: Page) -> Response:
    await page.db.write(admission.remove_provider)
    return page.back("The provider is removed.")
