"""Signing in through the OpenID Connect provider."""

from typing import Any

from starlette.responses import Response

from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import accounts
from trunkline.identity.signin import admission, oidc, passwords, provider, recovery, sessions
from trunkline.identity.signin.attempts import Attempt, Ticket
from trunkline.identity.signin.provider import Provider
from trunkline.web import Page, public_router
from trunkline.web.pages.signin.entering import arrival, enter
from trunkline.web.security import local_path

router = public_router()

CONFIRM = "signin/confirm.html"


@router.get("/signin/provider")
async def start(page: Page, next: str = "/", another_account: bool = False) -> Response:
    core = page.core
    attempt = Attempt.begin(core.vault, page.browser.id, local_path(next), core.clock.now())
    client = await _client(page)
    return page.leave(client.authorization_url(attempt, another_account=another_account))


@router.get(provider.CALLBACK_PATH)
async def finish(page: Page, state: str = "") -> Response:
    core, client, next = page.core, await _client(page), "/"
    try:
        attempt = Attempt.resume(core.vault, page.browser.id, state, core.clock.now())
        next = attempt.next
        claims = await client.claims(attempt, page.request.query_params, core.clock.now())
        entry = await page.db.write(
            admission.admit, client.provider, claims, arrival(page.browser.secret)
        )
    except admission.ConfirmationNeeded as needed:
        ticket = Ticket(claims, next, needed.person.id, core.clock.now())
        return page.render(CONFIRM, **await _confirmation(page, client.provider, ticket))
    except Problem as problem:
        return _refused(page, problem, next)
    return await enter(page, entry, next)


@router.post("/signin/provider/confirm")
async def confirm(page: Page) -> Response:
    core, saved = page.core, (await _client(page)).provider
    try:
        text = page.form.text("ticket")
        ticket = Ticket.verified(core.vault, page.browser.id, saved, text, core.clock.now())
    except Problem as problem:
        return _refused(page, problem, "/")
    try:
        proof = await _proof(page, ticket.person_id)
    except Problem as problem:
        return page.failed(problem, CONFIRM, **await _confirmation(page, saved, ticket))
    try:
        entry = await page.db.write(
            admission.admit, saved, ticket.claims, arrival(proof), confirmed=True
        )
    except Problem as problem:
        return _refused(page, problem, ticket.next)
    finally:
        if proof not in ("", page.browser.secret):
            await page.db.write(sessions.end, proof)
    return await enter(page, entry, ticket.next)


async def _proof(page: Page, person_id: str) -> str:
    """A session that the person holds by an earlier way in, or nothing if they go without."""
    match page.form.choice("proof", "password", "session", "none"):
        case "password":
            email = (await page.db.read(accounts.get, person_id)).email or ""
            password = page.form.raw("password")
            return await passwords.sign_in(page.db, email, password, page.client_address)
        case "session" if page.visitor is None:
            raise Forbidden("You have been signed out meanwhile.")
        case "session":
            return page.browser.secret
    return ""


async def _confirmation(page: Page, saved: Provider, ticket: Ticket) -> dict[str, Any]:
    return {
        "provider": saved,
        "person": await page.db.read(accounts.get, ticket.person_id),
        "signed_in": page.visitor is not None and page.visitor.id == ticket.person_id,
        "recoveries": await page.db.read(recovery.recent, ticket.person_id),
        "ticket": ticket.signed(page.core.vault, page.browser.id, saved),
    }


def _refused(page: Page, problem: Problem, next: str) -> Response:
    return page.render("signin/refused.html", status=403, message=problem.message, next=next)


async def _client(page: Page) -> oidc.Client:
    saved = await provider.saved.cached(page.core.cache)
    if saved is None:
        raise NotFound("No sign-in provider is set up. Sign in with your password.")
    return oidc.Client(page.core.egress, saved, page.public_url + provider.CALLBACK_PATH)
