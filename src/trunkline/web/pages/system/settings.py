"""Admin › System: every setting."""

from starlette.responses import Response

from trunkline import settings
from trunkline.operations import nodes
from trunkline.provisioning.sections import save_settings
from trunkline.web import Page, admin_router

router = admin_router("/admin/system")


@router.get("")
async def general(page: Page) -> Response:
    rivals = await page.db.read(nodes.rival_urls)
    return page.render("system/general.html", search=page.core.search.status(), rivals=rivals)


@router.get("/network")
async def network(page: Page) -> Response:
    return page.render("system/network.html", chosen=await page.db.read(settings.chosen))


@router.post("")
async def save(page: Page) -> Response:
    """Save the settings that the user changed. One that it names as a switch is off if absent."""
    form = page.form
    changes: dict[str, object] = {n: form.text(n) for n in settings.SETTING_TYPES if n in form}
    changes |= {name: form.flag(name) for name in form.all("switch")}
    # The proxy's address may hold a password, so it is never shown, and empty keeps it.
    if form.flag("no_proxy"):
        changes["proxy"] = ""
    elif not form.text("proxy"):
        changes.pop("proxy", None)
    await page.db.write(save_settings, form.only_touched(**changes))
    return page.back("Settings saved.")
