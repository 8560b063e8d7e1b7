"""A person's own keys for the REST API."""

from starlette.responses import Response

from trunkline.clock import DAY
from trunkline.identity import keys
from trunkline.web import Page, member_router

HERE = "/settings/api-keys"
LIFETIMES = {"30": "In 30 days", "90": "In 90 days", "365": "In a year", "never": "Never"}

router = member_router(HERE)


@router.get("")
async def listing(page: Page) -> Response:
    held = await page.db.read(keys.listed, person_id=page.person.id)
    return page.render("api_keys/list.html", keys=held, lifetimes=LIFETIMES)


@router.post("")
async def create(page: Page) -> Response:
    days = page.form.choice("days", *LIFETIMES)
    lifetime = None if days == "never" else int(days) * DAY
    name = page.form.text("name")
    secret = await page.db.write(keys.create_personal, page.person.id, name, lifetime)
    return page.render("api_keys/key.html", name=name, secret=secret)


@router.post("/revoke")
async def revoke(page: Page) -> Response:
    await page.db.write(keys.revoke, page.form.text("key"), person_id=page.person.id)
    return page.redirect(HERE, "The key is revoked.")
