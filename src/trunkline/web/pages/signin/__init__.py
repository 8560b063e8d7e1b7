"""Sign in by password, one-time link or OpenID Connect, go to the start page, and sign out.

The one-time links are the first admin's setup link and invitations. A GET does not use a link up.
"""

from functools import partial
from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response

from trunkline.automations.suspension import suspend
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import (
    accounts,
    challenges,
    confirmations,
    invitations,
    oidc,
    passwords,
    provider,
    recovery,
    second_factor,
    sessions,
)
from trunkline.identity.challenges import Challenge
from trunkline.identity.oidc import Attempt, Ticket
from trunkline.identity.provider import Provider
from trunkline.identity.recovery import Arrival, Entry
from trunkline.web import Page, member_router, public_router
from trunkline.web.pages.signin.factor_pages import CODES, challenge_values, posted_challenge
from trunkline.web.security import local_path

CONFIRM, CHALLENGE = "signin/confirm.html", "signin/second_factor.html"

for_members = member_router()
router = public_router()


@for_members.get("/")
async def home(page: Page) -> Response:
    """Redirect to the chat if it is ready to use, or else to the page where setup continues."""
    can_chat = await page.features.assistant.model.choice() is not None
    if not page.person.is_admin:
        return page.redirect("/chat" if can_chat else "/settings/connections")
    is_set_up = can_chat and await page.connectors()
    return page.redirect("/chat" if is_set_up else "/admin/overview")


@router.get("/signin")
async def sign_in_page(page: Page, next: str = "/") -> Response:
    if page.visitor and not page.forms.failure:
        return page.redirect(next)
    return page.render(
        "signin/password.html",
        next=next,
        provider=await provider.saved.cached(page.core.cache),
        no_admin=await page.db.read(invitations.needs_first_admin),
    )


@router.post("/signin")
async def sign_in(page: Page) -> Response:
    email, password = page.form.text("email"), page.form.raw("password")
    next = page.form.text("next")
    try:
        session = await passwords.sign_in(
            page.db, email, password, page.client_address, page.browser.device
        )
    except passwords.SecondFactorNeeded as needed:
        return await _ask_for_code(page, await page.db.read(challenges.begin, needed.checked), next)
    return await _start_session(page, Entry(session), next)


@router.post("/signin/code")
async def sign_in_with_code(page: Page) -> Response:
    next = local_path(page.form.text("next"))
    try:
        challenge = posted_challenge(page)
        entry, codes = await challenges.answer(page.db, challenge, page.form.text("code"))
    except Forbidden as problem:
        return page.redirect("/signin?" + urlencode({"next": next}), problem.message, "warn")
    except Problem as problem:
        return page.failed(problem, CHALLENGE, next=next, **await challenge_values(page, challenge))
    if not codes:
        return await _start_session(page, entry, next)
    return page.render(CODES, codes=codes, next=next, warning=await _set_cookies(page, entry))


@router.post("/signout")
async def sign_out(page: Page) -> Response:
    await page.db.write(sessions.end, page.browser.secret)
    page.browser.replace_secret()
    next = local_path(page.form.text("next"), "")  # where to go after signing in as someone else
    return page.redirect(
        "/signin" + (f"?{urlencode({'next': next})}" if next else ""), "You are signed out."
    )


@router.get("/setup/{secret}")
async def first_admin_page(page: Page, secret: str) -> Response:
    named = await page.db.read(invitations.check_setup_link, secret)
    return page.render("signin/first_admin.html", named=named, shortest=passwords.SHORTEST)


@router.post("/setup/{secret}")
async def make_first_admin(page: Page, secret: str) -> Response:
    await page.db.read(invitations.check_setup_link, secret)
    email, name = page.form.text("email"), page.form.text("name")
    password_hash = await passwords.hash_new(page.form.raw("password"))
    entry = await page.db.write(
        invitations.accept_setup_link,
        secret,
        email,
        name,
        password_hash,
        Arrival(suspend, page.browser.secret),
    )
    return await _finish_link(page, entry)


@router.get("/invitation/{secret}")
async def invitation_page(page: Page, secret: str) -> Response:
    invitee = await page.db.read(invitations.invitee, secret)
    return page.render(
        "signin/invitation.html",
        invitee=invitee,
        returning=(await page.db.read(sessions.history, invitee.id)).last_at is not None,
        made_by=await page.db.read(passwords.link_maker, secret),
        is_recovery=await page.db.read(recovery.is_needed, invitee.id, page.browser.secret),
        needs_code=await page.db.read(invitations.needs_code, secret, page.browser.secret),
        resets_second_factor=await page.db.read(passwords.link_resets_second_factor, secret),
        must_use_provider=await page.db.read(confirmations.is_required, invitee),
        provider=await provider.saved.cached(page.core.cache),
        shortest=passwords.SHORTEST,
    )


@router.post("/invitation/{secret}")
async def accept_invitation(page: Page, secret: str) -> Response:
    invitee = await page.db.read(invitations.invitee, secret)
    password_hash = await passwords.hash_new(page.form.raw("password"))
    if code := page.form.text("code"):
        accept = partial(invitations.accept_with_code, secret=secret, password_hash=password_hash)
        return await _start_session(
            page, await challenges.with_code(page.db, invitee, code, accept)
        )
    name = page.form.text("name")
    entry = await page.db.write(
        invitations.accept, secret, name, password_hash, Arrival(suspend, page.browser.secret)
    )
    return await _finish_link(page, entry)


