"""Mint tokens for a host product's conversation, and check the host's writes against its taint."""

from msgspec import Struct
from msgspec.structs import replace

from trunkline.apps import App
from trunkline.apps.directory import checked_id
from trunkline.calls import clients, taint
from trunkline.identity import Caller, Person, teams, tokens
from trunkline.policy import Reason, Surface
from trunkline.store import Tx


class WriteCheck(Struct, frozen=True):
    """Whether the host must ask its user before the assistant writes, even in an auto mode."""

    must_ask: bool
    reason: Reason | None = None
    text: str | None = None
    sources: list[str] = []


def caller(app: App, person: Person, conversation: str, surface: Surface = Surface.CHAT) -> Caller:
    """Return the caller for one conversation.

    The whole app is one client, so approvals and taint outlast each short-lived token.
    """
    return Caller(
        person_id=person.id,
        surface=surface,
        client_id=f"app:{app.id}",
        client_name=app.name,
        conversation=checked_id(conversation, "conversation"),
    )


def mint(
    tx: Tx, app: App, caller: Caller, workspace: str | None, read_only: bool, seconds: float
) -> str:
    workspace_id = None if workspace is None else teams.id_of(tx, "workspace", workspace, app.id)
    return tokens.mint(tx, replace(caller, workspace_id=workspace_id, read_only=read_only), seconds)


def check_write(tx: Tx, caller: Caller) -> WriteCheck:
    state = taint.read(tx, caller.person_id, caller.context)
    if not (names := list(dict.fromkeys(state.in_force.values()))):
        return WriteCheck(must_ask=False)
    return WriteCheck(True, Reason.PRIVATE_CONTENT, taint.warning(names), names)


def forget(tx: Tx, caller: Caller) -> None:
    """Clear a conversation's taint and revoke its tokens.

    A client with an old token may still hold the private content, and must not go on untainted.
    """
    tokens.revoke_conversation(tx, caller)
    clients.end_context(tx, caller.person_id, caller.context)
