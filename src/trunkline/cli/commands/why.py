"""Say why a person can or cannot use a tool, and who can change that."""

from typing import Annotated

import typer

from trunkline.cli.acting import call_of, caller_for
from trunkline.cli.options import Account, Email, ToolName, Workspace
from trunkline.cli.output import AsJson, say, say_json
from trunkline.cli.running import with_core
from trunkline.connectors import registry
from trunkline.core import Core
from trunkline.policy import Reason, Surface

app = typer.Typer()


@app.command()
@with_core
async def why(
    core: Core,
    email: Email,
    tool: ToolName,
    surface: Annotated[Surface, typer.Option(case_sensitive=False)] = Surface.CHAT,
    workspace: Workspace = None,
    account: Account = None,
    as_json: AsJson = False,
) -> None:
    toolbox = await core.broker.open(await core.db.read(caller_for, email, workspace, surface))
    call = call_of(tool, {}, account)
    decision, (cause, remedy, who) = await toolbox.why(call)
    if decision.reason is Reason.NO_ACCESS:
        # The person is told the same for both causes. An operator may know which it is.
        typed = call.connector or call.name.partition("__")[0]
        connector = await core.db.read(registry.named, typed)
        if not toolbox.person.active:
            cause, remedy = f"{toolbox.person.label} is deactivated.", "An admin can undo that."
        elif toolbox.connector(connector.id):
            cause = f"{connector.name} has no such tool for this account."
            remedy = f"`trunkline tools list {connector.id}` has the names."
        else:
            cause = f"{connector.name} is not granted to {toolbox.person.label}."
            remedy = "An admin can grant it, on its Access tab or in a setup file."
    if as_json:
        explained = {"why": cause, "remedy": remedy, "who": who}
        return say_json({"decision": decision.verdict, "reason": decision.reason, **explained})
    reason = f" ({decision.reason})" if decision.reason else ""
    return say(f"{decision.verdict.title()}{reason}: {cause} {remedy}".strip())
