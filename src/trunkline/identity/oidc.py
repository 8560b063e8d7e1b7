"""Sign in with OpenID Connect: run the authorization code flow, and match claims to a person."""

import base64
import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from trunkline.egress import Egress, clean_url
from trunkline.errors import Forbidden, Problem
from trunkline.identity import (
    accounts,
    audit,
    confirmations,
    invitations,
    passwords,
    provider_groups,
    provider_tokens,
    recovery,
    sessions,
)
from trunkline.identity import provider as identities
from trunkline.identity.accounts import Person
from trunkline.identity.names import CONTROLS, LONGEST_NAME, clean_email
from trunkline.identity.provider import GOOGLE, WELL_KNOWN, Endpoints, Provider, issuer_of, saved
from trunkline.identity.provider_requests import (
    ProviderError,
    cause_of,
    get_json,
    id_token_claims,
    request_tokens,
    with_user_info,
)
from trunkline.identity.provider_tokens import ProviderTokens
from trunkline.identity.recovery import Arrival, Entry, Way
from trunkline.identity.security_events import Failure, record_failure
from trunkline.identity.tables import provider_tokens as tokens_table
from trunkline.identity.tables import sign_ins
from trunkline.protocol import Json
from trunkline.store import Database, Tx, new_id
from trunkline.vault import Vault

ATTEMPT_LIFETIME = 1800
TICKET_LIFETIME = 600
NOT_THIS_BROWSER = "This sign-in was started in another browser, or is already finished."
TOO_SLOW = "This sign-in took too long. Start it again."


# A provider may refuse an optional scope that it lists: Keycloak does, if the client lacks it. So a
# sign-in is tried again without each of these sets in turn.
SCOPES_LEFT_OUT = ((), ("groups",), ("offline_access",), ("groups", "offline_access"))
SCOPE_ERRORS = ("invalid_scope", "not_allowed")
MICROSOFT = re.compile(r"https://[^/]*\b(microsoftonline|ciamlogin|b2clogin|windows)\.")


@dataclass(frozen=True)
class Attempt:
    """The state, nonce and PKCE verifier of one authorization request.

    Nothing is stored. The state is signed for the browser that started, and the other two are
    derived from it. Signing in gives the browser a new id, so a state works only once.
    """

    state: str
    nonce: str
    verifier: str

    @property
    def next(self) -> str:
        """Return the page to open after signing in."""
        return base64.urlsafe_b64decode(self.state.rpartition(".")[2] + "==").decode()

    @property
    def retry(self) -> int:
        """Return the index in `SCOPES_LEFT_OUT` of the scopes that this attempt omits."""
        return int(self.state.split(".")[-2])

    @classmethod
    def begin(cls, vault: Vault, browser_id: str, next: str, now: float, retry: int = 0) -> Self:
        # Some providers decode the state once too often, so it holds nothing that needs escaping.
        packed = base64.urlsafe_b64encode(next.encode()).decode().rstrip("=")
        return cls._derive(vault, browser_id, f"{new_id()}.{int(now)}.{retry}.{packed}")

    @classmethod
    def resume(cls, vault: Vault, browser_id: str, state: str, now: float) -> Self:
        body = state.partition(".")[2]
        attempt = cls._derive(vault, browser_id, body)
        if not hmac.compare_digest(attempt.state.encode(), state.encode()):
            raise Forbidden(NOT_THIS_BROWSER)
        if now > int(body.split(".")[1]) + ATTEMPT_LIFETIME:
            raise Forbidden(TOO_SLOW)
        return attempt

    @classmethod
    def _derive(cls, vault: Vault, browser_id: str, body: str) -> Self:
        signature, nonce, verifier = (
            vault.fingerprint(["sign-in", purpose, browser_id, body])
            for purpose in ("state", "nonce", "verifier")
        )
        return cls(f"{signature}.{body}", nonce, verifier)


