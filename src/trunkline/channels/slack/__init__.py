"""The Slack channel: an app that takes direct messages over Socket Mode, with no public address.

Both the Web API and the WebSocket go through `egress`. slack_sdk is not used, because its own
connections would bypass the address guard, the proxy and the private CAs.
"""

import asyncio
import contextlib
import html
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any
from urllib.parse import urlencode

import msgspec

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
)
from trunkline.channels.slack import socket_mode
from trunkline.egress import Fetched, Reach, retry_after
from trunkline.errors import Problem
from trunkline.identity.chat_links import Account
from trunkline.policy import Surface
from trunkline.settings import Section
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job

LISTEN = "slack.listen"  # a job kind, whose lease keeps the socket on one node at a time
AFTER_TROUBLE = 10
NAME_SECONDS = 1.5  # Slack repeats an envelope that is not acknowledged within three seconds

MANIFEST = {
    "display_information": {"name": "Trunkline", "description": "Ask about your services."},
    "features": {
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "bot_user": {"display_name": "Trunkline", "always_online": True},
        # Slack delivers a message that starts with a slash only if an app declares that command.
        "slash_commands": [
            {"command": "/new", "description": "Start a new conversation with Trunkline"},
            {"command": "/unlink", "description": "End this account's link to Trunkline"},
        ],
    },
    "oauth_config": {"scopes": {"bot": ["chat:write", "commands", "im:history", "users:read"]}},
    "settings": {
        "event_subscriptions": {"bot_events": ["message.im"]},
        "socket_mode_enabled": True,
        "token_rotation_enabled": False,
    },
}

_TOKENS = {  # by field: the token's prefix, and where an admin finds the token
    "token": ("xoxb-", "the Bot User OAuth Token from Install App"),
    "app_token": ("xapp-", "an app-level token with connections:write, from Basic Information"),
}
_BAD_TOKEN = ("invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired")
_ABOUT_THIS_CHAT = ("channel_not_found", "user_not_found", "user_disabled", "msg_too_long")


class App(Setup, frozen=True):
    token: str
    app_token: str
    app_id: str
    team_id: str


