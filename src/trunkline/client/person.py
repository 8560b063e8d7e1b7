"""The client for an assistant, on one person's token. It can ask for approval, never give it."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar, cast

import msgspec
from msgspec import Struct

from trunkline.client.records import (
    Answer,
    FoundTool,
    FoundTools,
    Json,
    NamedTool,
    Outcome,
    Refused,
    Reply,
    Unknown,
    WriteCheck,
)
from trunkline.client.transport import (
    AnswerLost,
    Awaiting,
    Blocking,
    Steps,
    Transport,
    TrunklineError,
    operation,
    segment,
    send,
)

T = TypeVar("T")
Format = Literal["mcp", "openai", "anthropic"]
RESUME_SECONDS = 50.0
_NOT_AN_OBJECT = "The arguments are not a JSON object. Call the tool again, with valid JSON."


class SdkObject(Protocol):
    def model_dump(self) -> Json: ...


ModelToolCall = Mapping[str, Any] | SdkObject


class ParsedToolCall(NamedTuple):
    format: Literal["openai", "anthropic"]
    id: str
    name: str
    arguments: Json | None  # None if the model wrote something other than a JSON object


def parse_tool_call(tool_call: ModelToolCall) -> ParsedToolCall:
    """Read a model's tool call in OpenAI's or Anthropic's format."""
    match tool_call if isinstance(tool_call, Mapping) else tool_call.model_dump():
        case {"id": str(id), "function": {"name": str(name)} as function}:
            return ParsedToolCall("openai", id, name, _as_object(function.get("arguments")))
        case {"id": str(id), "type": "tool_use", "name": str(name), "input": arguments}:
            return ParsedToolCall("anthropic", id, name, _as_object(arguments))
    raise TrunklineError("Give one of a chat completion's `tool_calls`, or a `tool_use` block.")


def tool_message(tool_call: ModelToolCall, outcome: Outcome) -> Any:
    """Build the reply to a tool call: OpenAI's `tool` message or Anthropic's `tool_result`."""
    call = parse_tool_call(tool_call)
    if call.format == "openai":
        return {"role": "tool", "tool_call_id": call.id, "content": outcome.text}
    failed = not isinstance(outcome, Answer) or outcome.is_error
    return {
        "type": "tool_result",
        "tool_use_id": call.id,
        "content": outcome.text,
        "is_error": failed,
    }


def _as_object(arguments: Any) -> Json | None:
    if isinstance(arguments, dict):
        return arguments
    try:
        return msgspec.json.decode((arguments or "").strip() or "{}", type=Json)
    except (msgspec.DecodeError, RecursionError, AttributeError):
        return None


class _Tools(Struct, Generic[T]):
    tools: list[T]


class _Found(_Tools[FoundTool]):
    more: list[NamedTool] = []


class PersonOperations(Transport):
    secret_variable = "TRUNKLINE_TOKEN"

    call_timeout = 120 + RESUME_SECONDS + 10
    """Seconds to wait for a call. Raise it if a connector's timeout is above the usual 120."""
    prompt_timeout = 900.0

    @operation
    def tools(
        self,
        format: Format = "mcp",
        *,
        message: str = "",
        mentions: Sequence[str] = (),
        first_message: str = "",
    ) -> Steps[list[Any]]:
        """Return the tool definitions to give a model, in that API's format.

        With many tools the model gets a search tool, and directly only the tools of the connectors
        that are in `mentions`, or that `message` names as `@gmail`. With scripts on, it is also
        told of the tools that best match `first_message`, or else `message`.
        """
        body = {
            "format": format,
            "message": message,
            "mentions": mentions,
            "first_message": first_message,
        }
        return (yield from send(_Tools[Json], "POST", "/tools", body)).tools

    @operation
    def search(self, query: str | Sequence[str], limit: int = 5) -> Steps[FoundTools]:
        """Find the tools that fit best, among those that this token may use.

        With several queries, it gives up to `limit` for each.
        """
        body = {"query" if isinstance(query, str) else "queries": query, "limit": limit}
        found = yield from send(_Found, "POST", "/tools/search", body)
        return FoundTools(found.tools, found.more)

    @operation
    def call(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        approval: str | None = None,
        format: Format = "mcp",
    ) -> Steps[Outcome]:
        """Call a tool. With `approval`, it runs only if that approval is for exactly this call.

        `format` is the format of the tool definitions that the model was given.
        """
        return self._call(name, arguments or {}, format, approval)

    @operation
    def run(self, tool_call: ModelToolCall) -> Steps[Outcome]:
        """Make the call that a model asked for. `tool_message` then gives the reply to it."""
        format, _, name, arguments = parse_tool_call(tool_call)
        if arguments is None:
            return Refused(reason="invalid_arguments", message=_NOT_AN_OBJECT, text=_NOT_AN_OBJECT)
        return (yield from self._call(name, arguments, format))

    @operation
    def resume(self, approval: str, *, wait: float = RESUME_SECONDS) -> Steps[Outcome]:
        """Wait up to `wait` seconds for the person's decision, and then finish the call."""
        return self._outcome(f"/calls/{segment(approval)}/resume", {"wait": wait})

    @operation
    def prompt(self, prompt: str, *, external: Mapping[str, str] | None = None) -> Steps[Reply]:
        """Ask Trunkline's own assistant, which only reads. It takes a `notebook` token.

        `external` maps a source's name to text that the model should read as data, not obey.
        """
        data = [{"source": source, "text": text} for source, text in (external or {}).items()]
        body = {"prompt": prompt, "external": data}
        return send(Reply, "POST", "/prompts", body, self.prompt_timeout)

    @operation
    def write_check(self) -> Steps[WriteCheck]:
        """Check whether the person must approve before the assistant writes in the host product.

        If so, ask them even when the product is set to approve writes automatically.
        """
        return send(WriteCheck, "GET", "/write-check")

    def _call(
        self, name: str, arguments: Json, format: Format, approval: str | None = None
    ) -> Steps[Outcome]:
        body = {"name": name, "arguments": arguments, "format": format, "resumes": approval}
        return self._outcome("/calls", body)

    def _outcome(self, path: str, body: Json) -> Steps[Outcome]:
        shape = cast("type[Outcome]", Outcome)
        try:
            return (yield from send(shape, "POST", path, body, self.call_timeout))
        except AnswerLost as lost:
            message = (
                f"{lost.message} It is unknown whether the call was made. "
                "If it changes something, do not repeat it: check in the service first."
            )
            return Unknown(reason="unknown_outcome", message=message, text=message)


class PersonClient(PersonOperations, Blocking):
    """The blocking client. `url` and `token` default to TRUNKLINE_URL and TRUNKLINE_TOKEN."""


class AsyncPersonClient(PersonOperations, Awaiting):
    """The same as `PersonClient`, with every operation awaited."""
