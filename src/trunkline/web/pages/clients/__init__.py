"""The pages about a person's MCP clients: Settings › MCP clients, and the OAuth consent page."""

import json
import shlex
from typing import NamedTuple

from starlette.responses import Response

from trunkline.calls import clients, taint
from trunkline.calls.clients import Connected
from trunkline.clock import DAY
from trunkline.connectors import token_limits
from trunkline.gateway import oauth_grants, oauth_validation
from trunkline.gateway.oauth_clients import has_document
from trunkline.gateway.oauth_grants import AuthorizationRequest
from trunkline.gateway.oauth_validation import OAuthError
from trunkline.identity import teams, tokens
from trunkline.policy import Surface
from trunkline.web import Page, member_router

HERE = "/settings/clients"
LIFETIMES = {"7": "In 7 days", "30": "In 30 days", "90": "In 90 days", "365": "In a year"}

router = member_router(HERE)
consent_router = member_router("/authorize")


class Snippet(NamedTuple):
    """The configuration to paste into one MCP client, and where to paste it."""

    client: str
    where: str
    text: str


@router.get("")
async def listing(page: Page) -> Response:
    return page.render(
        "clients/list.html",
        clients=await page.db.read(clients.listed, page.person.id),
        workspaces=await _own_workspaces(page),
        snippets=_snippets(page.public_url + "/mcp"),
        lifetimes=LIFETIMES,
        now=page.core.clock.now(),
    )


@router.post("/tokens")
async def create_token(page: Page) -> Response:
    form = page.form
    surface = Surface(form.choice("surface", Surface.AGENT, Surface.NOTEBOOK))
    days = form.choice("days", *LIFETIMES, "never")
    token = await page.db.write(
        tokens.create,
        page.person.id,
        form.text("name"),
        surface=surface,
        workspace_id=form.text("workspace") or None,
        read_only=form.text("access") != "changes",
        list_all=form.flag("list_all"),
        only=await page.db.read(token_limits.checked, page.person.id, form.words("only") or None),
        lifetime=None if days == "never" else int(days) * DAY,
    )
    ready = _snippets(page.public_url + "/mcp", token)
    return page.render(
        "clients/token.html",
        name=form.text("name"),
        token=token,
        snippets=ready if surface is Surface.AGENT else None,
    )


@router.get("/{client_id}")
async def client(page: Page, client_id: str) -> Response:
    return page.render(
        "clients/client.html",
        client=await _own(page, client_id),
        destination=oauth_validation.destination,
        workspaces=await _own_workspaces(page),
        now=page.core.clock.now(),
    )


@router.post("/{client_id}/list-all")
async def list_all(page: Page, client_id: str) -> Response:
    await _own(page, client_id)
    await page.db.write(clients.set_list_all, page.person.id, client_id, page.form.flag("on"))
    return page.back("Saved. The client sees the change when it next lists its tools.")


@router.post("/{client_id}/clear")
async def clear_taint(page: Page, client_id: str) -> Response:
    await _own(page, client_id)
    await page.db.write(taint.clear, page.person.id, client_id)
    return page.back("The mark is cleared.")


@router.post("/{client_id}/waive")
async def waive(page: Page, client_id: str) -> Response:
    await _own(page, client_id)
    waived = page.form.flag("on")
    await page.db.write(taint.set_waived, page.person.id, client_id, waived)
    return page.back("The rule is waived for this client." if waived else "The rule applies again.")


@router.post("/{client_id}/revoke")
async def revoke(page: Page, client_id: str) -> Response:
    name = await page.db.write(clients.revoke_listed, page.person.id, client_id)
    return page.redirect(HERE, f"{name} can no longer act for you.")


@consent_router.get("")
async def consent_page(page: Page) -> Response:
    """Show the OAuth consent page.

    It needs a session, so an anonymous visitor cannot make Trunkline fetch a client's metadata.
    """
    request = await _identify(page)
    client, destination = request.client, oauth_validation.destination(request.redirect_uri)
    try:
        _, only_connector = request.terms()
    except OAuthError as error:
        if oauth_validation.is_loopback(request.redirect_uri):
            return page.leave(request.answer(error.fields()))
        # Anyone can register a redirect URI, so following it unasked would be an open redirect.
        return page.render(
            "clients/refused.html",
            status=400,
            message=error.message,
            destination=destination,
            way_back=request.answer(error.fields()),
        )
    return page.render(
        "clients/consent.html",
        client=client,
        publisher=oauth_validation.destination(client.id) if has_document(client.id) else None,
        destination=destination,
        on_device=oauth_validation.is_on_device(request.redirect_uri),
        only_connector=only_connector,
        connector_name=only_connector and await _granted_name(page, only_connector),
        workspaces=await _own_workspaces(page),
    )


@consent_router.post("")
async def decide(page: Page) -> Response:
    """Return to the client with an authorization code, or with `access_denied`."""
    request, form = await _identify(page), page.form
    if form.choice("decision", "allow", "cancel") == "cancel":
        return page.leave(request.answer({"error": "access_denied"}))
    read_only = form.choice("access", "changes", "reads") == "reads"
    workspace_id = form.text("workspace") or None
    code = await page.db.write(
        oauth_grants.issue_code, page.person.id, request, read_only, workspace_id
    )
    return page.leave(request.answer({"code": code}))


async def _own_workspaces(page: Page) -> dict[str, str]:
    theirs = await page.db.read(teams.of_person, page.person, "workspace")
    return {team.id: team.name for team in theirs}


def _snippets(url: str, token: str | None = None) -> list[Snippet]:
    """Return each client's configuration: with `token` if one is given, or else for OAuth."""
    header = f"Authorization: Bearer {token}"
    server = {"url": url} | ({"headers": {"Authorization": f"Bearer {token}"}} if token else {})
    command = ["claude", "mcp", "add", "--transport", "http", "--scope", "user", "trunkline", url]
    local = [
        Snippet(
            "Claude Code",
            "Run this in a terminal." + ("" if token else " Then type /mcp in Claude Code."),
            shlex.join([*command, "--header", header] if token else command),
        ),
        Snippet(
            "Cursor",
            "Add this to ~/.cursor/mcp.json.",
            json.dumps({"mcpServers": {"trunkline": server}}, indent=2),
        ),
        Snippet(
            "VS Code",
            "Run the command MCP: Open User Configuration, and add this.",
            json.dumps({"servers": {"trunkline": {"type": "http"} | server}}, indent=2),
        ),
    ]
    if token:
        where = "Choose Streamable HTTP, and give it this address and this header."
        return [*local, Snippet("Other", where, f"{url}\n{header}")]
    reach = " It calls from the internet, so this address must be public."
    return [
        *local,
        Snippet("Claude", "Under Customize › Connectors, add a custom connector." + reach, url),
        Snippet("ChatGPT", "Under Plugins, add a custom MCP server with OAuth." + reach, url),
    ]


async def _own(page: Page, client_id: str) -> Connected:
    return await page.db.read(clients.get, page.person.id, client_id)


async def _identify(page: Page) -> AuthorizationRequest:
    query = page.request.query_params.multi_items()
    return await oauth_grants.parse_request(
        page.db, page.features.client_documents, page.public_url, query
    )


async def _granted_name(page: Page, connector_id: str) -> str | None:
    """Return the connector's name if the person is granted it, and otherwise None.

    A connector that is not granted looks the same as one that does not exist.
    """
    connector = (await page.connectors()).get(connector_id)
    is_granted = connector and connector.granted_to(page.person)
    return connector.name if connector and is_granted else None
