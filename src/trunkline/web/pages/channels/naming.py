"""The channel that a page's address names."""

from typing import Any

from trunkline.channels.channel import Channel
from trunkline.errors import NotFound
from trunkline.web import Page


def channel_named(page: Page, name: str) -> Channel[Any]:
    channel: Channel[Any] | None = page.state.channels.get(name)
    if channel is None:
        raise NotFound("There is no such chat app.")
    return channel
