"""Whatever our parsers are given, only a `Problem` or a JSON-RPC error comes out of them."""

import json
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.workloads import MODERN_META
from trunkline import protocol
from trunkline.backends import Target
from trunkline.backends.mcp import replies
from trunkline.calls import answers
from trunkline.calls import elicitation_messages as questions
from trunkline.egress import Reach
from trunkline.errors import Problem
from trunkline.protocol import SseParser, large_json
from trunkline.provisioning import documents, import_sheet, importing, setup_file
from trunkline.provisioning.importing import Source
from trunkline.provisioning.validation import HasMistakes, Mistakes

SAMPLES = Path(__file__).parents[1] / "provisioning" / "samples"
SETUP, VSCODE, SHEET = (
    (SAMPLES / n).read_bytes() for n in ("setup.yaml", "vscode.json", "access.csv")
)
TARGET = Target("desk", "http://127.0.0.1/mcp", Reach.LISTED, {"Authorization": "0123456789"}, "")
SERVER = {
    "url": "http://localhost/${PATH:-mcp}",
    "type": "http",
    "headers": {"Authorization": "Bearer ${input:key}", "X-User": "{{LIBRECHAT_USER_ID}}"},
    "oauth": {"client_id": "id", "client_secret": "secret", "scope": "a b"},
    "auth_type": "basic",
    "auth_value": "ana:secret",
    "timeout": 5000,
    "allowed_tools": ["read"],
    "allowed_params": {"read": ["text"]},
    "access_groups": ["support"],
    "mcp_info": {"description": "A desk"},
}
WRAPPER = {"command": "npx", "args": ["mcp-remote", "http://localhost", "--header", "A: ${B}"]}
IMPORT = {"inputs": [{"id": "key"}], "mcpServers": {"a": SERVER, "b": WRAPPER | {"env": {"B": ""}}}}
QUESTION = {
    "message": "Which?",
    "requestedSchema": {"type": "object", "properties": {"a": {"type": "string", "enum": ["b"]}}},
}
ANSWER = {
    "content": [
        {"type": "text", "text": "words", "annotations": {"priority": 1}},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "note://1", "name": "Note"},
        {"type": "resource", "resource": {"uri": "note://1", "text": "words"}},
    ],
    "structuredContent": {"rows": [1]},
    "isError": False,
    "_meta": {},
}
META = MODERN_META | {"progressToken": 1}
REQUESTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {"url": {}}}},
    "server/discover": {"_meta": META},
    "tools/list": {"cursor": "a"},
    "tools/call": {
        "name": "desk__echo",
        "arguments": {"text": "a"},
        "requestState": "a",
        "inputResponses": {"a": {"action": "accept", "content": {}}},
        "_meta": {"progressToken": 1},
    },
    "resources/read": {"uri": "note://1"},
    "prompts/get": {"name": "desk__a", "arguments": {"a": "b"}},
    "completion/complete": {"ref": {"type": "ref/prompt", "name": "a"}, "argument": {"name": "a"}},
    "logging/setLevel": {"level": "info"},
    "notifications/cancelled": {"requestId": 1},
}

