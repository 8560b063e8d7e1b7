"""Say why a person can or cannot use a tool, and who can change that."""

from typing import Annotated

import typer

from trunkline.calls import why as reasons
from trunkline.cli.acting import call_of, caller_for
from trunkline.cli.options import Account, Email, ToolName, Workspace
from trunkline.cli.output import AsJson, say, say_json
from trunkline.cli.running import with_core
from trunkline.connectors import registry
from trunkline.core import Core
from trunkline.policy import Surface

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
    context = await core.pipeline.open(await core.db.read(caller_for, email, workspace, surface))
    call = call_of(tool, {}, account)
    connector = await core.db.read(registry.named, call.connector or call.name.partition("__")[0])
    found = await reasons.ask(context, connector.id, call.name, account)
    decision, told = found.decision, reasons.for_an_admin(context, connector, found)
    if as_json:
        return say_json({"decision": decision.verdict, "reason": decision.reason, **told._asdict()})
    reason = f" ({decision.reason})" if decision.reason else ""
    return say(f"{decision.verdict.title()}{reason}: {told}")
