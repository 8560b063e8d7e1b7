"""Settings › Account › Notices, and the route that open tabs poll for waiting calls."""

from starlette.responses import JSONResponse, Response

from trunkline import notices
from trunkline.notices import waiting
from trunkline.web import Page, member_router

settings_router = member_router("/settings/notices")
router = member_router("/notices")


@settings_router.get("")
async def settings_page(page: Page) -> Response:
    channels = page.features.channels
    listed = await page.db.read(notices.destinations, channels, page.person.id)
    not_set_up = [name for name, channel in channels.items() if not await channel.saved()]
    shown = [each for each in listed if each.id not in not_set_up]
    return page.render("notices/settings.html", destinations=shown)


@settings_router.post("")
async def choose(page: Page) -> Response:
    choice = {page.form.text("destination"): page.form.flag("on")}
    await page.db.write(notices.choose, page.features.channels, page.person.id, choice)
    return page.back("Saved.")


@router.get("/waiting")
async def summary(page: Page) -> Response:
    return JSONResponse((await page.db.read(waiting.summary, page.person.id))._asdict())


@router.post("/seen")
async def seen(page: Page) -> Response:
    await page.db.write(waiting.mark_seen, page.person.id, set(page.form.words("ids")))
    return Response(status_code=204)
