"""MCP's wire shapes, shared by the MCP backend and the gateway.

In order: revisions and error codes, bounded JSON, the headers that repeat parts of a request,
restating results and tools for a client on an older revision, and server-sent events.
"""

import base64
import gc
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from trunkline.errors import Problem
from trunkline.fairness import current_usage, take_turn
from trunkline.protocol import large_json
from trunkline.protocol.json_schema import walk
from trunkline.protocol.large_json import MAX_NESTING, NotJson, NumberTooLarge, TooDeep

Json = dict[str, Any]

# Revisions are dates, so they compare as text.
MODERN = "2026-07-28"
LEGACY_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")  # Newest first.

META_PROTOCOL_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
META_SERVER_INFO = "io.modelcontextprotocol/serverInfo"

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # those that models take

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
RESOURCE_NOT_FOUND = -32002  # Legacy revisions only.
URL_ELICITATION_REQUIRED = -32042  # 2025-11-25 only.

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b.{6})" % (_HIGH, _LOW, _LOW, _HIGH))
_PARSED_IN_ONE_TURN = 1 << 20  # up to this size, splitting costs more than parsing
_PIECES_OF_A_DENSE_TEXT = 20
_COUNTED_QUICKLY = 1000  # in a text this short, counting brackets is the cheaper check of depth
_LONGEST_PARSED_TEXT = 1 << 20
LONG_TEXT = 8000

encode_json = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def of_type(kind: type, value: Any) -> Any:
    """Return a peer's optional field if it has this type, and otherwise an empty value."""
    return value if isinstance(value, kind) else kind()


