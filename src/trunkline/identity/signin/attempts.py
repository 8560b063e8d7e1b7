"""One trip to the sign-in provider and back.

Nothing is stored. The state is signed for the browser that set out, and the nonce and the PKCE
verifier are derived from it. Signing in gives the browser a new id, so a state serves once.
"""

import base64
import hmac
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from trunkline.errors import Forbidden
from trunkline.identity.signin.provider import Provider
from trunkline.store import new_id
from trunkline.vault import Vault

LIFETIME = 1800
TICKET_LIFETIME = 600
NOT_THIS_BROWSER = "This sign-in was started in another browser, or is already finished."
TOO_SLOW = "This sign-in took too long. Start it again."


@dataclass(frozen=True)
class Attempt:
    state: str
    nonce: str
    verifier: str

    @property
    def next(self) -> str:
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
        if now > int(body.split(".")[1]) + LIFETIME:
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
    """A provider's verified answer, carried in the form on which the person confirms it."""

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


def _ticket_signature(vault: Vault, browser_id: str, provider: Provider, body: str) -> str:
    issued_by = [provider.endpoints.issuer, provider.client_id]
    return vault.fingerprint(["sign-in", "ticket", browser_id, *issued_by, body])
