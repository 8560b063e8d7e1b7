"""Sign in with OpenID Connect: run the authorization code flow, then match the claims to a person.

Authlib validates the ID token, and is imported on first use.
"""

import base64
import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote_plus, urlencode

import msgspec
from sqlalchemy import select

from trunkline.egress import Egress, Reach, clean_url
from trunkline.errors import Forbidden, Problem
from trunkline.identity import accounts, audit, invitations, passwords, recovery, sessions, teams
from trunkline.identity import provider as identities
from trunkline.identity.accounts import Person
from trunkline.identity.names import LONGEST_NAME, clean_email
from trunkline.identity.provider import GOOGLE, WELL_KNOWN, Endpoints, Provider, issuer_of, saved
from trunkline.identity.recovery import Arrival, Entry, Way
from trunkline.identity.tables import sign_ins
from trunkline.protocol import Json
from trunkline.store import Tx, new_id
from trunkline.vault import Vault

ATTEMPT_LIFETIME = 1800
TICKET_LIFETIME = 600
NOT_THIS_BROWSER = "This sign-in was started in another browser, or is already finished."
TOO_SLOW = "This sign-in took too long. Start it again."


# Public-key algorithms only: never "none", and never one keyed by the client secret.
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
CLOCK_SKEW = 120


CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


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

    @classmethod
    def begin(cls, vault: Vault, browser_id: str, next: str, now: float) -> Self:
        # Some providers decode the state once too often, so it holds nothing that needs escaping.
        packed = base64.urlsafe_b64encode(next.encode()).decode().rstrip("=")
        return cls._derive(vault, browser_id, f"{new_id()}.{int(now)}.{packed}")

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
    """Verified claims, signed so that they can travel in the form that asks for confirmation."""

    claims: dict[str, Any]
    next: str
    person_id: str
    issued_at: float

    def signed(self, vault: Vault, browser_id: str, provider: Provider) -> str:
        body = base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()
        return f"{_ticket_signature(vault, browser_id, provider, body)}.{body}"

    @classmethod
    def verified(
        cls, vault: Vault, browser_id: str, provider: Provider, text: str, now: float
    ) -> Self:
        signature, _, body = text.partition(".")
        expected = _ticket_signature(vault, browser_id, provider, body)
        if not hmac.compare_digest(signature.encode(), expected.encode()):
            raise Forbidden(NOT_THIS_BROWSER)
        ticket = msgspec.json.decode(base64.urlsafe_b64decode(body), type=cls)
        if now > ticket.issued_at + TICKET_LIFETIME:
            raise Forbidden(TOO_SLOW)
        return ticket


