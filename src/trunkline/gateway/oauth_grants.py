"""Check authorization requests, and issue, rotate and revoke codes and tokens.

Each consent is one row: first a code that works once, then a family of refresh tokens. A refresh
token is `<family>.<secret>`. The family finds the row, so any earlier token is recognised as a
replay, which ends the consent. Each secret is a keyed hash of the token before it, so refreshes
that race get the same token and a family never forks.
"""

import base64
import hashlib
import hmac
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trunkline.calls import taint
from trunkline.clock import DAY, HOUR
from trunkline.errors import Problem
from trunkline.gateway import client_governance, oauth_clients, oauth_validation
from trunkline.gateway.oauth_clients import Client, ClientDocuments
from trunkline.gateway.oauth_validation import OAuthError
from trunkline.identity import accounts, audit, consents, tokens
from trunkline.protocol import Json
from trunkline.store import Database, Tx
from trunkline.vault import digest, new_secret

CODE_SECONDS = 300
ACCESS_SECONDS = HOUR
IDLE_SECONDS = 90 * DAY
RACE_SECONDS = 30
_S256 = re.compile(r"[\w-]{43}", re.A)


@dataclass(frozen=True)
class AuthorizationRequest:
    """A request whose redirect URI is known to belong to its client, so it can be answered."""

    client: Client
    redirect_uri: str
    issuer: str
    parameters: dict[str, str]

    def terms(self) -> tuple[str, str | None]:
        """Return the code challenge, and the connector that the token is limited to, if any."""
        given = self.parameters.get
        if required(self.parameters, "response_type") != "code":
            raise OAuthError("unsupported_response_type", "The response_type must be code.")
        challenge = given("code_challenge", "")
        if given("code_challenge_method") != "S256" or not _S256.fullmatch(challenge):
            raise OAuthError("invalid_request", "The client must use PKCE, with the method S256.")
        return challenge, oauth_validation.connector_of(given("resource", self.issuer), self.issuer)

    def answer(self, fields: dict[str, str]) -> str:
        """Return the redirect that carries `fields` to the client, with `iss` (RFC 9207)."""
        state = {"state": self.parameters["state"]} if "state" in self.parameters else {}
        return oauth_validation.with_query(self.redirect_uri, fields | state | {"iss": self.issuer})


async def parse_request(
    db: Database, documents: ClientDocuments, issuer: str, query: Sequence[tuple[str, str]]
) -> AuthorizationRequest:
    """Find the client and its redirect URI. Never redirect an error (RFC 6749, 4.1.2.1)."""
    parameters = each_once(query)
    client_id = required(parameters, "client_id")
    if oauth_clients.has_document(client_id):
        client = await documents.get(client_id)
    else:
        client = await db.read(oauth_clients.registered, client_id)
    if len(client.redirect_uris) == 1:  # then `redirect_uri` is optional (OAuth 2.1, 4.1.1)
        parameters.setdefault("redirect_uri", client.redirect_uris[0])
    redirect_uri = required(parameters, "redirect_uri")
    if not oauth_validation.is_registered(redirect_uri, client.redirect_uris):
        raise OAuthError(
            "invalid_request",
            "The client asked for its answer at an address that it has not registered, "
            "so nothing was sent. Start again from the client.",
        )
    await db.read(client_governance.check, client_id, [redirect_uri])
    return AuthorizationRequest(client, redirect_uri, issuer, parameters)


