"""Handle each event sender's conventions: signatures, delivery ids and URL verification.

Header names are in lower case throughout.
"""

import hmac
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

from msgspec import Struct
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError
from starlette.responses import PlainTextResponse, Response

from trunkline.errors import Problem
from trunkline.protocol import decode_json

Scheme = Literal["standard", "hmac", "slack", "stripe"]
Headers = Mapping[str, str]

DEFAULT_HEADER = "X-Hub-Signature-256"
LONGEST_SECRET = 1000
TOLERANCE_SECONDS = 300  # how far a signed timestamp may be from now

# Headers whose value a sender repeats only when it retries. X-Request-Id, X-Webhook-Id and
# X-Gitlab-Event-UUID are left out: different events can share them, and would be dropped as
# repeats.
DELIVERY_HEADERS = (
    "webhook-id",
    "svix-id",
    "idempotency-key",
    "x-idempotency-key",
    "x-github-delivery",
    "x-atlassian-webhook-identifier",
    "x-shopify-webhook-id",
    "linear-delivery",
    "x-delivery-id",
)


class Signature(Struct, frozen=True):
    """How an inbox requires its sender to sign each post."""

    scheme: Scheme
    secret: str
    header: str = DEFAULT_HEADER  # the header that the `hmac` scheme reads


class BadSignature(Problem):
    pass


def checked_signature(scheme: str, secret: str, header: str = "") -> Signature:
    secret, header = secret.strip(), header.strip().removesuffix(":") or DEFAULT_HEADER
    if not 0 < len(secret) <= LONGEST_SECRET:
        raise Problem("Enter the signing secret that the sender uses.", field="secret")
    match scheme:
        case "hmac":
            if not re.fullmatch(r"[\w-]{1,100}", header, re.ASCII):
                raise Problem(f"Enter a header's name, such as {DEFAULT_HEADER}.", field="header")
            return Signature("hmac", secret, header)
        case "standard":
            try:
                Webhook(secret)
            except (ValueError, EmptyWebhookSecretError):
                raise Problem(
                    "A Standard Webhooks secret is base64, usually after whsec_. Copy it again.",
                    field="secret",
                ) from None
            return Signature("standard", secret)
        case "slack" | "stripe":
            return Signature(scheme, secret)
    raise Problem(f"Choose one of: {', '.join(get_args(Scheme))}.", field="scheme")


def verify(signature: Signature, headers: Headers, body: bytes, now: float) -> str:
    """Verify a post's signature, and return an id that a replay of the post cannot change.

    That is the message id under Standard Webhooks, and the event's id for Slack and Stripe, which
    sign each retry anew. Where there is none, it is the HMAC itself.
    """
    match signature.scheme:
        case "standard":
            return _verify_standard(signature.secret, headers, body)
        case "slack":
            time = headers.get("x-slack-request-timestamp", "")
            given = [headers.get("x-slack-signature", "").removeprefix("v0=")]
            signed = f"v0:{time}:".encode() + body
        case "stripe":
            items = headers.get("stripe-signature", "").split(",")
            pairs = [item.strip().partition("=")[::2] for item in items]
            time = dict(pairs).get("t", "")
            given = [value for key, value in pairs if key == "v1"]  # two during key rotation
            signed = f"{time}.".encode() + body
        case "hmac":
            value = headers.get(signature.header.lower(), "").strip().lower()
            if found := _matching_hmac(signature.secret, body, [value.removeprefix("sha256=")]):
                return found
            raise BadSignature(f"{signature.header} must hold the body's HMAC-SHA256, in hex.")
    sender = signature.scheme.title()
    if not (found := _matching_hmac(signature.secret, signed, given)):
        raise BadSignature(f"{sender}'s signature is missing, or was made with another secret.")
    if not (re.fullmatch("[0-9]{1,12}", time) and abs(now - int(time)) <= TOLERANCE_SECONDS):
        raise BadSignature(f"{sender}'s timestamp is more than five minutes from now.")
    return _event_id(headers, body) or found


def delivery_id(headers: Headers, body: bytes) -> str | None:
    """Return the id that the sender repeats when it retries this post, if it gives one."""
    in_header = next((headers[name] for name in DELIVERY_HEADERS if headers.get(name)), None)
    return in_header or _event_id(headers, body)


def challenge_response(query: Mapping[str, str], headers: Headers, body: bytes) -> Response | None:
    """Answer a post that only verifies the URL. Returns None for one that holds an event."""
    as_text = {"X-Content-Type-Options": "nosniff"}  # the response echoes untrusted text
    if "validationToken" in query and not body:  # Microsoft Graph
        return PlainTextResponse(query["validationToken"], headers=as_text)
    if b"url_verification" in body:  # Slack
        match _json(body):
            case {"type": "url_verification", "challenge": str(challenge)}:
                return PlainTextResponse(challenge, headers=as_text)
    # Asana's handshake, and the heartbeat that it sends every eight hours.
    from_asana = "x-hook-secret" in headers or "x-hook-signature" in headers
    if from_asana and (not body or _json(body) in ({}, {"events": []})):
        secret = headers.get("x-hook-secret")
        return Response(headers={"X-Hook-Secret": secret} if secret else None)
    return None


def _verify_standard(secret: str, headers: Headers, body: bytes) -> str:
    # Svix, which many services send through, uses the same scheme under its own names.
    renamed = {re.sub("^svix-", "webhook-", name): value for name, value in headers.items()}
    try:
        Webhook(secret).verify(body, renamed, json_parse=False)
    except WebhookVerificationError as error:
        raise BadSignature(f"The Standard Webhooks signature was refused: {error}.") from None
    return renamed["webhook-id"]


def _matching_hmac(secret: str, signed: bytes, given: list[str]) -> str | None:
    expected = hmac.new(secret.encode(), signed, "sha256").hexdigest()
    matches = any(hmac.compare_digest(each.encode(), expected.encode()) for each in given)
    return expected if matches else None


def _event_id(headers: Headers, body: bytes) -> str | None:
    """Return the event's id from the body, which is the only place Slack and Stripe put it."""
    if "x-slack-signature" in headers or "stripe-signature" in headers:
        match _json(body):
            case {"type": "event_callback", "event_id": str(event_id)}:
                return event_id
            case {"object": "event" | "v2.core.event", "id": str(event_id)}:
                return event_id
    return None


def _json(body: bytes) -> Any:
    try:
        return decode_json(body)
    except Problem:
        return None
