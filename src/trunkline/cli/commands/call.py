"""Call a tool as a person, under the same rules as their chat."""

from typing import Annotated

import msgspec
import typer

from trunkline.calls import Action, Answer, Failed, Outcome, outcomes
from trunkline.cli import tool_arguments
from trunkline.cli.acting import call_of, caller_for
from trunkline.cli.options import Account, Email, Workspace
from trunkline.cli.output import AsJson, progress, say, say_json, tell
from trunkline.cli.running import with_core
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.protocol import Json

EXIT_CODES = {
    "answer": 0,
    "refused": 3,
    "needs_approval": 4,
    "needs_input": 4,
    "needs_connection": 5,
    "error": 6,
    "failed": 6,
    "unknown": 7,
}

app = typer.Typer()


@app.command()
@with_core
async def call(
    core: Core,
    email: Email,
    tool: Annotated[str | None, typer.Argument(help="As in tickets__create_ticket.")] = None,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(help="name=value pairs, or one JSON object, or - to read that from input."),
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="ID", help="Go on with a call that was waiting.")
    ] = None,
    wait: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="Wait this long for an approval.")
    ] = 0,
    workspace: Workspace = None,
    account: Account = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool as a person, under the same rules as their chat.

    Exit codes: 0 answered, 3 refused, 4 waits for the person, 5 not connected,
    6 failed, 7 unknown whether the change was made.
    """
    if (tool is None) == (resume is None):
        raise Problem("Name the tool to call, or else give --resume.")
    caller = await core.db.read(caller_for, email, workspace)
    if tool is not None:
        context, named = await core.pipeline.open(caller), call_of(tool, {}, account)
        action = await context.resolve(named)
        schema = action.tool.definition["inputSchema"] if isinstance(action, Action) else {}
        named = call_of(tool, tool_arguments.parse(arguments or [], schema), account)
        with progress(f"Calling {tool}"):
            outcome = await core.pipeline.call(caller, named)
        if wait and isinstance(outcome, outcomes.Waiting):
            tell(f"{email} can decide at {outcome.url}")
            resume = outcome.id
    if resume is not None:
        with progress("Waiting for the decision"):
            outcome = await core.pipeline.resume(caller, resume.strip(), wait=wait)
    if as_json:
        say_json({"outcome": outcomes.name_of(outcome), **msgspec.structs.asdict(outcome)})
    else:
        _present(outcome, email)
    raise typer.Exit(EXIT_CODES[outcomes.name_of(outcome)])


def _present(outcome: Outcome, email: str) -> None:
    if isinstance(outcome, Answer):
        blocks, structured = outcome.result["content"], outcome.result.get("structuredContent")
        say(*map(_in_words, blocks)) if blocks or structured is None else say_json(structured)
    elif isinstance(outcome, outcomes.Waiting):
        what = "approve it" if isinstance(outcome, outcomes.NeedsApproval) else "answer the server"
        tell(f"This call is waiting ({outcome.reason}). {email} can {what} at:")
        say(outcome.url or "")
        tell(f"Then run: trunkline call {email} --resume {outcome.id}")
    else:
        ending = outcomes.name_of(outcome).replace("_", " ").capitalize()
        tell(f"{ending} ({outcome.reason}): {outcome.message}")
        if isinstance(outcome, outcomes.NeedsConnection) and outcome.url:
            say(outcome.url)
        if isinstance(outcome, Failed) and outcome.server_error:
            tell(f"The server said: {outcome.server_error.get('message')}")


def _in_words(block: Json) -> str:
    match block:
        case {"text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri}:
            return str(uri)
    return f"[{block.get('type')}: --json prints it]"
