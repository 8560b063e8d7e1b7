"""Trunkline's own tools, the same on every interface: search, call, read, connect and resume."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from trunkline.calls import pending, search_results, visible_tools
from trunkline.calls.arguments import ArgumentCheck
from trunkline.calls.call import Answer, Call, Cause, NeedsConnection, Outcome, Refused
from trunkline.calls.context import NO_ACCESS, CallerContext
from trunkline.calls.search_results import Reply
from trunkline.calls.signatures import result_shape, signature
from trunkline.calls.visible_tools import ToolList, VisibleTool
from trunkline.connectors import Connector, Tool
from trunkline.policy import Verdict
from trunkline.protocol import Json
from trunkline.search import ToolSearch
from trunkline.store import Database

SEARCH, CALL, CONNECT, RESUME = "search_tools", "call_tool", "connect_service", "resume_call"
READ, SCRIPT = "read_tool", "run_script"
DEFAULT_RESULTS, MOST_RESULTS = 5, 50
MOST_NAMED_SERVICES = 60
MOST_QUERIES = 10
ROOM_FOR_SHAPES = 6000  # characters, since they go with every request to a model
NO_QUERY = "Give `query`, or several in `queries`."


def _object(required: Iterable[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


_FOUND_TOOL = _object(
    ["name"],
    name=_text(f"The tool's name, exactly as {SEARCH} gave it."),
    arguments={"type": "object", "description": "The tool's arguments."},
)
SCHEMAS = {
    SEARCH: _object(
        [],
        query=_text("What you want to do, in a few words, with the service's name if you know it."),
        queries={
            "type": "array",
            "items": {"type": "string"},
            "maxItems": MOST_QUERIES,
            "description": "In place of query: one for each step of a job.",
        },
        limit={"type": "integer", "minimum": 1, "default": DEFAULT_RESULTS},
    ),
    CALL: _FOUND_TOOL,
    READ: _FOUND_TOOL,
    SCRIPT: _object(["code"], code=_text("The Python program.")),
    CONNECT: _object(["connector"], connector=_text("The service's id.")),
    RESUME: _object(
        ["id"],
        id=_text("The id that came with the call that is waiting."),
        wait={
            "type": "number",
            "minimum": 0,
            "description": "The most seconds to wait, up to 50. Lower it if this call times out.",
        },
    ),
}
_CHECKS = {name: ArgumentCheck(schema) for name, schema in SCHEMAS.items()}
_READS = {"readOnlyHint": True, "openWorldHint": False}

RESUME_TOOL = {
    "name": RESUME,
    "title": "Resume a call",
    "description": (
        "Finish a call that waits for the person's approval or answer. Show them the link first. "
        "This waits up to 50 seconds for their decision, and returns the call's result."
    ),
    "inputSchema": SCHEMAS[RESUME],
}
CALL_TOOL = {
    "name": CALL,
    "title": "Call a tool",
    "description": f"Call a tool that {SEARCH} found. A change may wait for the person's approval.",
    "inputSchema": SCHEMAS[CALL],
}
READ_TOOL = {
    "name": READ,
    "title": "Read with a tool",
    "description": (
        f"Call a tool that {SEARCH} found, if it only reads. Prefer this to {CALL} for looking "
        "anything up. It refuses a tool that makes changes."
    ),
    "inputSchema": SCHEMAS[READ],
    "annotations": {"readOnlyHint": True},
}
SCRIPT_TOOL = {
    "name": SCRIPT,
    "title": "Run a script",
    "description": (
        "Run a short Python program that calls tools, so that only its result reaches you. Use it "
        "to count, filter or join much data, or to make many calls. Make one or two directly.\n"
        '`await call("tool_name", {"arg": 1})` gives the uncut result: structured content, parsed '
        "JSON or text. It raises RuntimeError if the call fails. `await asyncio.gather(*calls)` "
        "makes calls together, and the person can approve those at once. The last expression is "
        "the answer. If you do not know a result's shape, return a sample first.\n"
        "A subset of Python: no files, network, yield, del or custom exceptions. asyncio and json "
        "are imported; re, math, datetime, collections and itertools can be. At most 500 calls. "
        "A call that needs approval pauses the script, which goes on once the person has decided."
    ),
    "inputSchema": SCHEMAS[SCRIPT],
}


def definitions(listed: ToolList, *, for_mcp: bool = False) -> list[Json]:
    """Define the built-in tools that this list needs, other than `resume_call`.

    A client of `/mcp` also gets `read_tool`, which it can run without prompting its user. Some
    clients never list tools again, so they get `search_tools` whenever a service can still be
    connected: that is how they find its tools afterwards.
    """
    found = []
    if listed.searchable or (for_mcp and listed.connectable):
        found += [_search_tool(listed), CALL_TOOL, *([READ_TOOL] if for_mcp else [])]
    if listed.connectable:
        found.append(connect_tool(listed.connectable))
    return [*found, _script_tool(listed)] if listed.scripts else found


def connect_tool(connectors: list[Connector]) -> Json:
    services = "; ".join(f"{c.id}: {c.name}. {c.description}".strip() for c in connectors)
    choice = {"type": "string", "enum": [connector.id for connector in connectors]}
    return {
        "name": CONNECT,
        "title": "Connect a service",
        "description": (
            "Ask the person to connect their account at a service, whose tools then appear. "
            f"Use it when a request needs one of these: {services}"
        ),
        "inputSchema": _object(["connector"], connector=choice),
        "annotations": _READS,
    }


def invalid(name: str, arguments: Json) -> Refused | None:
    problem = _CHECKS[name].problem(arguments)
    if name == SEARCH and "query" not in arguments and not arguments.get("queries"):
        problem = problem or NO_QUERY
    return Refused(Cause.INVALID_ARGUMENTS, problem) if problem else None


async def search(index: ToolSearch, context: CallerContext, arguments: Json) -> Reply:
    """Search the tools that this caller may use."""
    listed = await visible_tools.tool_list(context)
    limit = min(int(arguments.get("limit", DEFAULT_RESULTS)), MOST_RESULTS)
    queries = dict.fromkeys([arguments.get("query"), *arguments.get("queries", ())])
    visible, depth = listed.searchable or listed.direct, limit + search_results.MORE
    rankings = [await visible_tools.search(index, visible, q, depth) for q in queries if q]
    return search_results.reply(rankings, limit, MOST_RESULTS, scripts=listed.scripts)


def unwrapped(call: Call) -> Call | Refused:
    """Return the call inside a `call_tool` or `read_tool`. Any other is returned as it is."""
    if call.name not in (CALL, READ):
        return call
    given, must_read = _CHECKS[CALL].parsed(call.arguments), call.name == READ
    return invalid(CALL, given) or Call(
        given["name"], given.get("arguments") or {}, resumes=call.resumes, must_read=must_read
    )


def resume_call(row_id: str) -> Call:
    return Call(RESUME, {"id": row_id})


async def is_meant(context: CallerContext, call: Call) -> bool:
    """Tell whether a call with a built-in tool's name is for the built-in, not a server's tool.

    On `/mcp/<connector id>` the server's tools keep their own names, and win over a built-in of the
    same name. The search, call, read and script tools do not exist there.
    """
    if call.connector is None:
        return True
    if call.name in (SEARCH, CALL, READ, SCRIPT) or context.caller.only_connector is None:
        return False
    listed = await visible_tools.tool_list(context)
    return all(each.tool.rules.name != call.name for each in listed.searchable or listed.direct)


class Ended(NamedTuple):
    """A call that `resume_call` named, and the reason why it can no longer be made."""

    call: Call
    outcome: Outcome


async def dispatch(
    db: Database, index: ToolSearch, context: CallerContext, call: Call
) -> Outcome | Call | Ended:
    """Run a built-in tool. For `call_tool`, `read_tool` and `resume_call`, return the real call."""
    if call.name in (CALL, READ):
        return unwrapped(call)
    if call.name == SEARCH:  # some clients send a list as JSON text
        call = replace(call, arguments=_CHECKS[SEARCH].parsed(call.arguments))
    if refused := invalid(call.name, call.arguments):
        return refused
    if call.name == SCRIPT:  # the script runner declined it, as on `/mcp/<connector id>`
        return NO_ACCESS
    if call.name == RESUME:
        return await _stored_call(db, context, call.arguments["id"].strip())
    if call.name == CONNECT:
        stopped = connect(context, call.arguments["connector"])
        return stopped or _said("It is connected, and its tools can now be listed and used.")
    found = await search(index, context, call.arguments)
    return _said(found.text, structuredContent=found.structured)


async def _stored_call(db: Database, context: CallerContext, row_id: str) -> Call | Ended | Refused:
    async with pending.room_for(db, id=row_id):
        row = await db.read(pending.find, row_id, context.person.id)
    if row is None or row.context != context.caller.context:
        return pending.NO_SUCH_APPROVAL
    if row.body and row.state is not pending.State.DENIED:
        return replace(row.body.call, resumes=row.id)
    outcome = await db.write(pending.report_ended, row)
    return Ended(Call(row.tool, connector=row.connector_id), outcome)


def connect(context: CallerContext, connector_id: str) -> NeedsConnection | Refused | None:
    """Return None if the caller can use a service, or else the Connect link or the refusal."""
    connector = context.connector(connector_id.strip().lower())
    if connector is None:
        return NO_ACCESS
    for action in context.judge_accounts(connector):
        if action.decision.verdict in (Verdict.CONNECT, Verdict.REFUSE):
            return context.stopped(action)
    return None


def _said(text: str, **more: Json) -> Answer:
    return Answer({"content": [{"type": "text", "text": text}], **more}, "", "Trunkline")


def _script_tool(listed: ToolList) -> Json:
    """Define `run_script`, with the likely tools' signatures or the listed tools' result shapes.

    Model APIs have no place for an output schema, so a model would otherwise spend a turn on a
    search or a sample. Clients truncate a tool's description, so this text goes in the description
    of the `code` argument.
    """
    if not (known := _signatures(listed.likely) or _shapes(listed.direct)):
        return SCRIPT_TOOL
    return SCRIPT_TOOL | {
        "inputSchema": _object(["code"], code=_text(f"The Python program. {known}"))
    }


def _signatures(likely: Sequence[VisibleTool]) -> str:
    """List the signatures of as many of these tools as fit, or return "" for none."""
    lines = [each.remembered(_signature_line) for each in likely]
    fitting = sum(size <= ROOM_FOR_SHAPES for size in accumulate(map(len, lines)))
    heading = f"These tools may fit the request. If they do not, use {SEARCH}."
    return "\n".join([heading, *lines[:fitting]]) if fitting else ""


def _signature_line(visible: VisibleTool) -> str:
    definition = visible.definition()
    summary = search_results.in_brief(definition["name"], definition).fields["summary"]
    return f"{signature(definition)}  # {summary}" if summary else signature(definition)


def _shapes(direct: Sequence[VisibleTool]) -> str:
    """List what these tools return, naming together those that return the same."""
    names: dict[str, list[str]] = {}
    room = ROOM_FOR_SHAPES
    for each in direct:
        shape, name = each.tool.remembered(_result_shape), each.tool.exposed_name
        size = len(name) + 2 + (0 if shape in names else len(shape) + 3)
        if shape and size <= room:
            names.setdefault(shape, []).append(name)
            room -= size
    lines = "".join(f"\n{', '.join(tools)} -> {shape}" for shape, tools in names.items())
    return lines and f"What `call` gives:{lines}"


def _result_shape(tool: Tool) -> str:
    return result_shape(tool.parsed())


def _search_tool(listed: ToolList) -> Json:
    visible = listed.searchable or listed.direct
    services = list({each.connector.id: each.connector for each in visible}.values())
    names = ", ".join(connector.name for connector in services[:MOST_NAMED_SERVICES])
    more = ", and more" if len(services) > MOST_NAMED_SERVICES else ""
    among = f"among the {len(visible)} of the person's services ({names}{more})"
    if not listed.searchable:
        among = "of a service that the person has just connected, if its tools are not listed"
    objects = {"type": "array", "items": {"type": "object"}}
    return {
        "name": SEARCH,
        "title": "Search tools",
        "description": (
            f"Find the right tool {among}. "
            "Search in the language of the tools, usually English, whatever the person speaks. "
            f"The best matches come with their arguments. Use one with {CALL}. "
            "More are only named: search for an exact name to get its arguments."
        ),
        "inputSchema": SCHEMAS[SEARCH],
        "outputSchema": _object(["tools"], tools=objects, more=objects),
        "annotations": _READS,
    }