class Ticket(msgspec.Struct, frozen=True):
    """A provider's verified answer, sealed to travel in the form that asks for confirmation."""

    claims: dict[str, Any]
    tokens: ProviderTokens
    next: str
    person_id: str
    issued_at: float

    def sealed(self, vault: Vault, browser_id: str, provider: Provider) -> str:
        return vault.seal_as_text(
            tokens_table.c.secret, _ticket_binding(browser_id, provider), self
        )

    @classmethod
    def opened(
        cls, vault: Vault, browser_id: str, provider: Provider, text: str, now: float
    ) -> Self:
        binding = _ticket_binding(browser_id, provider)
        if (ticket := vault.open_text(tokens_table.c.secret, binding, text, cls)) is None:
            raise Forbidden(NOT_THIS_BROWSER)
        if now > ticket.issued_at + TICKET_LIFETIME:
            raise Forbidden(TOO_SLOW)
        return ticket


async def discover(egress: Egress, text: str) -> Endpoints:
    """Fetch and check the discovery document of the issuer that an admin typed."""
    try:
        issuer = issuer_of(text)
        document = await get_json(egress, "discovery document", issuer + WELL_KNOWN)
        endpoints = msgspec.convert(document, Endpoints)
        if "{tenantid}" in endpoints.issuer:
            own = endpoints.issuer[:200].replace("{tenantid}", "<your tenant's ID>")
            raise Problem(f"That address speaks for every organization. Enter your own: {own}")
        if issuer_of(endpoints.issuer) != issuer:  # OpenID Connect Discovery 4.3
            raise Problem(f"The provider calls itself {endpoints.issuer[:200]}. Enter that issuer.")
        used = (endpoints.authorization_endpoint, endpoints.token_endpoint, endpoints.jwks_uri)
        for url in filter(None, (*used, endpoints.userinfo_endpoint)):
            if not clean_url(url).startswith("https:") and issuer.startswith("https:"):
                raise Problem(f"The provider names an endpoint without https: {url[:200]}")
    except msgspec.ValidationError as error:
        raise Problem(f"That is no OpenID Connect provider: {error}.", field="issuer") from None
    except Problem as problem:
        raise Problem(problem.message, field="issuer") from None
    return endpoints


@dataclass(frozen=True)
class Client:
    egress: Egress
    provider: Provider
    redirect_uri: str

    def authorization_url(self, attempt: Attempt, *, another_account: bool = False) -> str:
        """Return the URL to send the browser to. `another_account` forces a fresh login there."""
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        endpoints = self.provider.endpoints
        is_google = endpoints.issuer == GOOGLE
        optional = self._optional_scopes() - set(SCOPES_LEFT_OUT[attempt.retry])
        scopes = ["openid", "email", "profile", *sorted(optional)]
        # Providers must support "login" (OpenID Connect Core 15.1). For Google, use its account
        # chooser instead.
        prompts = ["select_account" if is_google else "login"] if another_account else []
        # A refresh token needs prompt=consent (Core 11). Entra issues refresh tokens without it,
        # and with it would block every user who is not allowed to grant consent.
        if is_google or ("offline_access" in scopes and not MICROSOFT.match(endpoints.issuer)):
            prompts.append("consent")
        url: str = prepare_grant_uri(
            endpoints.authorization_endpoint,
            self.provider.client_id,
            "code",
            self.redirect_uri,
            scopes,
            attempt.state,
            nonce=attempt.nonce,
            prompt=" ".join(prompts) or None,
            access_type="offline" if is_google else None,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
        )
        return url

    def retry_after(self, attempt: Attempt, problem: Problem) -> int | None:
        """Return the `retry` with which to start again if a scope was refused, or else None."""
        if not (isinstance(problem, ProviderError) and problem.code in SCOPE_ERRORS):
            return None
        later = range(attempt.retry + 1, len(SCOPES_LEFT_OUT))
        return next((n for n in later if self._optional_scopes() >= set(SCOPES_LEFT_OUT[n])), None)

    def _optional_scopes(self) -> set[str]:
        wanted = {"offline_access", "groups"} if self.provider.groups_claim else {"offline_access"}
        return wanted.intersection(self.provider.endpoints.scopes_supported)

    async def redeem(
        self, attempt: Attempt, answer: Mapping[str, str], now: float
    ) -> tuple[Json, ProviderTokens]:
        """Redeem the code in the callback's query, `answer`, for verified claims and tokens."""
        endpoints = self.provider.endpoints
        names_itself = "iss" in answer or endpoints.authorization_response_iss_parameter_supported
        if names_itself and answer.get("iss") != endpoints.issuer:  # RFC 9207, 2.4
            raise Problem("The answer does not name the provider that was asked. Tell an admin.")
        if "code" not in answer:
            message = f"The provider did not sign you in ({cause_of(answer) or 'no reason'})."
            raise ProviderError(message, answer.get("error"))
        grant = {
            "grant_type": "authorization_code",
            "code": answer["code"],
            "code_verifier": attempt.verifier,
            "redirect_uri": self.redirect_uri,
        }
        response = await request_tokens(self.egress, self.provider, grant)
        keys = await get_json(self.egress, "keys", endpoints.jwks_uri)
        claims = id_token_claims(self.provider, response, keys, now, attempt.nonce)
        tokens = ProviderTokens.issued(self.provider, response, claims, now)
        return await with_user_info(self.egress, self.provider, claims, tokens.access_token), tokens


