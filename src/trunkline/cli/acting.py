"""Who a command acts as when it calls a tool for a person, and how it names the tool."""

from trunkline.calls import Call
from trunkline.cli.options import workspace_id
from trunkline.errors import Problem
from trunkline.identity import Caller, accounts
from trunkline.policy import Surface
from trunkline.protocol import Json
from trunkline.store import Tx


def caller_for(
    tx: Tx, email: str, workspace: str | None, surface: Surface = Surface.CHAT
) -> Caller:
    person, within = accounts.by_email(tx, email), workspace_id(tx, workspace)
    if within and within not in person.editor_of | person.viewer_of:
        raise Problem(f"{person.label} is not in that workspace.")
    return Caller(
        person_id=person.id,
        surface=surface,
        client_id="cli",
        client_name="Command line",
        workspace_id=within,
    )


def call_of(name: str, arguments: Json, account: str | None) -> Call:
    """`name` is `connector__tool` as assistants see it, or `connector/the server's own name`."""
    connector, slash, tool = name.strip().partition("/")
    if slash:
        return Call(tool, arguments, connector.lower(), account)
    connector, underscores, tool = connector.partition("__")
    if not underscores:
        raise Problem("Name a tool as CONNECTOR__TOOL. `trunkline tools list CONNECTOR` has them.")
    return Call(f"{connector.lower()}__{tool}", arguments, account=account)
