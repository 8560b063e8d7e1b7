"""A connector's Settings tab: edit it, turn it off or delete it."""

from msgspec.structs import replace
from starlette.responses import Response

from trunkline.connections import connections, roster
from trunkline.connections.oauth import clients
from trunkline.connectors import Connector, Draft
from trunkline.errors import Problem
from trunkline.policy import Surface
from trunkline.provisioning.redaction import HIDDEN, shown_auth, shown_url
from trunkline.web import Page
from trunkline.web.pages.connectors import (
    ADMINS,
    ManagedConnector,
    auth_form,
    for_both,
    managed,
    render_tab,
)
from trunkline.web.pages.connectors.adding import sign_in_facts

MOST_NAMED = 5


@for_both("GET", "/{connector_id}")
async def first_tab(page: Page, connector: ManagedConnector) -> Response:
    return page.redirect(f"{connector.page_path}/settings")


@for_both("GET", "/{connector_id}/settings")
async def settings(page: Page, connector: ManagedConnector) -> Response:
    for_changes = set(connections.scopes_to_request(replace(connector, allow_changes=True)) or ())
    return await render_tab(
        page,
        "connectors/settings.html",
        connector,
        must_consent=await page.db.read(roster.lacking, connector.id, for_changes, MOST_NAMED),
        held=(await page.db.read(roster.connection_counts, connector.id))[connector.id].connections,
        address=shown_url(connector.url),
        auth=shown_auth(connector.auth),
        lacking=_lacking(page, connector),
        client=await page.db.read(clients.describe, connector),
        **await sign_in_facts(page, connector.entry),
    )


@for_both("POST", "/{connector_id}/settings")
async def save(page: Page, connector: ManagedConnector) -> Response:
    form = page.form
    try:
        timeout = float(form.text("timeout"))
    except ValueError:
        raise Problem("Enter a number of seconds.", field="timeout") from None
    edits = form.only_touched(
        name=form.text("name"),
        description=form.text("description"),
        surfaces=frozenset(surface for surface in Surface if surface in form.all("surfaces")),
        timeout=timeout,
        open_web=None if connector.owner_id else form.flag("open_web"),
        send_identity=form.flag("send_identity"),
        accept_changes=form.flag("accept_changes"),
    )
    await page.core.setup.edit(connector.id, Draft(**edits), page.person)
    return page.back("Settings saved.")


@for_both("POST", "/{connector_id}/server")
async def save_server(page: Page, connector: ManagedConnector) -> Response:
    with auth_form.errors_at_its_fields(page.form):
        url, stored = _new_address(page.form.text("url"), connector), connector.auth
        if url is not None:  # never send a stored secret parameter to another server
            stored = replace(stored, authorize_params=None, token_params=None)
        draft = Draft(url=url, auth=auth_form.read(page.form, stored, _lacking(page, connector)))
        saved = await page.core.setup.edit(connector.id, draft, page.person, recheck=True)
    if not saved.proven:
        return page.back("Saved. The server answers, but that does not prove the key.", "warn")
    return page.back("The server answers. Server and sign-in saved.")


@for_both("POST", "/{connector_id}/enabled")
async def switch(page: Page, connector: ManagedConnector) -> Response:
    on = page.form.flag("enabled")
    await page.core.setup.edit(connector.id, Draft(enabled=on), page.person)
    if on and not page.settings.connectors_enabled:
        return page.back(f"{connector.name} is set to on, but all connectors are stopped.", "warn")
    return page.back(f"{connector.name} is {'on' if on else 'off'}.")


@for_both("POST", "/{connector_id}/allow-changes")
async def allow_changes(page: Page, connector: ManagedConnector) -> Response:
    allow = page.form.flag("allow")
    await page.core.setup.edit(connector.id, Draft(allow_changes=allow), page.person)
    return page.back(
        "Sign-in now asks to make changes. Press Reconnect, then turn on the tools you want."
        if allow
        else "New sign-ins ask only to read."
    )


@for_both("POST", "/{connector_id}/register")
async def register_again(page: Page, connector: ManagedConnector) -> Response:
    await page.db.write(clients.register_again, connector.id)
    return page.back("Trunkline will register anew at the next sign-in.")


@for_both("POST", "/{connector_id}/delete")
async def delete(page: Page, connector_id: str) -> Response:
    if not page.person.is_admin:
        await managed(page, connector_id)
    await page.core.setup.delete(connector_id, page.person)
    listing = ADMINS if page.person.is_admin else "/settings/connections"
    return page.redirect(listing, "The connector was deleted.")


def _new_address(typed: str, connector: Connector) -> str | None:
    """Return the typed URL, or None if it is still the redacted form of the saved one."""
    if typed == shown_url(connector.url):
        return None
    if HIDDEN in typed:
        raise Problem("Enter the whole address: … stands for a part that is secret.", field="url")
    return typed


def _lacking(page: Page, connector: Connector) -> list[str]:
    return connector.lacking_secrets(connector.open_secret(page.db.vault))
