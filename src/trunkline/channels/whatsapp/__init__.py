"""The WhatsApp channel: a business phone number on Meta's Cloud API."""

import hmac
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Struct, field

from trunkline.channels.channel import (
    Bounce,
    Channel,
    Message,
    Rejected,
    Setup,
    Throttled,
    TryLater,
    same_secret,
)
from trunkline.clock import HOUR
from trunkline.connectors.auth import clean_token
from trunkline.egress import Fetched
from trunkline.errors import Problem
from trunkline.identity.chat_links import Account
from trunkline.policy import Surface
from trunkline.settings import Section

# Meta sends most errors as HTTP 400, so they are classified by Meta's own error code.
_WAITS = {4: 60, 80007: 60, 130429: 2, 131056: 6}
_TRANSIENT = (1, 2, 131000, 131016, 131057, 133004)
# The number is blocked, locked, unpaid or unregistered. No message is sent until an admin acts.
_NUMBER_BARRED = (368, 131031, 131037, 131042, 131045, 131048, 131064, 133010)
_BAD_TOKEN = (0, 3, 10, 190, 131005, *range(200, 300))
_WINDOW_CLOSED = 131047
_IGNORED_TYPES = ("reaction", "system", "request_welcome")


class Number(Setup, frozen=True):
    token: str
    app_secret: str


class WhatsApp(Channel[Number]):
    surface = Surface.WHATSAPP
    operator = "Meta"
    requirements = "Takes a Meta business app and a public https address."
    fields = MappingProxyType({"token": str, "phone_number_id": str, "app_secret": str})
    section = Section("whatsapp", Number)
    api = "https://graph.facebook.com/v25.0"
    pause = 1.0
    window = 24 * HOUR - 60  # Meta's 24 hours, less a minute for the message to arrive
    bounces = True

    @property
    def verify_token(self) -> str:
        """The token for Meta's webhook verification. It grants nothing else, so it may be shown."""
        return self.core.vault.fingerprint("whatsapp verify token")[:32]

    async def prepare(self, entered: Mapping[str, str], saved: Number | None) -> Number:
        number_id = entered.get("phone_number_id", "").strip() or (saved.bot_id if saved else "")
        if not re.fullmatch(r"[0-9]{1,30}", number_id):
            message = "Enter the phone number ID from API Setup: digits, and not the number itself."
            raise Problem(message, field="phone_number_id")
        token = _secret(entered, saved, "token", "access token")
        app_secret = _secret(entered, saved, "app_secret", "app secret")
        handle = await self._look_up(number_id, token, app_secret)
        return Number(bot_id=number_id, handle=handle, token=token, app_secret=app_secret)

    async def check(self, setup: Number) -> str:
        handle = await self._look_up(setup.bot_id, setup.token, setup.app_secret)
        return f"WhatsApp accepts the token and app secret for {handle}."

    def challenge(self, query: Mapping[str, str]) -> str | None:
        is_ours = same_secret(query.get("hub.verify_token", ""), self.verify_token)
        return (
            query.get("hub.challenge") if is_ours and query.get("hub.mode") == "subscribe" else None
        )

    def is_authentic(self, setup: Number, headers: Mapping[str, str], body: bytes) -> bool:
        expected = "sha256=" + _signature(setup.app_secret, body)
        return same_secret(headers.get("x-hub-signature-256", ""), expected)

    def read(self, setup: Number, body: bytes) -> list[Message | Bounce]:
        return items_in(body, setup.bot_id)

    async def send(self, setup: Number, account: Account, text: str, part_id: str = "") -> None:
        message = {
            "messaging_product": "whatsapp",
            "recipient_type": "individual",
            "to" if account.id.isdigit() else "recipient": account.id,
            "type": "text",
            "text": {"body": text, "preview_url": False},
        }
        if part_id:
            message["biz_opaque_callback_data"] = part_id  # comes back if the message bounces
        body = msgspec.json.encode(message)
        await self._call("POST", f"/{setup.bot_id}/messages", setup.token, body)

    def deep_link(self, setup: Number, code: str) -> str:
        return f"https://wa.me/{re.sub('[^0-9]', '', setup.handle)}?text=link%20{code}"

    async def _look_up(self, number_id: str, token: str, app_secret: str) -> str:
        # `appsecret_proof` makes Meta check the app secret too. With a wrong secret, every webhook
        # delivery would fail its signature check.
        proof = _signature(app_secret, token.encode())
        path = f"/{number_id}?fields=display_phone_number&appsecret_proof={proof}"
        try:
            return str((await self._call("GET", path, token))["display_phone_number"])
        except Rejected as rejection:
            if "appsecret_proof" in rejection.message:
                message = "This is not the secret of the app that the access token was made for."
                raise Problem(message, field="app_secret") from None
            message = f"The token reaches no phone number with this ID. {rejection.message}"
        except KeyError:
            message = "This ID is not that of a phone number. Copy it again from API Setup."
        raise Problem(message, field="phone_number_id")

    async def _call(
        self, method: str, path: str, token: str, body: bytes | None = None
    ) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {token}"}
        return _result_of(await self.request(method, path, body, headers))


