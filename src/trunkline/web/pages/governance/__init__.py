"""Admin pages for allowed MCP clients, each person's clients and keys, and the signing keys."""

from starlette.responses import Response

from trunkline.calls import clients
from trunkline.gateway import client_governance
from trunkline.identity import directory, signing, teams, tokens
from trunkline.web import Page, admin_router

CLIENTS = "/admin/system/clients"

router = admin_router(CLIENTS)
person_router = admin_router("/admin/people/{person_id}/clients")
signing_router = admin_router("/admin/system/identity")


@router.get("")
async def allowed(page: Page) -> Response:
    registered = await page.db.read(client_governance.listed)
    return page.render("governance/clients.html", registered=registered)


@router.post("")
async def register(page: Page) -> Response:
    form = page.form
    new = await page.db.write(
        client_governance.register,
        form.text("name"),
        form.lines("redirect_uris"),
        confidential=form.flag("confidential"),
    )
    return page.render("governance/registered.html", name=form.text("name"), new=new)


@router.post("/remove")
async def remove(page: Page) -> Response:
    await page.db.write(client_governance.remove, page.form.text("client"))
    return page.redirect(CLIENTS, "The client is removed.")


@person_router.get("")
async def of_person(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    workspaces = await page.db.read(teams.of_person, person, "workspace")
    return page.render(
        "governance/person.html",
        person=person,
        clients=await page.db.read(clients.listed, person.id),
        keys=await page.db.read(tokens.list_keys, person_id=person.id),
        workspaces={team.id: team.name for team in workspaces},
        now=page.core.clock.now(),
    )


@person_router.post("/revoke")
async def revoke(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    name = await page.db.write(clients.revoke_listed, person.id, page.form.text("client"))
    return page.back(f"{name} can no longer act for {person.label}.")


@person_router.post("/revoke-key")
async def revoke_key(page: Page, person_id: str) -> Response:
    await page.db.write(tokens.revoke_key, page.form.text("key"), person_id=person_id)
    return page.back("The key is revoked.")


@signing_router.get("")
async def signing_keys(page: Page) -> Response:
    keys = await signing.keys(page.db, page.core.cache)
    return page.render(
        "governance/identity.html",
        kid=keys.current["kid"],
        since=keys.rotated_at,
        jwks_url=page.public_url + signing.JWKS_PATH,
        connectors=[each for each in (await page.connectors()).values() if each.send_identity],
    )


@signing_router.post("/rotate")
async def rotate(page: Page) -> Response:
    await page.db.write(signing.rotate, revoke=page.form.flag("revoke"))
    return page.back("A new key now signs.")
