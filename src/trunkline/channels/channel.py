"""The interface that each chat app implements, its message types, and its recorded health."""

import asyncio
import hmac
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

from msgspec import Struct
from sqlalchemy import select

from trunkline.channels.tables import health
from trunkline.core import Core
from trunkline.egress import EgressError, Fetched, Reach
from trunkline.errors import NotFound, Problem
from trunkline.identity.chat_links import Account
from trunkline.policy import Surface
from trunkline.settings import Section
from trunkline.store import Tx
from trunkline.store.jobs import Job, Retry

PATH = "channels"


class Setup(Struct, frozen=True, kw_only=True):
    """A channel's saved settings. Each channel adds its own secrets in a subclass."""

    bot_id: str  # all chat links end if this changes
    handle: str  # what people write to, such as @acme_bot

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.handle!r})"  # the other fields are secrets


class Message(Struct, frozen=True, kw_only=True):
    """A message that a person wrote in a direct chat."""

    id: str
    account: Account
    former_id: str | None = None  # an id under which the account may have been linked earlier
    sent_at: float
    text: str  # empty for a picture, a voice note and the like
    forwarded: bool = False


class Bounce(Struct, frozen=True):
    """A report that a message part, which the app had accepted, was not delivered."""

    id: str
    part_id: str
    reason: str
    for_everyone: bool  # the fault is in the bot's account, so it affects every chat


class TryLater(Problem):
    """The channel cannot be used at the moment, for any chat."""


class Throttled(TryLater):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Rejected(Problem):
    """The channel refuses this request, and would refuse it again."""


S = TypeVar("S", bound=Setup)


class Channel(ABC, Generic[S]):
    """One chat app's API. Linking, queueing and answering are shared by all channels."""

    surface: ClassVar[Surface]
    operator: ClassVar[str]  # the company whose servers see the messages
    requirements: ClassVar[str]  # a sentence for admins on what setting it up takes
    # The setup fields and their types, for REST. Channels that share a name must share its type.
    fields: ClassVar[Mapping[str, object]]
    window: ClassVar[float | None] = None  # seconds after a person's message in which we may write
    bounces: ClassVar[bool] = False  # whether an accepted message can later be reported as failed
    link_carries_code: ClassVar[bool] = True  # whether `deep_link` fills in the link code
    section: Section[S]
    api: str  # the base URL
    pause: float  # seconds between two messages to one chat

    def __init__(self, core: Core) -> None:
        self.core = core
        self.api = core.environment.chat_app_apis.get(self.surface, self.api)

    @property
    def name(self) -> str:
        return self.surface.label

    async def saved(self) -> S | None:
        await self.core.cache.refresh()
        return await self.section.cached(self.core.cache)

    async def required(self) -> S:
        if setup := await self.saved():
            return setup
        raise NotFound(f"{self.name} is not set up. An admin can do that under Admin › Assistant.")

    def webhook_url(self, public_url: str) -> str:
        return f"{public_url}/{PATH}/{self.surface}"

    def is_open(self, wrote_at: float, now: float) -> bool:
        """Whether the channel lets us write now to someone who last wrote at `wrote_at`."""
        return self.window is None or now < wrote_at + self.window

    @abstractmethod
    async def prepare(self, entered: Mapping[str, str], saved: S | None) -> S:
        """Verify an admin's entries against the channel's API, and return the setup to save.

        An empty secret keeps the saved secret.
        """

    @abstractmethod
    async def check(self, setup: S) -> str:
        """Test the saved setup. Return a sentence on what works, or raise `Problem`."""

    @abstractmethod
    def is_authentic(self, setup: S, headers: Mapping[str, str], body: bytes) -> bool: ...

    @abstractmethod
    def read(self, setup: S, body: bytes) -> list[Message | Bounce]: ...

    @abstractmethod
    async def send(self, setup: S, account: Account, text: str, part_id: str = "") -> None: ...

    @abstractmethod
    def deep_link(self, setup: S, code: str) -> str: ...

    def challenge(self, query: Mapping[str, str]) -> str | None:
        """Answer the channel's GET that verifies its webhook. Return None for any other GET."""
        return None

    def job_handlers(self) -> Mapping[str, Callable[[Job], Awaitable[None]]]:
        """Return this channel's own background jobs by kind. They are retried without limit."""
        return {}

    def sync_jobs(self, tx: Tx, setup: S | None) -> None:
        """Queue or cancel the background jobs that this setup calls for."""

    async def retire(self, setup: S) -> None:
        """Unregister a bot that has been removed or replaced."""

    async def show_typing(self, setup: S, account: Account) -> None:
        """Show a typing indicator. It is cancelled when the answer is ready."""

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 15,
    ) -> Fetched:
        await self.core.settings()
        try:
            return await self.core.egress.fetch(
                method,
                self.api + path,
                reach=Reach.LISTED,
                headers={"Content-Type": "application/json", **(headers or {})},
                body=body,
                timeout=timeout,
                max_bytes=16 * 2**20,
            )
        except EgressError as error:  # safe to show: it omits the path, which may hold a token
            raise TryLater(error.message) from None


async def run_round(listening: Coroutine[None, None, float], stopping: asyncio.Event) -> None:
    """Run one round of a listening job, then requeue it after the seconds that the round returns.

    A node that is stopping gives the job up at once.
    """
    work, stop = asyncio.create_task(listening), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
        raise Retry(work.result() if work.done() else 1)
    finally:
        work.cancel()
        stop.cancel()


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


class Health(NamedTuple):
    """What admins see of a channel: when its last message arrived, and its current error."""

    heard_at: float | None = None
    trouble: str | None = None


def read_health(tx: Tx, channel: str) -> Health:
    row = tx.first(select(health.c.heard_at, health.c.trouble).filter_by(channel=channel))
    return Health(*row or ())


def note_message(tx: Tx, channel: str) -> None:
    tx.upsert(health, channel=channel, heard_at=tx.now)


def note_trouble(tx: Tx, channel: str, trouble: str | None) -> None:
    if read_health(tx, channel).trouble != trouble:
        tx.upsert(health, channel=channel, trouble=trouble)


def clear_health(tx: Tx, channel: str) -> None:
    tx.execute(health.delete().filter_by(channel=channel))