async def discover(egress: Egress, text: str) -> Endpoints:
    """Fetch and check the discovery document of the issuer that an admin typed."""
    try:
        issuer = issuer_of(text)
        document = await _json(egress, "discovery document", issuer + WELL_KNOWN)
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
        scopes = ["openid", "email", "profile"]
        if self.provider.groups_claim and "groups" in endpoints.scopes_supported:
            scopes.append("groups")
        # Providers must support "login" (OpenID Connect Core 15.1); Google has its chooser.
        prompt = "select_account" if endpoints.issuer == GOOGLE else "login"
        url: str = prepare_grant_uri(
            endpoints.authorization_endpoint,
            self.provider.client_id,
            "code",
            self.redirect_uri,
            scopes,
            attempt.state,
            nonce=attempt.nonce,
            prompt=prompt if another_account else None,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
        )
        return url

    async def claims(self, attempt: Attempt, answer: Mapping[str, str], now: float) -> Json:
        """Redeem the code in the callback's query, `answer`, and return the verified claims."""
        endpoints = self.provider.endpoints
        names_itself = "iss" in answer or endpoints.authorization_response_iss_parameter_supported
        if names_itself and answer.get("iss") != endpoints.issuer:  # RFC 9207, 2.4
            raise Problem("The answer does not name the provider that was asked. Tell an admin.")
        if "code" not in answer:
            raise Problem(f"The provider did not sign you in ({_cause(answer) or 'no reason'}).")
        tokens = await self._redeem(answer["code"], attempt.verifier)
        keys = await _json(self.egress, "keys", endpoints.jwks_uri)
        claims = self._verified(tokens, keys, attempt.nonce, now)
        wanted = {"email", "email_verified", self.provider.groups_claim} - {""}
        if not endpoints.userinfo_endpoint or wanted <= claims.keys():
            return claims
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        more = await _json(self.egress, "user info", endpoints.userinfo_endpoint, bearer)
        if more.get("sub") != claims["sub"]:  # OpenID Connect Core 5.3.2
            raise Problem("The provider's user info is about someone else.")
        if claims.get("email") != more.get("email"):
            unused = more if "email" in claims else claims
            for verdict in ("email_verified", "xms_edov"):  # they speak of another address
                unused.pop(verdict, None)
        return more | claims

    async def _redeem(self, code: str, verifier: str) -> Json:
        provider, endpoints = self.provider, self.provider.endpoints
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
            "redirect_uri": self.redirect_uri,
        }
        if "client_secret_basic" in endpoints.token_endpoint_auth_methods_supported:
            pair = f"{quote_plus(provider.client_id)}:{quote_plus(provider.client_secret)}"
            headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
        else:
            form |= {"client_id": provider.client_id, "client_secret": provider.client_secret}
        body = urlencode(form).encode()
        return await _json(self.egress, "tokens", endpoints.token_endpoint, headers, body)

    def _verified(self, tokens: Json, keys: Any, nonce: str, now: float) -> Json:
        from authlib.oidc.core import CodeIDToken
        from joserfc import jwt
        from joserfc.errors import JoseError
        from joserfc.jwk import KeySet
        from joserfc.jws import JWSRegistry

        client_id, issuer = self.provider.client_id, self.provider.endpoints.issuer
        issuers = [issuer, "accounts.google.com"] if issuer == GOOGLE else [issuer]
        expected = {
            "iss": {"essential": True, "values": issuers},
            # Further audiences pass where `azp` is this client: ZITADEL adds its project.
            "aud": {"essential": True, "value": client_id},
        }
        sent = {"nonce": nonce, "client_id": client_id, "access_token": tokens.get("access_token")}
        registry = JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
        try:
            token = jwt.decode(tokens["id_token"], KeySet.import_key_set(keys), registry=registry)
            CodeIDToken(token.claims, token.header, expected, sent).validate(int(now), CLOCK_SKEW)
        except (JoseError, KeyError, TypeError, ValueError) as error:
            cause = str(error)[:100] if isinstance(error, JoseError) else "malformed"
            raise Problem(
                f"The provider's ID token is not valid ({cause}). Tell an admin."
            ) from None
        return token.claims


class ConfirmationNeeded(Exception):
    """The provider's account is new to this person, who can prove an earlier way to sign in."""

    def __init__(self, person: Person) -> None:
        self.person = person


def admit(
    tx: Tx,
    provider: Provider,
    claims: Mapping[str, Any],
    arrival: Arrival,
    *,
    confirmed: bool = False,
) -> Entry:
    """Start a session for the person whom the claims name.

    An existing session counts as proof only once the person has `confirmed`. Any link can send a
    browser through a provider that answers at once, and an admin can set up such a provider.
    """
    audit.actor.set("Sign-in provider")
    issuer, subject = provider.endpoints.issuer, _subject(claims)
    name = claims.get("name")
    name = CONTROLS.sub(" ", name[:LONGEST_NAME]) if isinstance(name, str) else ""
    person = _match(tx, provider, subject, _verified_email(provider, claims), name)
    if not person.active:
        raise Forbidden(sessions.DEACTIVATED)
    sessions.lock_sign_ins(tx, person.id)
    past, recovered = sessions.history(tx, person.id), False
    signed_in = sessions.owner(tx, arrival.session) == person.id
    if past.last_at is None:
        passwords.revoke_links(tx, person.id)  # an invitation that was not needed must not linger
    elif new_way := _new_way(tx, provider, subject, person, signed_in):
        if not confirmed and (signed_in or past.has_password):
            raise ConfirmationNeeded(person)
        recovered = recovery.unless_proven(tx, person, arrival, *new_way)
    identities.bind_identity(tx, person.id, issuer, subject, provider.client_id)
    session = sessions.start(tx, person.id)
    tx.upsert(sign_ins, person_id=person.id, used_provider=True, address_changed_by=None)
    if not person.name:
        accounts.update(tx, person.id, name=name)
    if provider.groups_claim:
        _apply_groups(tx, person, provider.groups_claim, claims)
    return Entry(session, recovered)


