"""Pages for the chat apps: admins set each one up, and people link their own accounts."""

from starlette.responses import JSONResponse, Response

from trunkline.channels import links, managing
from trunkline.connectors import connectors
from trunkline.identity import chat_links
from trunkline.web import Page, admin_router, member_router

for_admins = admin_router("/admin/channels")


@for_admins.get("")
async def channel_list(page: Page) -> Response:
    listed = [(c, await page.db.read(managing.status, c)) for c in page.features.channels.values()]
    return page.render("channels/list.html", listed=listed)


@for_admins.get("/{name}")
async def steps(page: Page, name: str) -> Response:
    channel = managing.named(page.features.channels, name)
    installed = (await connectors.cached(page.core.cache)).values()
    return page.render(
        "channels/setup.html",
        channel=channel,
        state=await page.db.read(managing.status, channel),
        has_model=await page.features.assistant.model.choice() is not None,
        connectors=[c.name for c in installed if channel.surface in c.surfaces and not c.owner_id],
    )


@for_admins.post("/{name}")
async def save(page: Page, name: str) -> Response:
    channel = managing.named(page.features.channels, name)
    setup = await managing.set_up(channel, {each: page.form.text(each) for each in channel.fields})
    return page.back(f"Saved. Trunkline answers as {setup.handle}.")


@for_admins.post("/{name}/test")
async def test(page: Page, name: str) -> Response:
    return page.back(
        await managing.test(managing.named(page.features.channels, name), page.person.id)
    )


@for_admins.post("/{name}/remove")
async def remove(page: Page, name: str) -> Response:
    channel = managing.named(page.features.channels, name)
    await managing.remove(channel)
    return page.redirect("/admin/channels", f"{channel.name} is removed.")


for_members = member_router("/settings/channels")


@for_members.get("")
async def own_chats(page: Page) -> Response:
    listed = [
        (channel, await page.db.read(managing.link_status, channel, page.person.id))
        for channel in page.features.channels.values()
    ]
    return page.render("channels/own.html", listed=[each for each in listed if each[1].handle])


@for_members.post("/{name}/link")
async def make_code(page: Page, name: str) -> Response:
    channel = managing.named(page.features.channels, name)
    invitation = await managing.invite(channel, page.person.id)
    return page.render(
        "channels/code.html",
        channel=channel,
        invitation=invitation,
        minutes=chat_links.CODE_MINUTES,
        expiry=await page.db.read(chat_links.code_expiry, channel.surface, page.person.id),
    )


@for_members.get("/{name}/link")
async def is_linked(page: Page, name: str) -> Response:
    """Report whether the account is linked yet, and when the latest link code expires.

    The page that shows the code polls this route.
    """
    if "text/html" in page.request.headers.get("accept", ""):
        return page.redirect("/settings/channels")
    channel = managing.named(page.features.channels, name)
    # Read the code before the link. In the other order, a code used between the two reads would
    # look expired.
    expiry = await page.db.read(chat_links.code_expiry, channel.surface, page.person.id)
    status = await page.db.read(managing.link_status, channel, page.person.id)
    return JSONResponse({"linked": status.link is not None, "expiry": expiry})


@for_members.post("/{name}/unlink")
async def unlink(page: Page, name: str) -> Response:
    channel = managing.named(page.features.channels, name)
    await page.db.write(links.unlink, channel.surface, page.person.id)
    return page.back(f"{channel.name} is unlinked.")
