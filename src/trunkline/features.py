"""The features built on top of the core, once for each node, for pages and REST to share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from trunkline.apps.connect_links import ConnectLinks
from trunkline.assistant import Assistant
from trunkline.automations.runner import LinkedChats
from trunkline.channels import links
from trunkline.channels.channel import Channel
from trunkline.channels.telegram import Telegram
from trunkline.channels.whatsapp import WhatsApp
from trunkline.connections import SignIn
from trunkline.core import Core
from trunkline.gateway.oauth_clients import ClientDocuments


@dataclass(frozen=True)
class Features:
    sign_in: SignIn
    connect_links: ConnectLinks
    assistant: Assistant
    telegram: Telegram
    whatsapp: WhatsApp
    linked_chats: LinkedChats
    client_documents: ClientDocuments

    @classmethod
    def on(cls, core: Core) -> Self:
        sign_in = SignIn(core.db, core.settings, core.egress, core.linker)
        return cls(
            sign_in=sign_in,
            connect_links=ConnectLinks(core, sign_in),
            assistant=Assistant(core),
            telegram=Telegram(core),
            whatsapp=WhatsApp(core),
            linked_chats=links.names_of_person,
            client_documents=ClientDocuments(core.egress, core.clock),
        )

    @property
    def channels(self) -> Mapping[str, Channel[Any]]:
        return {each.surface.value: each for each in (self.telegram, self.whatsapp)}
