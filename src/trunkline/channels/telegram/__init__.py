"""The Telegram channel: a bot on the Bot API, which receives by webhook or by polling.

The bot's token is in every request's URL, so no URL is ever logged or shown.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field

from trunkline.channels import intake
from trunkline.channels.channel import (
    Bounce,
    Channel,
    Message,
    Rejected,
    Setup,
    Throttled,
    TryLater,
    note_trouble,
    run_round,
    same_secret,
)
from trunkline.egress import Fetched
from trunkline.errors import Problem
from trunkline.identity.chat_links import Account
from trunkline.policy import Surface
from trunkline.settings import Section, Settings
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job
from trunkline.vault import new_secret

POLL = "telegram.poll"  # a job kind, whose lease keeps polling to one node at a time
_TOKEN = re.compile(r"[0-9]{1,20}:[A-Za-z0-9_-]{30,100}")
WAIT_SECONDS = 25
AFTER_TROUBLE = 10


class Bot(Setup, frozen=True):
    token: str
    secret: str
    webhook_url: str | None  # None while polling


class Telegram(Channel[Bot]):
    surface = Surface.TELEGRAM
    operator = "Telegram"
    requirements = "Takes a bot token, and works without a public address."
    fields = MappingProxyType({"token": str, "delivery": Literal["", "webhook", "polling"]})
    section = Section("telegram", Bot)
    api = "https://api.telegram.org"
    pause = 1.0

    async def call(self, token: str, method: str, /, **parameters: object) -> Any:
        body = msgspec.json.encode(parameters)
        timeout = 45 if method == "getUpdates" else 15
        fetched = await self.request("POST", f"/bot{token}/{method}", body, timeout=timeout)
        return _result_of(fetched, token)

    def can_use_webhook(self, settings: Settings) -> bool:
        url = urlsplit(settings.public_url)
        return url.scheme == "https" and url.port in (None, 443, 80, 88, 8443)

    def usual_delivery(self, settings: Settings, saved: Bot | None) -> str:
        wanted = saved.webhook_url if saved else settings.providers_can_reach_us
        return "webhook" if wanted and self.can_use_webhook(settings) else "polling"

    async def prepare(self, entered: Mapping[str, str], saved: Bot | None) -> Bot:
        token = _token(entered.get("token", "").strip() or (saved.token if saved else ""))
        url = await self._chosen_webhook(entered.get("delivery", "").strip().lower(), saved)
        me = await self.call(token, "getMe")
        secret = saved.secret if saved and saved.token == token else new_secret()
        if url:
            await self._set_webhook(token, url, secret)
        else:
            await self.call(token, "deleteWebhook")
        handle = f"@{me['username']}"
        return Bot(bot_id=str(me["id"]), handle=handle, token=token, secret=secret, webhook_url=url)

    async def check(self, setup: Bot) -> str:
        info = await self.call(setup.token, "getWebhookInfo")
        if info["url"] != (setup.webhook_url or ""):
            raise Problem(
                "Another program has changed this bot's webhook. Stop it, then save again."
            )
        # Telegram keeps reporting a past error, so it counts only while updates are pending.
        if setup.webhook_url and info["pending_update_count"] and "last_error_message" in info:
            said = info["last_error_message"]
            raise Problem(f"Telegram cannot deliver to {setup.webhook_url}. It said: {said}")
        return f"Telegram accepts the token of {setup.handle}."

    def is_authentic(self, setup: Bot, headers: Mapping[str, str], body: bytes) -> bool:
        return same_secret(headers.get("x-telegram-bot-api-secret-token", ""), setup.secret)

    def read(self, setup: Bot, body: bytes) -> list[Message | Bounce]:
        return messages_in([msgspec.json.decode(body, type=Update)])

    async def send(self, setup: Bot, account: Account, text: str, part_id: str = "") -> None:
        # A preview would make Telegram fetch an address that a connector's content put there.
        await self.call(
            setup.token,
            "sendMessage",
            chat_id=int(account.id),
            text=text,
            link_preview_options={"is_disabled": True},
        )

    def deep_link(self, setup: Bot, code: str) -> str:
        return f"https://t.me/{setup.handle.removeprefix('@')}?start={code}"

    def job_handlers(self) -> Mapping[str, Callable[[Job], Awaitable[None]]]:
        return {POLL: lambda _: run_round(_round(self), self.core.stopping)}

    def sync_jobs(self, tx: Tx, setup: Bot | None) -> None:
        if setup and not setup.webhook_url:
            jobs.enqueue(tx, POLL, key=POLL)
        else:
            jobs.cancel(tx, POLL)

    async def retire(self, setup: Bot) -> None:
        await self.call(setup.token, "deleteWebhook")

    async def show_typing(self, setup: Bot, account: Account) -> None:
        with contextlib.suppress(Problem):
            while True:
                chat_id = int(account.id)
                await self.call(setup.token, "sendChatAction", chat_id=chat_id, action="typing")
                await asyncio.sleep(4.5)  # the indicator lasts five seconds

    async def _chosen_webhook(self, delivery: str, saved: Bot | None) -> str | None:
        settings = await self.core.settings()
        delivery = delivery or self.usual_delivery(settings, saved)
        if delivery == "polling":
            return None
        if delivery != "webhook":
            raise Problem("Choose webhook or polling.", field="delivery")
        if not self.can_use_webhook(settings):
            raise Problem(
                "Telegram delivers only to https on port 443, 80, 88 or 8443, and public_url is "
                f"{settings.public_url}. Change it, or choose polling.",
                field="delivery",
            )
        return self.webhook_url(settings.public_url)

    async def _set_webhook(self, token: str, url: str, secret: str) -> None:
        try:
            await self.call(
                token,
                "setWebhook",
                url=url,
                secret_token=secret,
                allowed_updates=["message"],
                max_connections=1,  # so that messages arrive in order
            )
        except Rejected as rejection:
            advice = f"If {url} cannot be reached from the internet, choose polling."
            raise Problem(f"{advice} {rejection.message}", field="delivery") from None


def _token(text: str) -> str:
    """Extract the token from the text, since people also paste BotFather's whole message."""
    if found := _TOKEN.search(text):
        return found[0]
    message = "Paste the token from @BotFather: digits, a colon, then about 35 characters."
    raise Problem(message, field="token")