class RpcError(Exception):
    """A JSON-RPC error to answer with."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    def to_json(self) -> Json:
        error = {"code": self.code, "message": self.message}
        return error if self.data is None else error | {"data": self.data}


def decode_json(data: bytes) -> Any:
    """Parse untrusted JSON, within limits on its depth and its number of containers."""
    if len(data) <= large_json.SLICE:
        return _decode_whole(data)
    parser = large_json.Parser(data, _decode_whole)
    for _ in parser.steps():
        pass
    return parser.value


async def decode_in_turns(data: bytes, repair: Callable[[bytes], bytes] | None = None) -> Any:
    """Parse as `decode_json` does, and let other people's work run while a large text is parsed.

    `repair` rewrites each piece of the text first.
    """
    parse = (lambda piece: _decode_whole(repair(piece))) if repair else _decode_whole
    if len(data) <= large_json.SLICE:
        return parse(data)
    usage, turn = current_usage.get(), await take_turn()
    if len(data) <= _PARSED_IN_ONE_TURN:
        return parse(data)
    parser = large_json.Parser(data, parse)
    for _ in parser.steps():
        if parser.pieces >= _PIECES_OF_A_DENSE_TEXT and usage:
            await usage.admit_dense_answer()
        if turn.is_over():
            turn = await take_turn()
    return parser.value


def _decode_whole(data: bytes) -> Any:
    try:
        try:
            value = _decode(data)
        except msgspec.DecodeError:
            value = _decode(_with_whole_characters(data))
    except RecursionError:
        raise TooDeep from None
    except msgspec.ValidationError:
        raise NumberTooLarge from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise NotJson from None
    if len(data) <= _COUNTED_QUICKLY and data.count(b"{") + data.count(b"[") <= MAX_NESTING:
        return value
    # get_referents lists the members of a whole level of lists and dicts in one C call.
    level = [value]
    for _ in range(MAX_NESTING):
        level = gc.get_referents(*level)
        if not level:
            return value
    if any(isinstance(member, dict | list) for member in level):
        raise TooDeep
    return value


def _with_whole_characters(data: bytes) -> bytes:
    """Replace lone surrogates with U+FFFD: JavaScript can cut a string inside an emoji."""
    # With escaped backslashes spelled out, every backslash that is left begins an escape.
    return _LONE_SURROGATE.sub(rb"\\ufffd", data.replace(rb"\\", rb"\u005c"))


class ReceivedText(Json):
    """A text block that also holds its text as the server encoded it, to pass on to a client.

    Encoding long text that is not ASCII takes three times as long as finding it in the response.
    A copy of the block is a plain dict, so a block that is cut or changed is encoded afresh.
    """

    __slots__ = ("_encoded", "_text")

    def __init__(self, block: Json, encoded: msgspec.Raw) -> None:
        super().__init__(block)
        self._text, self._encoded = block["text"], encoded

    def for_encoding(self) -> Json:
        return self | {"text": self._encoded} if self.get("text") is self._text else self


class _RawBlock(msgspec.Struct):
    text: msgspec.Raw


class _RawResult(msgspec.Struct):
    content: list[_RawBlock]


class _RawResponse(msgspec.Struct):
    result: _RawResult


_decode_raw = msgspec.json.Decoder(_RawResponse).decode


def keep_encoded_text(response: Any, data: bytes) -> None:
    """Replace a tool result's first block with a `ReceivedText`, if it is long and not ASCII.

    `response` is the parsed JSON-RPC response, and `data` is its encoded form.
    """
    try:
        blocks = response["result"]["content"]
        if len(text := blocks[0]["text"]) >= LONG_TEXT and not text.isascii():
            blocks[0] = ReceivedText(blocks[0], _decode_raw(data).result.content[0].text)
    except (LookupError, TypeError, AttributeError, msgspec.DecodeError):
        pass  # Not a text result, or the raw text has a lone surrogate and must not be passed on.


# Revision 2026-07-28 repeats parts of a request in HTTP headers. The SDK has these rules in
# `mcp.shared.inbound`, but takes over a second to import. Tests compare the two.

# For each argument with `x-mcp-header`: the property names that lead to it, and its header.
HeaderPlan = tuple[tuple[tuple[str, ...], str], ...]

# The parameter that each method repeats in Mcp-Name.
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}

_HEADER_KEYWORD = "x-mcp-header"
_OPEN, _CLOSE = "=?base64?", "?="
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def encode_header_value(value: str) -> str:
    if value.isascii() and value.isprintable() and value == value.strip() and not _wrapped(value):
        return value
    return _OPEN + base64.b64encode(value.encode()).decode() + _CLOSE


def decode_header_value(value: str | None) -> str | None:
    """Return None for a missing or malformed header, which then matches nothing in the body."""
    if value is None or "=?" not in value or not _wrapped(value):
        return value
    payload = value[len(_OPEN) : -len(_CLOSE)]
    try:
        raw = base64.b64decode(payload, validate=True)
        return raw.decode() if base64.b64encode(raw).decode() == payload else None
    except ValueError:
        return None


def _wrapped(value: str) -> bool:
    return value.startswith(_OPEN) and value.endswith(_CLOSE, len(_OPEN))


def header_params(input_schema: Any) -> HeaderPlan:
    """Return the arguments that also travel in headers. If this raises, hide the tool."""
    plan: dict[str, tuple[tuple[str, ...], str]] = {}
    for path, schema in _header_schemas(input_schema):
        name = schema[_HEADER_KEYWORD]
        if not path:
            raise Problem(
                f"The tool's schema has {_HEADER_KEYWORD} on something that is not a property."
            )
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise Problem(
                f"The tool's schema has an {_HEADER_KEYWORD} that is not a valid header name."
            )
        if schema.get("type") not in ("string", "integer", "boolean"):
            raise Problem(f"The header {name} is not for a string, an integer or a boolean.")
        if name.lower() in plan:
            raise Problem(f"The tool's schema uses the header {name} twice.")
        plan[name.lower()] = (path, f"Mcp-Param-{name}")
    return tuple(plan.values())


def _header_schemas(schema: Any) -> Iterator[tuple[tuple[str, ...] | None, Json]]:
    """Yield each subschema that asks for a header, with the property names that lead to it.

    The names are None unless the subschema is reached through `properties` alone.
    """
    for path, inner in walk(schema):
        if _HEADER_KEYWORD in inner:
            is_property = all(keyword == "properties" for keyword in path[::2])
            yield tuple(map(str, path[1::2])) if is_property else None, inner


def param_headers(plan: HeaderPlan, arguments: Mapping[str, Any]) -> dict[str, str]:
    headers = {}
    for path, header in plan:
        value: Any = arguments
        for name in path:
            value = value.get(name) if isinstance(value, Mapping) else None
        if isinstance(value, bool):
            headers[header] = "true" if value else "false"
        elif isinstance(value, float) and value.is_integer():  # 42.0 passes for an integer.
            headers[header] = str(int(value))
        elif isinstance(value, str | int | float):
            headers[header] = encode_header_value(str(value))
    return headers


def repeats(blocks: list[Json], structured: Any, as_text: str) -> bool:
    """Tell whether a result's text blocks already say what its structured content does."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    if as_text in texts:
        return True
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()  # SDKs wrap a string or a list as {"result": ...}.
    if any(form in texts or form == texts for form in forms):
        return True
    if sum(map(len, texts)) > _LONGEST_PARSED_TEXT:  # parsing it would hold up the event loop
        said = _compact(texts[0]) if len(texts) == 1 else ""
        return said == as_text or (len(forms) > 1 and said == as_text[as_text.find('":') + 2 : -1])
    values = [_parsed(text) for text in texts]
    return any(form in values or form == values for form in forms)


