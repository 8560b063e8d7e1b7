"""Commands for tool calls: `call` makes one, `why` explains one, and `activity` lists them."""

import re
import sys
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import typer

from trunkline import activity as history
from trunkline.calls import Action, Answer, Failed, Outcome
from trunkline.calls import call as outcomes
from trunkline.calls import why as reasons
from trunkline.calls.call import name_of
from trunkline.cli import common
from trunkline.cli.common import Account, Email, ToolName, Workspace, call_of, caller_for, with_core
from trunkline.cli.terminal import AsJson, inert, progress, say, say_json, show, tell, timestamp
from trunkline.connectors import connectors
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.policy import Surface
from trunkline.protocol import Json, decode_json, of_type
from trunkline.protocol.large_json import TooDeep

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
COLUMNS = ("time", "person", "connector", "tool", "surface", "outcome", "reason", "duration_ms")
OUTCOMES = (*history.OUTCOMES, history.ANY_ERROR)
SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
Moment = Annotated[
    str | None, typer.Option(metavar="TIME", help="2h or 7d ago, or a date as 2027-01-31 (UTC).")
]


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
        named = call_of(tool, parse_arguments(arguments or [], schema), account)
        with progress(f"Calling {tool}"):
            outcome = await core.pipeline.call(caller, named)
        if wait and isinstance(outcome, outcomes.Waiting):
            tell(f"{email} can decide at {outcome.url}")
            resume = outcome.id
    if resume is not None:
        with progress("Waiting for the decision"):
            outcome = await core.pipeline.resume(caller, resume.strip(), wait=wait)
    if as_json:
        say_json({"outcome": name_of(outcome), **msgspec.structs.asdict(outcome)})
    else:
        _present(outcome, email)
    raise typer.Exit(EXIT_CODES[name_of(outcome)])


def _present(outcome: Outcome, email: str) -> None:
    if isinstance(outcome, Answer):
        blocks, structured = outcome.result["content"], outcome.result.get("structuredContent")
        say(*map(_block_text, blocks)) if blocks or structured is None else say_json(structured)
    elif isinstance(outcome, outcomes.Waiting):
        what = "approve it" if isinstance(outcome, outcomes.NeedsApproval) else "answer the server"
        tell(f"This call is waiting ({outcome.reason}). {email} can {what} at:")
        say(outcome.url or "")
        tell(f"Then run: trunkline call {email} --resume {outcome.id}")
    else:
        ending = name_of(outcome).replace("_", " ").capitalize()
        tell(f"{ending} ({outcome.reason}): {outcome.message}")
        if isinstance(outcome, outcomes.NeedsConnection) and outcome.url:
            say(outcome.url)
        if isinstance(outcome, Failed) and outcome.server_error:
            tell(f"The server said: {outcome.server_error.get('message')}")


def _block_text(block: Json) -> str:
    match block:
        case {"text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri}:
            return str(uri)
    return f"[{block.get('type')}: --json prints it]"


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
    connector = await core.db.read(connectors.named, call.connector or call.name.partition("__")[0])
    found = await reasons.ask(context, connector.id, call.name, account)
    decision, told = found.decision, reasons.for_an_admin(context, connector, found)
    if as_json:
        return say_json({"decision": decision.verdict, "reason": decision.reason, **told._asdict()})
    reason = f" ({decision.reason})" if decision.reason else ""
    return say(f"{decision.verdict.title()}{reason}: {told}")


@app.command()
@with_core
async def activity(
    core: Core,
    person: Annotated[str | None, typer.Option(metavar="EMAIL")] = None,
    connector: Annotated[str | None, typer.Option(metavar="ID")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    surface: Annotated[Surface | None, typer.Option(case_sensitive=False)] = None,
    outcome: Annotated[str | None, typer.Option(help=f"One of: {', '.join(OUTCOMES)}.")] = None,
    since: Moment = None,
    until: Moment = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="The most to show.")] = 50,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every match as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    wanted = history.Filter(
        person_id=person and (await core.db.read(accounts.by_email, person)).id,
        connector_id=connector,
        tool=tool,
        surface=surface,
        outcome=outcome,
        since=_moment(since, core.clock.now()),
        until=_moment(until, core.clock.now()),
    ).as_typed()
    if as_csv:
        async for text in history.as_csv(history.batches(core.db, wanted)):
            sys.stdout.write(inert(text))
        sys.stdout.flush()
    else:
        records = await core.db.read(history.recent, wanted, limit=limit)
        show(list(map(_row, records)), as_json, columns=COLUMNS, empty="No calls match.")


def _moment(text: str | None, now: float) -> float | None:
    """Parse a time such as `2h` (ago) or `2027-01-31` into Unix seconds."""
    if text is None:
        return None
    if ago := re.fullmatch(
        r"(\d{1,6}) ?([smhdw])(?:ec|in|our|ay|eek)?(?:ond|ute)?s?", text.lower()
    ):
        return now - int(ago[1]) * SECONDS_IN[ago[2]]
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Problem(
            "Write a time as 30m, 2h or 7d, or as 2027-01-31 or 2027-01-31T09:00."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _row(record: history.Record) -> dict[str, Any]:
    return {
        "time": timestamp(record.at),
        "person": record.person,
        "connector": record.connector_id,
        "tool": record.tool,
        "surface": record.surface,
        "client": record.client,
        "outcome": record.outcome,
        "reason": record.reason,
        "duration_ms": round(record.duration_ms),
        "argument_names": record.argument_names,
        "rule": record.rule,
    }


def parse_arguments(words: list[str], schema: Json) -> Json:
    """Parse a tool's arguments: `name=value` pairs, one JSON object, or `-` for stdin."""
    if words == ["-"]:
        from trunkline.provisioning.documents import decode  # loads the YAML parser

        return _object(decode(*common.read_file("-")))
    if words and words[0].lstrip().startswith("{"):
        return _object(" ".join(words))
    arguments = {}
    for number, word in enumerate(words, 1):
        name, equals, text = word.partition("=")
        if not (name and equals):
            raise Problem(
                f"Argument {number} is not name=value. Put a value with spaces in quotes."
            )
        if name in arguments:
            raise Problem(f'{name} is given twice. Write a list as JSON: {name}=\'["a", "b"]\'.')
        arguments[name] = _value(text, of_type(dict, schema.get("properties")).get(name))
    return arguments


def _object(text: str) -> Json:
    if not isinstance(arguments := _json_or_text(text), dict):
        raise Problem('The arguments are not a JSON object, such as {"limit": 5}.')
    return arguments


def _value(text: str, schema: Any) -> Any:
    """Convert a value by the tool's schema, which says whether 007 is text or a number."""
    if _takes_text(schema):
        return text
    return _json_or_text(text.lower() if text.lower() in ("true", "false") else text)


def _json_or_text(text: str) -> Any:
    try:
        return decode_json(text.encode(errors="surrogateescape"))
    except TooDeep:
        raise
    except Problem:
        return text


def _takes_text(schema: Any) -> bool:
    match schema:
        case {"type": str(kind)}:
            return kind == "string"
        case {"type": list(kinds)}:
            return "string" in kinds
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return any(map(_takes_text, choices))
        case {"enum": [str(), *_]}:
            return True
    return False