odd_text = st.text(max_size=8) | st.sampled_from(["", "\0", "${", "http://[", "²", "9" * 5000])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | odd_text
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(odd_text, inner), max_leaves=4
)
MARKS = [*(bytes([c]) for c in b"\"'\\{}[]:,;&*!|>#?-\t\r\n\0"), b"<<: ", b"!!set ", b"\\ud800"]
fuzz = settings(max_examples=250)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def with_value(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = with_value(value[path[0]], path[1:], new)
    return copy


def reshaped(valid):
    """A valid value with one part swapped, which gets further into a parser than noise does."""
    return st.builds(with_value, st.just(valid), st.sampled_from(list(places(valid))), values)


def encoded(valid):
    return reshaped(valid).map(lambda value: json.dumps(value).encode())


@st.composite
def damaged(draw, content):
    for _ in range(draw(st.integers(1, 3))):
        start, lost = draw(st.integers(0, len(content))), draw(st.integers(0, 6))
        new = draw(st.sampled_from(MARKS) | st.binary(max_size=3))
        content = content[:start] + new + content[start + lost :]
    return content


@pytest.fixture
def database_kind():
    return "sqlite"


@fuzz
@given(st.lists(damaged(b'id: 1\r\nretry: 5\ndata: {"id":1,"error":{"code":1}}\n\n'), max_size=4))
async def test_a_stream_of_messages(chunks):
    parser = SseParser()
    for event in (event for chunk in chunks for event in parser.feed(chunk)):
        with suppress(Problem):
            for message in await replies.messages_in(event.data):
                assert isinstance(replies.result_of(message, TARGET), dict)
    assert parser.pending <= sum(map(len, chunks))


@fuzz
@given(encoded({"id": 1, "result": ANSWER}) | encoded({"error": {"code": 1, "data": [""]}}))
async def test_a_servers_answer(content):
    with suppress(Problem):
        for message in await replies.messages_in(content):
            result = answers.checked(replies.result_of(message, TARGET))
            for longest in (3, 1000):
                cut = answers.cut(result, longest, has_output_schema=True)
                oldest = protocol.downgrade_result(cut, protocol.LEGACY_REVISIONS[-1])
                assert isinstance(answers.with_notice(oldest, "Desk")["content"], list)


@fuzz
@given(st.lists(st.text('[{"\\a') | st.just([]) | st.just({}), max_size=8), st.integers(1, 9))
def test_only_brackets_outside_strings_count_as_containers(items, slice_bytes):
    data = json.dumps(items).encode() + b" " * slice_bytes  # so that it is over one slice
    containers = 1 + sum(type(i) is not str for i in items)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_json, "SLICE", slice_bytes)
        patch.setattr(large_json, "MAX_CONTAINERS", containers)
        assert protocol.decode_json(data) == items
        patch.setattr(large_json, "MAX_CONTAINERS", containers - 1)
        with pytest.raises(large_json.TooManyContainers):
            protocol.decode_json(data)


@fuzz
@given(reshaped({"a": {"method": "elicitation/create", "params": QUESTION}}))
def test_a_servers_questions(requests):
    with suppress(Problem):
        assert isinstance(questions.from_requests(requests), dict)


@contextmanager
def mistakes_as_a_problem():
    try:
        yield
    except HasMistakes as found:
        raise found.mistakes.as_problem() from None


@fuzz
@given(damaged(SETUP) | encoded(yaml.safe_load(SETUP)))
def test_a_setup_file(content):
    with suppress(Problem), mistakes_as_a_problem():
        document = documents.parse("setup.yaml", content)
        _, lists = setup_file.read(
            document, {"DESK": "localhost:1", "DESK_KEY": "a"}, Mistakes(document)
        )
        assert isinstance(lists, setup_file.Lists)


@fuzz
@given(damaged(VSCODE) | damaged(yaml.dump(IMPORT).encode()) | encoded(IMPORT))
def test_another_products_file(content):
    with suppress(Problem):
        found, _ = importing._read(Source("mcp.json", content, answers={"key": "a"}))
        assert len({connector_id for _, connector_id in found}) == len(found)


@fuzz
@given(damaged(SHEET))
def test_an_access_sheet(content):
    with suppress(Problem):
        assert import_sheet.read("access.csv", content, ["desk"]).keys() <= {"desk"}


async def test_a_clients_messages(node, world, desk):
    messages = [
        {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        for method, params in REQUESTS.items()
    ]
    messages += [{"jsonrpc": "2.0", "id": "a", "result": {"action": "accept"}}, messages[2:4]]
    messages.append({key: value for key, value in messages[8].items() if key != "id"})
    bodies = []
    fuzz(given(st.one_of(*map(encoded, messages)))(lambda body: bodies.append(body)))()
    headers = {"authorization": f"Bearer {await world.token(await world.person())}"}
    transport = httpx2.ASGITransport(node)
    async with httpx2.AsyncClient(transport=transport, headers=headers) as http:
        for body in bodies:
            response = await http.post("http://127.0.0.1/mcp", content=body)
            assert response.status_code in (200, 202, 400, 404), body
            assert str(protocol.INTERNAL_ERROR) not in response.text, (body, response.text)
            assert "internal_error" not in response.text, body
    assert desk.called("echo")  # some were whole enough to go all the way
