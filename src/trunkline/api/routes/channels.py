"""Routes with which an admin sets up chat channels, and a member sees and unlinks their own."""

from typing import Any

from msgspec import Struct, defstruct
from msgspec.structs import asdict

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging
from trunkline.channels import CHANNELS, links, managing
from trunkline.channels.channel import Channel
from trunkline.store import Tx

admin = Router("Chat apps", {"/admin/channels": Audience.ADMIN})
own = Router("Chat apps", {"/me/channels": Audience.MEMBER})


class ChannelStatus(Struct):
    """`handle` is what people write to, and null until the channel is set up."""

    id: str
    handle: str | None
    linked_people: int
    heard_at: float | None
    trouble: str | None


_SETUP_HELP = "What is left out is kept. " + " ".join(
    f"{each.surface.label} takes `{'`, `'.join(each.fields)}`." for each in CHANNELS
)
ChannelSetup: Any = defstruct(
    "ChannelSetup",
    {name: (name, kind, "") for each in CHANNELS for name, kind in each.fields.items()}.values(),
    bases=(Body,),
    namespace={"__doc__": _SETUP_HELP},
    frozen=True,
)


class ChannelVerdict(Struct):
    message: str


class OwnChat(Struct):
    """`held` counts the messages that cannot be delivered until the person next writes."""

    id: str
    handle: str | None
    account: str | None
    held: int


@admin("GET")
async def channels(by: AsPerson, paging: Paging) -> Page[ChannelStatus]:
    """Each channel and how it is doing. Secrets are never returned."""
    listed = [await by.db.read(_status, each) for each in by.features.channels.values()]
    return paging.of_all(listed, lambda each: each)


@admin("PUT", "/{channel}")
async def set_up(by: AsPerson, channel: str, body: ChannelSetup) -> ChannelStatus:
    """Check these details against the service, and save them.

    Switching to a different bot unlinks everyone.
    """
    await managing.set_up(_named(by, channel), asdict(body))
    return await by.db.read(_status, _named(by, channel))


@admin("POST", "/{channel}/test")
async def test(by: AsPerson, channel: str) -> ChannelVerdict:
    """Check the saved setup, and write to your own chat if it is linked."""
    return ChannelVerdict(await managing.test(_named(by, channel), by.person.id))


@admin("DELETE", "/{channel}")
async def remove(by: AsPerson, channel: str) -> None:
    """Forget the channel's secrets, and unlink everyone."""
    await managing.remove(_named(by, channel))


@own("GET")
async def own_chats(by: AsPerson, paging: Paging) -> Page[OwnChat]:
    """Each channel, with the account that you have linked."""
    listed = [await by.db.read(_own, each, by.person.id) for each in by.features.channels.values()]
    return paging.of_all(listed, lambda each: each)


@own("DELETE", "/{channel}")
async def unlink(by: AsPerson, channel: str) -> None:
    """Unlink your account, and forget its conversation."""
    await by.db.write(links.unlink, _named(by, channel).surface, by.person.id)


def _named(by: AsPerson, name: str) -> Channel[Any]:
    return managing.named(by.features.channels, name)


def _status(tx: Tx, channel: Channel[Any]) -> ChannelStatus:
    setup, linked, health = managing.status(tx, channel)
    return ChannelStatus(channel.surface, setup and setup.handle, linked, *health)


def _own(tx: Tx, channel: Channel[Any], person_id: str) -> OwnChat:
    handle, link, held = managing.link_status(tx, channel, person_id)
    return OwnChat(channel.surface, handle, link.account.label if link else None, held)