class ConfirmationNeeded(Exception):
    """The person must confirm a new provider account with their existing session or password."""

    def __init__(self, person: Person) -> None:
        self.person = person


def admit(
    tx: Tx,
    provider: Provider,
    claims: Mapping[str, Any],
    arrival: Arrival,
    tokens: ProviderTokens | None = None,
    *,
    confirmed: bool = False,
) -> Entry:
    """Start a session for the person whom the claims name.

    An existing session counts as proof of identity only once the person has `confirmed`. Otherwise
    an admin could set up a provider that answers without a prompt, and use a link to send the
    person's signed-in browser through it.
    """
    audit.actor.set("Sign-in provider")
    issuer, subject = provider.endpoints.issuer, _subject(claims)
    name = claims.get("name")
    name = CONTROLS.sub(" ", name[:LONGEST_NAME]) if isinstance(name, str) else ""
    email, is_verified = _address(provider, claims)
    person = _match(tx, provider, subject, email, name)
    if not person.active:
        raise Forbidden(sessions.DEACTIVATED)
    sessions.lock_sign_ins(tx, person.id)
    past, recovered = sessions.history(tx, person.id), False
    signed_in = sessions.owner(tx, arrival.session) == person.id
    if past.last_at is None:
        passwords.revoke_links(tx, person.id)  # their unused invitation must stop working
    elif new_way := _new_way(tx, provider, subject, person, signed_in, is_verified):
        if not confirmed and (signed_in or past.has_password):
            raise ConfirmationNeeded(person)
        recovered = recovery.unless_proven(tx, person, arrival, *new_way)
    identities.bind_identity(tx, person.id, issuer, subject, provider.client_id)
    session = sessions.start(tx, person.id)
    tx.upsert(sign_ins, person_id=person.id, used_provider=True, address_changed_by=None)
    confirmations.confirm(tx, person.id)
    if tokens:
        provider_tokens.store(tx, person.id, tokens)
    if not person.name:
        accounts.update(tx, person.id, name=name)
    if provider.groups_claim:
        provider_groups.apply_claim(tx, person.id, provider.groups_claim, claims)
    return Entry(session, recovered)


async def record_refusal(
    db: Database, provider: Provider, claims: Mapping[str, Any], problem: Problem, address: str
) -> None:
    """Add a failed sign-in to the audit stream. `claims` is empty if the provider gave none."""
    if not claims:
        # The error code arrives through the browser, so log it only if it is well formed.
        code = re.fullmatch(r"[a-z_]{1,60}", str(getattr(problem, "code", None) or ""))
        error = code[0] if code else None
        await record_failure(db, Failure.PROVIDER_REFUSED, None, address, error=error)
        return
    email = CONTROLS.sub(" ", str(claims.get("email") or "")[:LONGEST_NAME]) or None
    person = await db.read(_named_by, provider, claims)
    reason = Failure.DEACTIVATED if person and not person.active else Failure.NOT_ADMITTED
    await record_failure(db, reason, person.id if person else None, address, email=email)


def _named_by(tx: Tx, provider: Provider, claims: Mapping[str, Any]) -> Person | None:
    """Find the person whom refused claims name, by subject or else by address."""
    with suppress(Problem):
        if known := identities.identity_by_subject(tx, provider.endpoints.issuer, _subject(claims)):
            return accounts.get(tx, known.person_id)
        return accounts.find(tx, _address(provider, claims)[0])
    return None


