"""Who is calling, and through what. A door builds this from a credential, never a request."""

from typing import Self

from msgspec import Struct

from trunkline.policy import Surface


class Caller(Struct, frozen=True, kw_only=True):
    person_id: str
    surface: Surface
    client_id: str  # stays the same when a client's token is renewed
    client_name: str
    workspace_id: str | None = None
    conversation: str | None = None
    only_connector: str | None = None
    read_only: bool = False
    list_all: bool = False  # the client searches by itself, so it gets every tool

    @classmethod
    def looking(
        cls, person_id: str, surface: Surface = Surface.CHAT, workspace_id: str | None = None
    ) -> Self:
        """For seeing what a person could do. Nothing is called as it."""
        return cls(
            person_id=person_id,
            surface=surface,
            client_id="settings",
            client_name="Settings",
            workspace_id=workspace_id,
        )

    @property
    def context(self) -> str:
        """What approvals and private content belong to: a conversation, or else the client."""
        return f"{self.client_id}/{self.conversation}" if self.conversation else self.client_id
