"""The bearer token with which the company's provider calls `/scim/v2`. There is one at a time."""

import hmac

from msgspec import Struct

from trunkline.identity import audit
from trunkline.settings import Section
from trunkline.store import Tx
from trunkline.vault import digest, new_secret

PATH = "/scim/v2"


class ScimToken(Struct, frozen=True):
    digest: str
    made_by: str
    made_at: float

    def matches(self, secret: str) -> bool:
        return hmac.compare_digest(self.digest, digest(secret))

    @property
    def actor(self) -> str:
        """Return the audit log's name for SCIM changes.

        It includes the token's creator, because people are told who changed their address.
        """
        return f"SCIM (token made by {self.made_by})"


saved = Section("scim", ScimToken)


def create(tx: Tx) -> str:
    """Return a new token, which replaces any earlier one. Only its digest is stored."""
    secret = "tls_" + new_secret()
    saved.write(tx, ScimToken(digest(secret), audit.actor.get(), tx.now))
    audit.record(tx, "made a token for", "SCIM")
    return secret


def revoke(tx: Tx) -> bool:
    """Turn SCIM off, and return whether it was on. The people and groups that it made stay."""
    if saved.read(tx) is None:
        return False
    saved.clear(tx)
    audit.record(tx, "revoked the token of", "SCIM")
    return True