def remove_provider(tx: Tx) -> None:
    if provider := saved.read(tx):
        tx.lock("admins")
        saved.clear(tx)
        identities.pin_issuer(tx, provider.endpoints.issuer)
        confirmations.release_everyone(tx)
        if invitations.needs_first_admin(tx):
            raise Problem("No admin has a password. Make yourself a link under People first.")
        audit.record(tx, "removed the sign-in provider", provider.endpoints.issuer)


def _ticket_binding(browser_id: str, provider: Provider) -> str:
    return f"ticket {browser_id} {provider.endpoints.issuer} {provider.client_id}"


def _match(tx: Tx, provider: Provider, subject: str, email: str, name: str) -> Person:
    """Return the person with this subject, or else with this address, or else a new member."""
    if provider.domains and email.partition("@")[2] not in provider.domains:
        raise Forbidden(f"{email} is not at an allowed domain. Use your work account.")
    if known := identities.identity_by_subject(tx, provider.endpoints.issuer, subject):
        return accounts.get(tx, known.person_id)
    person = accounts.find(tx, email)
    if person is None and not provider.domains:
        raise Forbidden(f"{email} has not been invited. Ask an admin to invite you.")
    return person or accounts.add(tx, email, name=name)


def _new_way(
    tx: Tx, provider: Provider, subject: str, person: Person, signed_in: bool, is_verified: bool
) -> tuple[Way, str | None] | None:
    """Return the sign-in route that is new for this person, and who arranged it.

    Return None if the person has used this provider account before and it is still trusted.

    Raise if the address now belongs to a different account at the same provider.
    """
    held = identities.identity_of_person(tx, person.id, provider.endpoints.issuer)
    if held and (held.subject == subject or (held.subject is None and is_verified)):
        return None if held.trusted else (Way.RETURN, None)
    if changed_by := sessions.history(tx, person.id).address_changed_by:
        return Way.ADDRESS, changed_by
    if held and held.client_id == provider.client_id and not signed_in:
        raise Forbidden(
            f"{person.email} belongs here to another account at {provider.name}. If the address "
            "has passed to you, ask an admin to delete its earlier holder. If your account there "
            "was made anew, ask for a password link, then choose the provider under Settings › "
            "Account."
        )
    return Way.PROVIDER, provider.set_by


def _subject(claims: Mapping[str, Any]) -> str:
    subject = claims.get("sub")
    if not isinstance(subject, str) or not 0 < len(subject) <= 255 or CONTROLS.search(subject):
        raise Forbidden("The provider sent no usable subject (sub). Tell an admin.")
    return subject


def _address(provider: Provider, claims: Mapping[str, Any]) -> tuple[str, bool]:
    """Return the person's address, and whether the provider marks it as verified.

    An unverified address is accepted only with `trust_email`. So is the sign-in name of an Entra
    account that has no mailbox.
    """
    names = ("email", "upn", "preferred_username") if provider.trust_email else ("email",)
    name = next((n for n in names if isinstance(claims.get(n), str) and "@" in claims[n]), None)
    if name is None:
        raise Forbidden(
            "The provider sent no email address. An admin must let it send one, or trust it for "
            "your domain."
        )
    email = clean_email(claims[name])
    # Case folding turns the Kelvin sign into k, which would match somebody else's account.
    if email.isascii() and not claims[name].isascii():
        raise Forbidden(
            f"The provider sent an address that only looks like {email}. Tell an admin."
        )
    verified = claims.get("email_verified", claims.get("xms_edov"))
    # Cognito and Entra may send the claim as a string.
    is_verified = name == "email" and str(verified).lower() in ("true", "1")
    if verified is None and not provider.trust_email:
        raise Forbidden(
            f"The provider did not say whether {email} is verified. An admin must let it send "
            "email_verified or, at Microsoft Entra, the optional claim xms_edov, or trust it for "
            "your domain."
        )
    if not (is_verified or provider.trust_email):
        raise Forbidden(f"The provider has not verified {email}. Verify it there and try again.")
    # Anyone can keep a personal Google account on a work address after leaving the company.
    is_personal = provider.endpoints.issuer == GOOGLE and not claims.get("hd")
    if is_personal and not email.endswith("@gmail.com"):
        raise Forbidden(f"{email} is a personal Google account. Use your company's account.")
    return email, is_verified
