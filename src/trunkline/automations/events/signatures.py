"""The optional check that a post was signed by its sender."""

import hmac
import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from trunkline.errors import Problem

DEFAULT_HEADER = "X-Hub-Signature-256"
LONGEST_SECRET = 1000


class BadSignature(Problem):
    pass


class Signature(Struct, frozen=True):
    scheme: Literal["standard", "hmac"]
    secret: str
    header: str = DEFAULT_HEADER  # where `hmac` looks


def checked(scheme: str, secret: str, header: str = "") -> Signature:
    secret, header = secret.strip(), header.strip().removesuffix(":") or DEFAULT_HEADER
    if not 0 < len(secret) <= LONGEST_SECRET:
        raise Problem("Enter the signing secret that the sender uses.", field="secret")
    if scheme == "hmac":
        if not re.fullmatch(r"[\w-]{1,100}", header, re.ASCII):
            raise Problem(f"Enter a header's name, such as {DEFAULT_HEADER}.", field="header")
        return Signature("hmac", secret, header)
    if scheme != "standard":
        raise Problem("Choose standard or hmac.", field="scheme")
    try:
        Webhook(secret)
    except (ValueError, EmptyWebhookSecretError):
        message = "A Standard Webhooks secret is base64, usually after whsec_. Copy it again."
        raise Problem(message, field="secret") from None
    return Signature("standard", secret)


def verify(signature: Signature, headers: Mapping[str, str], body: bytes) -> str:
    """Checks a post's signature, and returns what a replay of that post cannot change.

    That is the message id under Standard Webhooks. A plain HMAC covers the body and no header, so
    there it is the HMAC itself. `headers` has its names in lower case.
    """
    if signature.scheme == "standard":
        # Svix, which many services send through, uses the same scheme under its own names.
        renamed = {re.sub("^svix-", "webhook-", name): value for name, value in headers.items()}
        try:
            Webhook(signature.secret).verify(body, renamed, json_parse=False)
        except WebhookVerificationError as error:
            raise BadSignature(f"The Standard Webhooks signature was refused: {error}.") from None
        return renamed["webhook-id"]
    given = headers.get(signature.header.lower(), "").strip().lower().removeprefix("sha256=")
    expected = hmac.new(signature.secret.encode(), body, "sha256").hexdigest()
    if not hmac.compare_digest(given.encode(), expected.encode()):
        raise BadSignature(f"{signature.header} must hold the body's HMAC-SHA256, in hex.")
    return expected
