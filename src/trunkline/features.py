"""The features built on top of the core, once for each node, for pages and REST to share.

This module sits below `web` and `api` so that they can name its type. `server.node` builds it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from trunkline.apps.connect_links import ConnectLinks
from trunkline.assistant import Assistant
from trunkline.automations.runner import LinkedChats
from trunkline.channels import CHANNELS
from trunkline.channels.channel import Channel
from trunkline.connections import SignIn
from trunkline.core import Core
from trunkline.gateway.oauth_clients import ClientDocuments
from trunkline.identity import chat_links


@dataclass(frozen=True)
class Features:
    sign_in: SignIn
    connect_links: ConnectLinks
    assistant: Assistant
    channels: Mapping[str, Channel[Any]]
    linked_chats: LinkedChats
    client_documents: ClientDocuments

    @classmethod
    def on(cls, core: Core) -> Self:
        sign_in = SignIn(core.db, core.settings, core.egress, core.linker)
        return cls(
            sign_in=sign_in,
            connect_links=ConnectLinks(core, sign_in),
            assistant=Assistant(core),
            channels={kind.surface.value: kind(core) for kind in CHANNELS},
            linked_chats=chat_links.names_of_person,
            client_documents=ClientDocuments(core),
        )