def _compact(text: str) -> str:
    try:
        return msgspec.json.format(text, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return text


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


_AUDIO_SINCE = "2025-03-26"
_STRUCTURE_SINCE = "2025-06-18"  # Structured output and resource links.
_MODERN_FIELDS = ("resultType", "ttlMs", "cacheScope")


def downgrade_result(result: Json, revision: str) -> Json:
    """Restate a result for a client on an older revision, leaving the original unchanged."""
    if revision >= MODERN:
        return result
    older = result.copy()
    for field in _MODERN_FIELDS:
        older.pop(field, None)
    if "structuredContent" in older and (
        revision < _STRUCTURE_SINCE or not isinstance(older["structuredContent"], dict)
    ):
        _restate_structure(older)
    if revision < _STRUCTURE_SINCE:
        if isinstance(blocks := older.get("content"), list):
            older["content"] = [_block(block, revision) for block in blocks]
        if isinstance(messages := older.get("messages"), list):
            older["messages"] = [_prompt_message(message, revision) for message in messages]
    return older


def _restate_structure(result: Json) -> None:
    """Move structured content into a text block, unless the text already says it."""
    structure = result.pop("structuredContent")
    blocks, as_text = result.get("content", []), encode_json(structure).decode()
    if structure is not None and not repeats(blocks, structure, as_text):
        result["content"] = [_text(as_text), *blocks]


def _prompt_message(message: Any, revision: str) -> Any:
    if isinstance(message, dict) and "content" in message:
        return message | {"content": _block(message["content"], revision)}
    return message


def _block(block: Any, revision: str) -> Any:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "resource_link":
        parts = (block.get(field) for field in ("name", "uri", "description"))
        return _text("\n".join(str(part) for part in parts if part))
    if kind == "audio" and revision < _AUDIO_SINCE:
        return _text("[Audio, which this client cannot receive.]")
    return block


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def downgrade_tool(definition: Json, revision: str) -> Json:
    if revision >= MODERN:
        return definition
    older = definition.copy()
    output = older.get("outputSchema")
    if (
        revision < _STRUCTURE_SINCE
        or not isinstance(output, dict)
        or output.get("type") != "object"
    ):
        older.pop("outputSchema", None)
    for field in ("inputSchema", "outputSchema"):
        if isinstance(schema := older.get(field), dict):
            older[field] = _without_boolean_properties(schema)
    return older


def _without_boolean_properties(schema: Json) -> Json:
    """Spell boolean schemas as objects, or legacy clients refuse the whole list of tools."""
    properties = schema.get("properties")
    if not isinstance(properties, dict) or bool not in map(type, properties.values()):
        return schema
    spelled: dict[bool, Json] = {True: {}, False: {"not": {}}}
    return schema | {
        "properties": {
            name: spelled[inner] if isinstance(inner, bool) else inner
            for name, inner in properties.items()
        }
    }


class SseEvent(NamedTuple):
    type: bytes
    data: bytes


class SseParser:
    """Parses server-sent events from chunks cut anywhere, in time linear in their size.

    It follows the HTML standard, and leaves out events without data.
    """

    __slots__ = ("_after_cr", "_bom", "_data", "_id", "_line", "_type", "last_id", "retry_ms")

    def __init__(self, last_id: bytes = b"") -> None:
        self.last_id = last_id
        self.retry_ms: int | None = None
        self._line = bytearray()
        self._after_cr = False
        self._id = last_id
        self._bom = BOM_UTF8  # only the first line can have one
        self._type = b""
        self._data = bytearray()

    @property
    def pending(self) -> int:
        """The bytes held for an event that has not ended, for the reader to put a limit on."""
        return len(self._line) + len(self._data)

    def feed(self, chunk: bytes) -> list[SseEvent]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # splitlines knows exactly the three line ends that events use.
        lines = chunk.splitlines()
        unfinished = lines.pop() if lines and chunk[-1] not in b"\r\n" else b""
        if lines and self._line:
            lines[0] = b"".join((self._line, lines[0]))
            self._line.clear()
        if lines and self._bom:
            lines[0], self._bom = lines[0].removeprefix(self._bom), b""
        self._line += unfinished
        events = []
        for line in lines:
            if line:
                self._read_field(line)
                continue
            self.last_id = self._id
            if len(self._data) > 1:
                del self._data[-1]
                events.append(SseEvent(self._type or b"message", bytes(self._data)))
            self._type = b""
            self._data.clear()
        return events

    def _read_field(self, line: bytes) -> None:
        if line.startswith(b"data:") or line == b"data":  # may be megabytes, so it is not sliced
            self._data += memoryview(line)[6 if line.startswith(b"data: ") else 5 :]
            self._data += b"\n"
            return
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"event":
            self._type = value
        elif name == b"id" and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_ms = int(value)


def sse_event(data: bytes) -> bytes:
    return b"event: message\ndata: " + b"\ndata: ".join(data.splitlines()) + b"\n\n"