def each_once(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Collect parameters, dropping empty ones and refusing repeated ones (RFC 6749, 3.1)."""
    given = [(name, value) for name, value in pairs if value]
    if len(parameters := dict(given)) < len(given):
        raise OAuthError("invalid_request", "The client sent a parameter more than once.")
    return parameters


def required(form: dict[str, str], name: str) -> str:
    if name not in form:
        raise OAuthError("invalid_request", f"The client's request has no {name}.")
    return form[name]


def issue_code(
    tx: Tx, person_id: str, request: AuthorizationRequest, read_only: bool, workspace_id: str | None
) -> str:
    """Record the person's consent, and return its authorization code."""
    challenge, only_connector = request.terms()
    person, client_id = accounts.get(tx, person_id), oauth_clients.caller_id(request.client.id)
    if workspace_id and workspace_id not in person.workspaces:
        raise Problem("You are not in that workspace.", field="workspace")
    earlier = [row for row in consents.live(tx, person_id) if row.client_id == client_id]
    # Drop any waiver from an expired consent: the person can no longer see it in Settings.
    if not earlier:
        taint.set_waived(tx, person_id, client_id, False)
    oauth_clients.mark_used(tx, request.client.id)
    code = new_secret()
    consents.add(
        tx,
        code_digest=digest(code),
        person_id=person_id,
        client_id=client_id,
        client_name=request.client.name,
        workspace_id=workspace_id,
        only_connector=only_connector,
        read_only=read_only,
        list_all=any(row.list_all for row in earlier),
        redirect_uri=request.redirect_uri,
        code_challenge=challenge,
        expires_at=tx.now + CODE_SECONDS,
    )
    audit.record(tx, "let a client act for", person.label, request.client.name)
    if only_connector:
        taint.share(tx, person_id, client_id)
    return code


def redeem(tx: Tx, client_id: str, form: dict[str, str], issuer: str) -> Json | OAuthError:
    """Exchange a code or a refresh token for new tokens.

    A replay is returned and not raised, so that the revocation it causes is committed.
    """
    grant_type = required(form, "grant_type")
    if grant_type == "authorization_code":
        row = _by_code(tx, client_id, form)
        refresh_token = f"{new_secret()}.{new_secret()}"
        is_unused = row.family_digest is None
    elif grant_type == "refresh_token":
        given = required(form, "refresh_token")
        row = _find(tx, client_id, family_digest=digest(_family(given)))
        refresh_token = f"{_family(given)}.{tx.vault.fingerprint(['refresh', given])}"
        is_unused = hmac.compare_digest(row.refresh_digest, digest(given))
    else:
        raise OAuthError("unsupported_grant_type", "Use authorization_code or refresh_token.")
    if not (is_unused or _was_just_issued(tx, row, refresh_token)):
        consents.end(tx, row)
        return _invalid("This was used before, so everything issued from it is now revoked.")
    client_governance.check(tx, client_id, [row.redirect_uri])
    resource = form.get("resource")
    if resource and oauth_validation.connector_of(resource, issuer) != row.only_connector:
        raise OAuthError("invalid_target", "The person allowed this client a different resource.")
    oauth_clients.mark_used(tx, client_id)
    if is_unused:
        family = digest(_family(refresh_token))
        consents.rotate(tx, row, family, digest(refresh_token), IDLE_SECONDS)
    return {
        "access_token": _access_token(tx, row),
        "token_type": "Bearer",
        "expires_in": ACCESS_SECONDS,
        "refresh_token": refresh_token,
    }


def revoke_token(tx: Tx, client_id: str, token: str) -> None:
    """Revoke a token (RFC 7009). An unknown token is ignored, and another client's is an error."""
    consent = consents.of_family(tx, digest(_family(token)))
    holder = consent.client_id if consent else tokens.client_of(tx, token)
    if holder not in (None, oauth_clients.caller_id(client_id)):
        raise OAuthError("invalid_grant", "This is another client's token, and is not revoked.")
    if consent:
        consents.end(tx, consent)
    elif holder:
        tokens.revoke_one(tx, token)


def delete_expired(tx: Tx) -> None:
    consents.delete_expired(tx)


def _by_code(tx: Tx, client_id: str, form: dict[str, str]) -> Any:
    """Find a code's consent. PKCE comes first, so replaying a stolen code revokes nothing."""
    row = _find(tx, client_id, code_digest=digest(required(form, "code")))
    hashed = hashlib.sha256(required(form, "code_verifier").encode()).digest()
    challenge = base64.urlsafe_b64encode(hashed).decode().rstrip("=")
    if not hmac.compare_digest(challenge, row.code_challenge):
        raise _invalid("The code_verifier does not match the challenge.")
    # With PKCE, `redirect_uri` may be left out (OAuth 2.1, 4.1.3), though RFC 6749 required it.
    if form.get("redirect_uri", row.redirect_uri) != row.redirect_uri:
        raise _invalid("The redirect_uri is not the one that the code was sent to.")
    return row


def _find(tx: Tx, client_id: str, **digests: str) -> Any:
    if row := consents.lock_unexpired(tx, oauth_clients.caller_id(client_id), **digests):
        return row
    raise _invalid("This is wrong, expired, revoked, or another client's.")


def _was_just_issued(tx: Tx, row: Any, refresh_token: str) -> bool:
    """Tell whether this repeats the last refresh, as the TypeScript SDK's parallel calls do."""
    is_recent = tx.now < row.expires_at - IDLE_SECONDS + RACE_SECONDS
    return is_recent and hmac.compare_digest(row.refresh_digest, digest(refresh_token))


def _access_token(tx: Tx, row: Any) -> str:
    try:
        return tokens.mint(tx, consents.caller_of(row), ACCESS_SECONDS)
    except Problem:
        raise _invalid("The person no longer has the access that they allowed.") from None


def _family(refresh_token: str) -> str:
    return refresh_token.partition(".")[0]


def _invalid(why: str) -> OAuthError:
    return OAuthError("invalid_grant", why + " Sign in again.")