def _secret(entered: Mapping[str, str], saved: Number | None, field: str, name: str) -> str:
    if text := entered.get(field, "").strip() or getattr(saved, field, ""):
        return clean_token(text, field)
    raise Problem(f"Enter the {name}.", field=field)


def _signature(app_secret: str, signed: bytes) -> str:
    return hmac.digest(app_secret.encode(), signed, "sha256").hex()


class _Error(Struct):
    code: int
    message: str = ""
    title: str = ""
    error_data: Any = None

    @property
    def sentence(self) -> str:
        if self.code == _WINDOW_CLOSED:
            return "WhatsApp delivers only within 24 hours of your last message."
        # Prefer `details`, which says what is wrong. `message` only names the error code.
        details = self.error_data.get("details") if isinstance(self.error_data, dict) else None
        said = str(details or self.message or self.title)
        return f"WhatsApp said: {said[:300]} (error {self.code})"


class _Message(Struct):
    id: str
    timestamp: int
    type: str
    phone: str | None = field(name="from", default=None)
    from_user_id: str | None = None
    group_id: str | None = None
    text: dict[str, str] = {}
    context: dict[str, Any] = {}


class _Status(Struct):
    id: str
    status: str
    biz_opaque_callback_data: str = ""
    errors: list[_Error] = []


class _Value(Struct):
    metadata: dict[str, Any]
    messages: list[_Message] = []
    statuses: list[_Status] = []


class _Change(Struct):
    field: str
    value: Any = None


class _Entry(Struct):
    changes: list[_Change] = []


class _Delivery(Struct):
    entry: list[_Entry]


def _result_of(fetched: Fetched) -> dict[str, Any]:
    """Return the result of an API call, or raise its error as `TryLater` or `Rejected`."""
    try:
        answer = msgspec.json.decode(fetched.body, type=dict[str, Any])
        if fetched.status == 200:
            return answer
        error = msgspec.convert(answer.get("error"), _Error)
    except msgspec.DecodeError:
        raise TryLater(f"WhatsApp is not answering properly (status {fetched.status}).") from None
    if error.code in _WAITS or fetched.status == 429:
        raise Throttled(error.sentence, _WAITS.get(error.code, 60))
    if error.code in _BAD_TOKEN:  # Meta's own message can quote the token
        raise TryLater(
            f"WhatsApp does not accept the access token (error {error.code}). Use a system user's "
            "token that never expires and has the whatsapp_business_messaging permission.",
            field="token",
        )
    is_transient = error.code in (*_TRANSIENT, *_NUMBER_BARRED) or fetched.status >= 500
    raise TryLater(error.sentence) if is_transient else Rejected(error.sentence)


def items_in(body: bytes, phone_number_id: str) -> list[Message | Bounce]:
    """Return this number's messages and bounces. A delivery can hold other numbers' events too."""
    items: list[Message | Bounce] = []
    for entry in msgspec.json.decode(body, type=_Delivery).entry:
        for change in (change for change in entry.changes if change.field == "messages"):
            value = msgspec.convert(change.value, _Value, strict=False)
            if value.metadata.get("phone_number_id") == phone_number_id:
                items += filter(None, map(_to_message, value.messages))
                items += [_bounce(status) for status in value.statuses if status.status == "failed"]
    return items


def _to_message(message: _Message) -> Message | None:
    account_id = message.from_user_id or message.phone
    if not account_id or message.group_id or message.type in _IGNORED_TYPES:
        return None
    return Message(
        id=message.id,
        account=Account(account_id, f"+{message.phone}" if message.phone else account_id),
        former_id=message.phone,
        sent_at=message.timestamp,
        text=message.text.get("body", ""),
        forwarded=any(map(message.context.get, ("forwarded", "frequently_forwarded"))),
    )


def _bounce(status: _Status) -> Bounce:
    reason = status.errors[0].sentence if status.errors else "WhatsApp could not deliver."
    for_everyone = any(error.code in _NUMBER_BARRED for error in status.errors)
    return Bounce(status.id, status.biz_opaque_callback_data, reason, for_everyone)