def remove_provider(tx: Tx) -> None:
    if provider := saved.read(tx):
        tx.lock("admins")
        saved.clear(tx)
        identities.pin_issuer(tx, provider.endpoints.issuer)
        tx.execute(sign_ins.update().values(used_provider=False))
        if invitations.needs_first_admin(tx):
            raise Problem("No admin has a password. Make yourself a link under People first.")
        audit.record(tx, "removed the sign-in provider", provider.endpoints.issuer)


def _ticket_signature(vault: Vault, browser_id: str, provider: Provider, body: str) -> str:
    issued_by = [provider.endpoints.issuer, provider.client_id]
    return vault.fingerprint(["sign-in", "ticket", browser_id, *issued_by, body])


async def _json(
    egress: Egress,
    what: str,
    url: str,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
) -> Json:
    headers = {"Accept": "application/json", **(headers or {})}
    method = "POST" if body else "GET"
    answer = await egress.fetch(method, url, reach=Reach.ANY, headers=headers, body=body)
    try:
        document = msgspec.json.decode(answer.body, type=Json)
    except (msgspec.DecodeError, RecursionError):
        document = {}
    if answer.status == 200 and document:
        return document
    if document.get("error") == "invalid_client":
        raise Problem("The provider refused Trunkline's client ID or secret. Tell an admin.")
    cause = _cause(document) or f"HTTP {answer.status}"
    raise Problem(f"The provider gave no {what} at {url} ({cause}).")


def _cause(answer: Mapping[str, object]) -> str:
    said = (answer.get("error"), answer.get("error_description"))
    return ": ".join(str(part)[:200] for part in said if part)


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
    tx: Tx, provider: Provider, subject: str, person: Person, signed_in: bool
) -> tuple[Way, str | None] | None:
    """Return how this sign-in is new for the person and who arranged that, or None if it is not.

    Refuse a different account that has been given their address at the same provider.
    """
    held = identities.identity_of_person(tx, person.id, provider.endpoints.issuer)
    if held and held.subject in (subject, None):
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


def _verified_email(provider: Provider, claims: Mapping[str, Any]) -> str:
    if not isinstance(claims.get("email"), str):
        raise Forbidden("The provider sent no email address. An admin must let it send one.")
    email = clean_email(claims["email"])
    # Case folding turns the Kelvin sign into k, which would match somebody else's account.
    if email.isascii() and not claims["email"].isascii():
        raise Forbidden(
            f"The provider sent an address that only looks like {email}. Tell an admin."
        )
    verified = claims.get("email_verified", claims.get("xms_edov"))
    if verified is None:
        raise Forbidden(
            f"The provider did not say whether {email} is verified. An admin must let it send "
            "email_verified or, at Microsoft Entra, the optional claim xms_edov."
        )
    if str(verified).lower() not in ("true", "1"):  # Cognito and Entra may send it as text
        raise Forbidden(f"The provider has not verified {email}. Verify it there and try again.")
    # Anyone can keep a personal Google account on a work address after leaving the company.
    is_personal = provider.endpoints.issuer == GOOGLE and not claims.get("hd")
    if is_personal and not email.endswith("@gmail.com"):
        raise Forbidden(f"{email} is a personal Google account. Use your company's account.")
    return email


def _apply_groups(tx: Tx, person: Person, claim: str, claims: Mapping[str, Any]) -> None:
    """Replace the person's groups with those in the groups claim.

    Okta and Keycloak omit the claim when it would be empty. So a missing claim means no groups for
    someone who had it last time, and for anyone else that their groups are managed in Trunkline.
    """
    names = claims.get(claim)
    names = [names] if isinstance(names, str) else names
    had_claim = tx.scalar(select(sign_ins.c.had_groups_claim).filter_by(person_id=person.id))
    tx.upsert(sign_ins, person_id=person.id, had_groups_claim=isinstance(names, list))
    if isinstance(names, list):
        texts = {name for name in names if isinstance(name, str) and name.strip()}
        # Tidied or cut, such a name could become that of another group.
        named = (name for name in texts if len(name) <= LONGEST_NAME and not CONTROLS.search(name))
        wanted = {teams.ensure(tx, "group", name): False for name in sorted(named)}
        teams.set_for_person(tx, person.id, "group", wanted)
    elif had_claim:
        teams.set_for_person(tx, person.id, "group", {})
    # Past 200 groups, Entra only says where they could be fetched (OpenID Connect Core 5.6.2).
    if claim in (claims.get("_claim_names") or ()):
        remedy = "They have too many. Have the provider send only those assigned to Trunkline."
        audit.record(tx, "withheld the groups of", person.label, remedy)