@router.get("/signin/provider")
async def start_oidc(page: Page, next: str = "/", another_account: bool = False) -> Response:
    core = page.core
    attempt = Attempt.begin(core.vault, page.browser.id, local_path(next), core.clock.now())
    client = await _oidc_client(page)
    return page.leave(client.authorization_url(attempt, another_account=another_account))


@router.get(provider.CALLBACK_PATH)
async def finish_oidc(page: Page, state: str = "") -> Response:
    core, client = page.core, await _oidc_client(page)
    try:
        attempt = Attempt.resume(core.vault, page.browser.id, state, core.clock.now())
    except Problem as problem:
        return _refused(page, problem, "/")
    next, claims = attempt.next, dict[str, Any]()
    try:
        claims, tokens = await client.redeem(attempt, page.request.query_params, core.clock.now())
        entry = await page.db.write(
            oidc.admit, client.provider, claims, Arrival(suspend, page.browser.secret), tokens
        )
    except oidc.ConfirmationNeeded as needed:
        ticket = Ticket(claims, tokens, next, needed.person.id, core.clock.now())
        return page.render(CONFIRM, **await _confirmation(page, client.provider, ticket))
    except Problem as problem:
        if retry := client.retry_after(attempt, problem):
            again = Attempt.begin(core.vault, page.browser.id, next, core.clock.now(), retry)
            return page.leave(client.authorization_url(again))
        await oidc.record_refusal(page.db, client.provider, claims, problem, page.client_address)
        return _refused(page, problem, next)
    return await _start_session(page, entry, next)


@router.post("/signin/provider/confirm")
async def confirm_oidc(page: Page) -> Response:
    """Link a provider identity to an existing person, with or without proof that it is theirs."""
    core, saved = page.core, (await _oidc_client(page)).provider
    try:
        text = page.form.text("ticket")
        ticket = Ticket.opened(core.vault, page.browser.id, saved, text, core.clock.now())
    except Problem as problem:
        return _refused(page, problem, "/")
    try:
        proof = await _proof(page, ticket.person_id)
    except Problem as problem:
        return page.failed(problem, CONFIRM, **await _confirmation(page, saved, ticket))
    try:
        entry = await page.db.write(
            oidc.admit, saved, ticket.claims, Arrival(suspend, proof), ticket.tokens, confirmed=True
        )
    except Problem as problem:
        await oidc.record_refusal(page.db, saved, ticket.claims, problem, page.client_address)
        return _refused(page, problem, ticket.next)
    finally:
        if proof not in ("", page.browser.secret):
            await page.db.write(sessions.end, proof)
    return await _start_session(page, entry, ticket.next)


async def _finish_link(page: Page, entry: Entry) -> Response:
    if challenge := await page.db.write(challenges.instead_of_session, entry):
        return await _ask_for_code(page, challenge, "/")
    return await _start_session(page, entry)


async def _ask_for_code(page: Page, challenge: Challenge, next: str) -> Response:
    return page.render(CHALLENGE, next=next, **await challenge_values(page, challenge))


async def _start_session(page: Page, entry: Entry, next: str = "/") -> Response:
    return page.redirect(next, await _set_cookies(page, entry), "warn")


async def _set_cookies(page: Page, entry: Entry) -> str | None:
    """Finish any kind of sign-in. Return a warning to show if it was an account recovery."""
    if page.visitor:
        await page.db.write(sessions.end, page.browser.secret)
    page.browser.replace_secret(entry.session)
    person_id = await page.db.read(sessions.owner, entry.session) or ""
    page.browser.remember_device(passwords.device_cookie(page.core.vault, person_id))
    if not entry.recovered:
        return None
    latest, *earlier = await page.db.read(recovery.recent, person_id)
    notice = (
        f"You signed in {latest.how}. To protect your accounts, your connections need "
        "reconnecting, your tokens have ended and your tasks are paused."
    )
    if earlier:
        notice += f" Before that, someone signed in as you {earlier[0].how}."
    return f"{notice} See Settings › Account."


async def _proof(page: Page, person_id: str) -> str:
    """Return a session secret that proves the user owns the existing account, or "" if none.

    The proof is their password, with any second factor, or this browser's current session.
    """
    match page.form.choice("proof", "password", "session", "none"):
        case "password":
            person = await page.db.read(accounts.get, person_id)
            password, code = page.form.raw("password"), page.form.text("code")
            return await challenges.prove(page.db, person, password, code, page.client_address)
        case "session" if page.visitor is None:
            raise Forbidden("You have been signed out meanwhile.")
        case "session":
            return page.browser.secret
    return ""


async def _confirmation(page: Page, saved: Provider, ticket: Ticket) -> dict[str, Any]:
    """Return the values that `confirm.html` needs."""
    return {
        "provider": saved,
        "person": await page.db.read(accounts.get, ticket.person_id),
        "signed_in": page.visitor is not None and page.visitor.id == ticket.person_id,
        "needs_code": (await page.db.read(second_factor.status, ticket.person_id)).is_on,
        "recoveries": await page.db.read(recovery.recent, ticket.person_id),
        "ticket": ticket.sealed(page.core.vault, page.browser.id, saved),
    }


def _refused(page: Page, problem: Problem, next: str) -> Response:
    return page.render("signin/refused.html", status=403, message=problem.message, next=next)


async def _oidc_client(page: Page) -> oidc.Client:
    saved = await provider.saved.cached(page.core.cache)
    if saved is None:
        raise NotFound("No sign-in provider is set up. Sign in with your password.")
    return oidc.Client(page.core.egress, saved, page.public_url + provider.CALLBACK_PATH)