class Slack(Channel[App]):
    surface = Surface.SLACK
    operator = "Slack"
    requirements = "Takes a Slack app made from a ready manifest, and needs no public address."
    fields = MappingProxyType({"token": str, "app_token": str})
    section = Section("slack", App)
    api = "https://slack.com/api"
    pause = 1.0
    link_carries_code = False
    manifest = json.dumps(MANIFEST, indent=2)
    create_url = "https://api.slack.com/apps?" + urlencode(
        {"new_app": 1, "manifest_json": json.dumps(MANIFEST)}
    )

    async def call(self, token: str, method: str, /, **parameters: str) -> dict[str, Any]:
        """Call a Web API method. Every method takes a form, while only some take JSON."""
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        fetched = await self.request("POST", f"/{method}", urlencode(parameters).encode(), headers)
        field = "app_token" if token.startswith("xapp-") else "token"
        return _result_of(fetched, field)

    async def prepare(self, entered: Mapping[str, str], saved: App | None) -> App:
        token, app_token = (_token(entered, saved, field) for field in _TOKENS)
        me = await self.call(token, "auth.test")
        app_id = (await self.call(token, "bots.info", bot=me["bot_id"]))["bot"]["app_id"]
        # With another app's token the socket would open, and no message would ever arrive.
        async with await self._connect(app_token) as socket:
            if await socket_mode.app_id_in_hello(socket) != app_id:
                message = "The two tokens belong to different Slack apps. Copy both from one."
                raise Problem(message, field="app_token")
        return App(
            bot_id=f"{me['team_id']}/{me['user_id']}",
            handle=f"@{me['user']}",
            token=token,
            app_token=app_token,
            app_id=app_id,
            team_id=me["team_id"],
        )

    async def check(self, setup: App) -> str:
        await self.prepare({}, setup)
        return f"Slack accepts both tokens of {setup.handle}."

    def is_authentic(self, setup: App, headers: Mapping[str, str], body: bytes) -> bool:
        return False  # nothing arrives by webhook

    def read(self, setup: App, body: bytes) -> list[Message | Bounce]:
        return []

    async def send(self, setup: App, account: Account, text: str, part_id: str = "") -> None:
        # Unescaped, a connector's content could mention people or disguise a link. Unfurling would
        # make Slack fetch an address that such content put there.
        await self.call(
            setup.token,
            "chat.postMessage",
            channel=account.id,
            text=html.escape(text, quote=False),
            mrkdwn="false",
            unfurl_links="false",
            unfurl_media="false",
        )

    def deep_link(self, setup: App, code: str) -> str:
        query = urlencode({"app": setup.app_id, "team": setup.team_id})
        return f"https://slack.com/app_redirect?{query}"

    def job_handlers(self) -> Mapping[str, Callable[[Job], Awaitable[None]]]:
        return {LISTEN: lambda _: run_round(self._round(), self.core.stopping)}

    def sync_jobs(self, tx: Tx, setup: App | None) -> None:
        jobs.cancel(tx, LISTEN)  # closes any socket that was opened with the old tokens
        if setup:
            jobs.enqueue(tx, LISTEN, key=LISTEN)

    async def _connect(self, app_token: str) -> socket_mode.Socket:
        url, egress = (await self.call(app_token, "apps.connections.open"))["url"], self.core.egress
        return await socket_mode.connect(egress, url, egress.reach_named_by(self.api, Reach.LISTED))

    async def _round(self) -> float:
        """Listen on one socket until it ends, and return the seconds to wait before the next."""
        if (app := await self.saved()) is None:
            return AFTER_TROUBLE
        try:
            await self._listen(app)
        except Throttled as throttled:
            return throttled.seconds
        except (TryLater, Rejected) as problem:
            if await self.saved() == app:
                await self.core.db.write(note_trouble, self.surface, problem.message)
            return AFTER_TROUBLE
        return 1

    async def _listen(self, app: App) -> None:
        db = self.core.db
        labels: dict[str, str] = {}
        async with await self._connect(app.app_token) as socket:
            await socket_mode.app_id_in_hello(socket)
            await db.write(note_trouble, self.surface, None)
            while envelope := await socket_mode.next_envelope(socket):
                if await self.saved() != app:
                    return
                if message := socket_mode.message_in(envelope, app.team_id, self.core.clock.now()):
                    user_id = message.account.id
                    labels[user_id] = labels.get(user_id) or await self._label(app, user_id)
                    account = Account(user_id, labels[user_id] or user_id)
                    named = msgspec.structs.replace(message, account=account)
                    await db.write(intake.receive, self, app, [named])
                await socket_mode.acknowledge(socket, envelope)  # only after the commit

    async def _label(self, app: App, user_id: str) -> str:
        """Return a user's name for pages, or nothing if Slack does not give it quickly."""
        with contextlib.suppress(Problem, TimeoutError, KeyError):
            async with asyncio.timeout(NAME_SECONDS):
                found = await self.call(app.token, "users.info", user=user_id)
                return f"@{found['user']['name']}"
        return ""


def _token(entered: Mapping[str, str], saved: App | None, field: str) -> str:
    prefix, description = _TOKENS[field]
    text = entered.get(field, "").strip() or getattr(saved, field, "")
    if found := re.search(prefix + "[A-Za-z0-9-]{10,250}", text):
        return found[0]
    raise Problem(f"Paste {description}. It starts with {prefix}.", field=field)


def _result_of(fetched: Fetched, field: str) -> dict[str, Any]:
    """Return the result of an API call, or raise its error as `TryLater` or `Rejected`."""
    if fetched.status == 429:
        raise Throttled("Slack asks Trunkline to slow down.", retry_after(fetched.headers) or 30)
    try:
        answer = msgspec.json.decode(fetched.body, type=dict[str, Any])
    except msgspec.DecodeError:
        raise TryLater(f"Slack is not answering properly (status {fetched.status}).") from None
    if answer.get("ok"):
        return answer
    error = str(answer.get("error"))[:100]
    if error in _BAD_TOKEN:
        raise TryLater(f"Slack refuses a token ({error}). Paste {_TOKENS[field][1]}.", field=field)
    if error == "missing_scope":
        needed = str(answer.get("needed"))[:100]
        raise TryLater(f"The token lacks the scope {needed}. Add it in Slack.", field=field)
    said = f"Slack said: {error}."
    raise Rejected(said) if error in _ABOUT_THIS_CHAT else TryLater(said)
