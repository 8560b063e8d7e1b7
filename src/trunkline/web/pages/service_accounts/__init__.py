"""Service accounts: add one, choose its owner and groups, and manage its tokens."""

from starlette.responses import Response

from trunkline.calls import clients
from trunkline.clock import DAY
from trunkline.connectors import grants, token_limits
from trunkline.identity import accounts, service_accounts, teams, tokens
from trunkline.store import Tx
from trunkline.web import Page, admin_router
from trunkline.web.pages.clients import LIFETIMES

HERE = "/admin/service-accounts"

router = admin_router(HERE)


@router.get("")
async def listing(page: Page) -> Response:
    listed = await page.db.read(service_accounts.listed)
    owners = await page.db.read(service_accounts.owners, listed)
    return page.render("service_accounts/list.html", accounts=listed, owners=owners)


@router.post("")
async def add(page: Page) -> Response:
    form = page.form
    account = await page.db.write(service_accounts.add, form.text("id"), form.text("owner"))
    return page.redirect(f"{HERE}/{account.label}", "Now give it access, and a token.")


@router.get("/{account_id}")
async def one(page: Page, account_id: str) -> Response:
    account = await page.db.read(service_accounts.get, account_id)
    return page.render(
        "service_accounts/account.html",
        account=account,
        owner=await page.db.read(accounts.get, account.decider_id),
        groups=await page.db.read(teams.listed, "group"),
        connectors=[each for each in (await page.connectors()).values() if not each.owner_id],
        clients=await page.db.read(clients.listed, account.id),
        lifetimes=LIFETIMES,
        now=page.core.clock.now(),
    )


@router.post("/{account_id}")
async def save(page: Page, account_id: str) -> Response:
    form = page.form
    owner = form.text("owner") if form.only_touched(owner=True) else None
    group_ids = form.all("groups") if form.only_touched(groups=True) else None
    await page.db.write(service_accounts.change, account_id, owner=owner, group_ids=group_ids)
    return page.back("Saved.")


@router.post("/{account_id}/access")
async def grant(page: Page, account_id: str) -> Response:
    account, given = await page.db.read(service_accounts.get, account_id), page.form.flag("granted")
    await page.db.write(grants.set_person, page.form.text("connector"), account.id, given)
    return page.back("Access given." if given else "Its own grant was removed.")


@router.post("/{account_id}/tokens")
async def create_token(page: Page, account_id: str) -> Response:
    form, account = page.form, await page.db.read(service_accounts.get, account_id)
    days = form.choice("days", *LIFETIMES, "never")

    def create(tx: Tx) -> str:
        return tokens.create(
            tx,
            account.id,
            form.text("name"),
            read_only=form.flag("read_only"),
            only=token_limits.checked(tx, account.id, form.words("only") or None),
            lifetime=None if days == "never" else int(days) * DAY,
        )

    token = await page.db.write(create)
    return page.render("service_accounts/token.html", account=account, token=token)


@router.post("/{account_id}/revoke")
async def revoke(page: Page, account_id: str) -> Response:
    account = await page.db.read(service_accounts.get, account_id)
    name = await page.db.write(clients.revoke_listed, account.id, page.form.text("client"))
    return page.back(f"{name} is revoked.")


@router.post("/{account_id}/delete")
async def delete(page: Page, account_id: str) -> Response:
    await page.db.write(service_accounts.delete, account_id)
    return page.redirect(HERE, "The service account is deleted.")
