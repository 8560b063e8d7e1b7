"""A Telegram bot. Its token is in every address, so no address is ever logged or shown."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from trunkline.channels.channel import (
    Account,
    Bounce,
    Channel,
    Message,
    Rejected,
    Setup,
    same_secret,
)
from trunkline.channels.links import NAMES
from trunkline.channels.telegram import wire
from trunkline.errors import Problem
from trunkline.policy import Surface
from trunkline.settings import Section, Settings
from trunkline.store import Tx, jobs
from trunkline.vault import new_secret

POLL = "telegram.poll"  # a job, whose lease keeps polling to one node at a time
_TOKEN = re.compile(r"[0-9]{1,20}:[A-Za-z0-9_-]{30,100}")


class Bot(Setup, frozen=True):
    token: str
    secret: str
    webhook_url: str | None  # None while polling


class Telegram(Channel[Bot]):
    surface = Surface.TELEGRAM
    name = NAMES[surface]
    section = Section("telegram", Bot)
    api = "https://api.telegram.org"
    pause = 1.0

    async def call(self, token: str, method: str, /, **parameters: object) -> Any:
        body = msgspec.json.encode(parameters)
        timeout = 45 if method == "getUpdates" else 15
        fetched = await self.request("POST", f"/bot{token}/{method}", body, timeout=timeout)
        return wire.result_of(fetched, token)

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
        # Telegram goes on reporting an error after it has passed.
        if setup.webhook_url and info["pending_update_count"] and "last_error_message" in info:
            said = info["last_error_message"]
            raise Problem(f"Telegram cannot deliver to {setup.webhook_url}. It said: {said}")
        return f"Telegram accepts the token of {setup.handle}."

    def is_authentic(self, setup: Bot, headers: Mapping[str, str], body: bytes) -> bool:
        return same_secret(headers.get("x-telegram-bot-api-secret-token", ""), setup.secret)

    def read(self, setup: Bot, body: bytes) -> list[Message | Bounce]:
        return wire.messages_in([msgspec.json.decode(body, type=wire.Update)])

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

    def follow(self, tx: Tx, setup: Bot | None) -> None:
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
                await asyncio.sleep(4.5)  # it shows for five seconds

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
    """People paste BotFather's whole message, too."""
    if found := _TOKEN.search(text):
        return found[0]
    message = "Paste the token from @BotFather: digits, a colon, then about 35 characters."
    raise Problem(message, field="token")
