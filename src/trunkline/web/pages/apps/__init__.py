"""The Apps page: add a host product, and manage its keys, return URLs and connectors."""

from starlette.responses import Response

from trunkline import apps
from trunkline.identity import tokens
from trunkline.web import Page, admin_router

HERE = "/admin/apps"

router = admin_router(HERE)


@router.get("")
async def listing(page: Page) -> Response:
    return page.render("apps/list.html", apps=await page.db.read(apps.listed))


@router.post("")
async def add(page: Page) -> Response:
    app, secret = await page.db.write(apps.add_with_key, page.form.text("name"))
    return page.render("apps/key.html", app=app, secret=secret)


@router.get("/{app_id}")
async def one(page: Page, app_id: str) -> Response:
    app = await page.db.read(apps.get, app_id)
    shared = [c for c in (await page.connectors()).values() if not c.owner_id]
    return page.render(
        "apps/app.html",
        app=app,
        keys=await page.db.read(tokens.list_keys, app_id=app.id),
        people=await page.db.read(apps.count_people, app.id),
        connectors=sorted(shared, key=lambda connector: connector.name.casefold()),
    )


@router.post("/{app_id}")
async def save(page: Page, app_id: str) -> Response:
    form = page.form
    edits = form.only_touched(
        name=form.text("name"),
        return_urls=form.lines("return_urls"),
        connectors=form.all("connectors"),
    )
    app = await page.db.write(apps.update, app_id, **edits)
    return page.redirect(f"{HERE}/{app.id}", "Saved.")


@router.post("/{app_id}/keys")
async def add_key(page: Page, app_id: str) -> Response:
    app = await page.db.read(apps.get, app_id)
    secret = await page.db.write(tokens.create_app_key, app.id, page.form.text("name"))
    return page.render("apps/key.html", app=app, secret=secret)


@router.post("/{app_id}/keys/revoke")
async def revoke_key(page: Page, app_id: str) -> Response:
    await page.db.write(tokens.revoke_key, page.form.text("key"), app_id=app_id)
    return page.redirect(f"{HERE}/{app_id}", "The key is revoked.")


@router.post("/{app_id}/delete")
async def delete(page: Page, app_id: str) -> Response:
    await apps.delete_in_batches(page.db, app_id)
    return page.redirect(HERE, "The app is deleted.")
