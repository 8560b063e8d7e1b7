import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound

from trunkline import protocol
from trunkline.errors import Problem
from trunkline.protocol import SseParser, decode_json, downgrade_result, downgrade_tool, sse_event


def parse(stream, cuts=()):
    parser, edges = SseParser(), [0, *sorted(cuts), len(stream)]
    chunks = [stream[start:end] for start, end in pairwise(edges)]
    events = [event for chunk in chunks for event in parser.feed(chunk)]
    return events, parser.last_id, parser.retry_ms


cuts = st.lists(st.integers(0, 120))
pieces = [
    b"data",
    b"event",
    b"id",
    b"retry",
    b":",
    b" ",
    b"7",
    b"\r",
    b"\n",
    b"\xef\xbb\xbf",
    b"\0",
]


@given(st.lists(st.sampled_from(pieces) | st.binary(max_size=2), max_size=60).map(b"".join), cuts)
def test_a_stream_reads_the_same_however_it_is_cut(stream, cuts):
    assert parse(stream, cuts) == parse(stream)


@given(st.lists(st.text(), max_size=5), st.sampled_from([b"\n", b"\r", b"\r\n"]), cuts)
def test_events_survive_every_line_end(texts, line_end, cuts):
    bodies = [json.dumps([text], indent=1, ensure_ascii=False).encode() for text in texts]
    stream = re.sub(b"\n", line_end, b"".join(map(sse_event, bodies)))
    assert parse(stream, cuts)[0] == [(b"message", body) for body in bodies]


def test_fields_follow_the_standard():
    stream = (
        b"\xef\xbb\xbfevent:endpoint\n: hi\ndata:  /a\n\nid: 4\nretry: 9\ndata:\n\nid: 5\ndata: x"
    )
    assert parse(stream) == ([(b"endpoint", b" /a")], b"4", 9)
    assert parse(b"data: 1\n\xef\xbb\xbfdata: 2\n\n")[0] == [(b"message", b"1")]


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
@pytest.mark.parametrize("core", [b"[]", b"{}", b'["[[[", 1]'])
def test_nesting_stops_at_128(opening, closing, core):
    deepest = opening * 127 + core + closing * 127
    assert decode_json(deepest) == json.loads(deepest)
    for extra in (1, 100_000):
        with pytest.raises(Problem, match="128"):
            decode_json(opening * extra + deepest + closing * extra)


@pytest.mark.parametrize("data", [b"", b"{", b'"\xff"', b"NaN", b"1e999", b"9" * 5000])
def test_what_is_not_json_is_a_problem(data):
    with pytest.raises(Problem):
        decode_json(data)


@given(st.text() | st.text("AZaz=+ é").map("=?base64?{}?=".format) | st.just("=?base64?="))
def test_header_values_agree_with_the_sdk(value):
    encoded = protocol.encode_header_value(value)
    assert encoded == inbound.encode_header_value(value)
    assert protocol.decode_header_value(encoded) == value
    assert protocol.decode_header_value(value) == inbound.decode_header_value(value)


leaves = st.fixed_dictionaries(
    {"type": st.sampled_from(["string", "integer", "boolean", "number", ["string"]])},
    optional={"x-mcp-header": st.sampled_from(["A", "a", "B", "C", "", "a b", "é", 1])},
)
schemas = st.recursive(
    leaves,
    lambda inner: (
        st.dictionaries(
            st.sampled_from(["properties", "properties", "$defs", "default"]),
            st.dictionaries(st.sampled_from("ab"), inner),
        )
        | st.fixed_dictionaries({"items": inner})
        | st.fixed_dictionaries({"anyOf": st.lists(inner, max_size=2)})
    ),
    max_leaves=4,
)
values = st.sampled_from([None, True, 7, 1.5, " é", [], {"a": "x", "b": False}])


@given(
    st.dictionaries(st.sampled_from("ab"), schemas),
    st.fixed_dictionaries({"a": values, "b": values}),
)
def test_marked_arguments_agree_with_the_sdk(properties, arguments):
    schema = {"type": "object", "properties": properties}
    if inbound.find_invalid_x_mcp_header(schema):
        with pytest.raises(Problem):
            protocol.header_params(schema)
    else:
        expected = inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
        assert protocol.param_headers(protocol.header_params(schema), arguments) == expected


def test_a_whole_number_travels_as_an_integer_however_it_was_written():
    plan = protocol.header_params({"properties": {"n": {"type": "integer", "x-mcp-header": "N"}}})
    assert protocol.param_headers(plan, decode_json(b'{"n": 4.2e1}')) == {"Mcp-Param-N": "42"}


def text(words):
    return {"type": "text", "text": words}


def test_older_clients_lose_no_content():
    link, audio = {"type": "resource_link", "name": "a", "uri": "x:a"}, {"type": "audio"}
    kept = {"content": [link, audio], "structuredContent": {"n": 1}}
    result = kept | {"resultType": "complete"}
    assert downgrade_result(result, protocol.MODERN) == result
    assert downgrade_result(result, "2025-06-18") == kept
    restated = [text('{"n":1}'), text("a\nx:a"), audio]
    assert downgrade_result(result, "2025-03-26") == {"content": restated}
    assert "Audio" in downgrade_result(result, "2024-11-05")["content"][2]["text"]
    prompt = downgrade_result({"messages": [{"content": link}]}, "2025-03-26")
    assert prompt == {"messages": [{"content": text("a\nx:a")}]}
    assert result["content"] == [link, audio]


@pytest.mark.parametrize(("words", "structure"), [("[1, 2]", [1, 2]), ("hi", {"result": "hi"})])
def test_structure_that_the_text_already_holds_is_not_repeated(words, structure):
    result = {"content": [text(words)], "structuredContent": structure}
    assert downgrade_result(result, "2025-03-26") == {"content": [text(words)]}


def test_a_list_that_came_as_one_block_for_each_item_is_not_repeated():
    blocks = [text('{"n": 1}'), text('{"n": 2}')]
    result = {"content": blocks, "structuredContent": {"result": [{"n": 1}, {"n": 2}]}}
    assert downgrade_result(result, "2025-03-26") == {"content": blocks}


def test_older_clients_get_only_schemas_that_they_accept():
    tool = {"inputSchema": {"properties": {"a": True}}, "outputSchema": {"type": "array"}}
    assert downgrade_tool(tool, protocol.MODERN) == tool
    assert downgrade_tool(tool, "2025-11-25") == {"inputSchema": {"properties": {"a": {}}}}
    shaped = {"outputSchema": {"type": "object"}}
    assert downgrade_tool(shaped, "2025-06-18") == shaped
    assert downgrade_tool(shaped, "2025-03-26") == {}


@given(st.lists(st.sampled_from([r"\ud83d", r"\uDE00", r"\\", "ud83d", r"\u00e9", r"\"", "a"])))
def test_half_of_a_character_becomes_the_replacement_character(parts):
    data = f'"{"".join(parts)}"'.encode()
    assert decode_json(data) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(data))