async def _round(telegram: Telegram) -> float:
    """Fetch updates until there are none, and return the seconds to wait before the next round."""
    bot, trouble, wait = await telegram.saved(), None, 0.0
    if bot is None or bot.webhook_url:
        return AFTER_TROUBLE
    try:
        await _fetch_until_quiet(telegram, bot)
    except Throttled as throttled:
        return throttled.seconds
    except (TryLater, Rejected) as problem:
        trouble, wait = problem.message, AFTER_TROUBLE
    except msgspec.ValidationError:
        trouble, wait = "Telegram sent updates that Trunkline cannot read.", AFTER_TROUBLE
    if await telegram.saved() == bot:
        await telegram.core.db.write(note_trouble, telegram.surface, trouble)
    return wait


async def _fetch_until_quiet(telegram: Telegram, bot: Bot) -> None:
    # Sending an offset acknowledges all earlier updates, so it advances only after the commit. It
    # is not kept between rounds: after a quiet week Telegram renumbers its updates, and an old
    # offset would discard new messages.
    offset = 0
    while True:
        fetched = await telegram.call(
            bot.token,
            "getUpdates",
            offset=offset,
            timeout=WAIT_SECONDS,
            allowed_updates=["message"],
        )
        updates = msgspec.convert(fetched, list[Update])
        if not updates or await telegram.saved() != bot:
            return
        await telegram.core.db.write(intake.receive, telegram, bot, messages_in(updates))
        offset = updates[-1].update_id + 1


class _Parameters(Struct):
    retry_after: float = 5


class _Answer(Struct):
    ok: bool
    result: Any = None
    description: str = ""
    parameters: _Parameters = field(default_factory=_Parameters)


class _User(Struct):
    id: int
    is_bot: bool = False
    first_name: str = ""
    username: str = ""


class _Chat(Struct):
    id: int
    type: str


class _Message(Struct):
    date: int
    chat: _Chat
    sender: _User | None = field(name="from", default=None)
    text: str = ""
    forward_origin: Any = None
    via_bot: Any = None  # another bot wrote the text
    # Service messages, which record what a person did in the chat.
    pinned_message: Any = None
    message_auto_delete_timer_changed: Any = None
    chat_background_set: Any = None

    @property
    def is_service_message(self) -> bool:
        timer = self.message_auto_delete_timer_changed
        return bool(self.pinned_message or timer or self.chat_background_set)


class Update(Struct):
    update_id: int
    message: _Message | None = None


def _result_of(fetched: Fetched, token: str) -> Any:
    """Return the result of an API call, or raise its error as `TryLater` or `Rejected`."""
    try:
        answer = msgspec.json.decode(fetched.body, type=_Answer)
    except msgspec.DecodeError:
        raise TryLater(f"Telegram is not answering properly (status {fetched.status}).") from None
    if answer.ok:
        return answer.result
    said = "Telegram said: " + answer.description.replace(token, "[token]")[:300]
    if fetched.status == 429:
        raise Throttled(said, answer.parameters.retry_after)
    if fetched.status in (401, 404):
        message = "Telegram does not accept the bot token. Get the current one from @BotFather."
        raise TryLater(message, field="token")
    if fetched.status == 409:
        raise TryLater(f"Another program is using this bot. Stop it, then save again. {said}")
    raise Rejected(said) if fetched.status in (400, 403) else TryLater(said)


def messages_in(updates: list[Update]) -> list[Message | Bounce]:
    return list(filter(None, map(_to_message, updates)))


def _to_message(update: Update) -> Message | None:
    message = update.message
    if message is None or message.chat.type != "private" or message.is_service_message:
        return None
    sender = message.sender
    if sender is None or sender.id != message.chat.id or sender.is_bot:
        return None
    label = f"@{sender.username}" if sender.username else sender.first_name
    return Message(
        id=str(update.update_id),
        account=Account(str(sender.id), label),
        sent_at=message.date,
        text=message.text,
        forwarded=bool(message.forward_origin or message.via_bot),
    )
