"""The ways in which converters are known to fail, and documents that are wrong or too large."""

import json

import msgspec
import pytest

from tests.support.rest_api import TEXT, document, operation, parameter, taking
from trunkline.backends import Target
from trunkline.backends.openapi import requests, schemas
from trunkline.backends.openapi.conversion import convert
from trunkline.backends.openapi.document import Document, parse
from trunkline.backends.openapi.plan import Plan
from trunkline.backends.openapi_source import OperationEdit, Operations
from trunkline.calls.arguments import ArgumentCheck
from trunkline.egress import Reach
from trunkline.errors import Problem

BASE = "https://api.example.com/v1"


def converted(source, address="", **chosen):
    return convert(Document(json.dumps(source).encode(), address), Operations(**chosen))


def tool(*parameters, path="/a", schemas=None, **more):
    paths = {path: {"post": operation("a", "t", *parameters, **more)}}
    return converted(document(paths, components={"schemas": schemas or {}})).tools[0]


def json_body(schema):
    return {"content": {"application/json": {"schema": schema}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def accepts(definition, **arguments):
    return ArgumentCheck(definition["inputSchema"]).problem(arguments) is None


def built(definition, arguments, headers=None, edit=None):
    plan = msgspec.convert(definition["execution"]["http"], Plan)
    return requests.build(Target("c", BASE, Reach.PUBLIC, headers or {}, ""), plan, arguments, edit)


def test_a_reference_cycle_is_kept_and_checked():
    node = {"type": "object", "properties": {"name": TEXT, "next": ref("node")}}
    made = tool(requestBody=json_body(ref("node")), schemas={"node": node})
    assert accepts(made, body={"next": {"next": {"name": "n"}}})
    assert not accepts(made, body={"next": {"next": {"name": 1}}})


def test_names_that_collide_each_reach_their_own_place():
    clashing = (parameter("id"), parameter("id", "path"), parameter("body"))
    made = tool(*clashing, path="/a/{id}", requestBody=taking(id=TEXT))
    sent = built(made, {"id": "p", "id_query": "q", "body_query": "b", "body": {"id": "j"}})
    assert (sent.url, sent.body) == (f"{BASE}/a/p?id=q&body=b", b'{"id":"j"}')


def test_nullable_is_converted_and_no_output_schema_is_promised():
    fields = {"a": {"type": "string", "enum": ["x"], "nullable": True}, "c": TEXT}
    fields["b"] = {"allOf": [ref("text")], "nullable": True}
    responses = {"200": json_body(TEXT)}
    made = tool(requestBody=taking(**fields), responses=responses, schemas={"text": TEXT})
    assert "nullable" not in json.dumps(made) and "outputSchema" not in made
    assert accepts(made, body={"a": None, "b": None})
    assert not accepts(made, body={"c": None})


def test_a_huge_web_of_schemas_is_cut_at_its_far_end():
    link = {"type": "object", "description": "x" * 900}
    chain = {f"s{n}": link | {"properties": {"next": ref(f"s{n + 1}")}} for n in range(3000)}
    made = tool(requestBody=json_body(ref("s0")), schemas=chain)
    assert len(json.dumps(made)) < 2 * schemas.MOST_DEFS_BYTES
    assert accepts(made, body={"next": {}}) and not accepts(made, body={"next": 1})


def test_all_of_and_array_bodies_keep_every_field():
    base = {
        "properties": {"a": TEXT, "id": TEXT | {"readOnly": True}},
        "additionalProperties": False,
    }
    both = {"allOf": [ref("base"), {"properties": {"b": TEXT}, "required": ["a", "b", "id"]}]}
    made = tool(requestBody=json_body({"type": "array", "items": both}), schemas={"base": base})
    assert accepts(made, body=[{"a": "1", "b": "2"}]) and not accepts(made, body=[{"b": "2"}])
    assert built(made, {"body": [{"a": "1", "b": "2"}]}).body == b'[{"a":"1","b":"2"}]'


def test_a_relative_server_is_resolved_and_names_are_not_altered():
    paths = {
        "/a": {"get": operation("getHTTPStatus", "t"), "put": {}, "post": operation("x/y", "t")}
    }
    servers = [{"url": "/{v}", "variables": {"v": {"default": "v2"}}}]
    survey, tools = converted(document(paths, servers=servers), "https://example.com/docs/api.json")
    assert survey.urls == ["https://example.com/v2"]
    assert [each["name"] for each in tools] == ["getHTTPStatus", "x_y", "put_a"]
    assert built(tool(parameter("page[size]")), {"page[size]": "1"}).url.endswith(
        "?page%5Bsize%5D=1"
    )


def test_a_repeated_operation_id_gives_names_that_do_not_depend_on_order():
    paths = {path: {"get": operation("same", "t")} for path in ("/a", "/b")}
    one, other = (converted(document(p)).tools for p in (paths, dict(reversed(paths.items()))))
    assert one == other[::-1] and one[0]["name"] != one[1]["name"]


@pytest.mark.parametrize("value", ["", ".", "..", "../x", "x/..", "..\\x", "%2e%2e", "..;", []])
def test_an_argument_cannot_leave_its_path(value):
    with pytest.raises(requests.BadArgument):
        built(tool(path="/a/{id}/b"), {"id": value})


def test_path_values_are_escaped():
    sent = built(tool(path="/a/{id}"), {"id": "//host/?x=1#é .."})
    assert sent.url == f"{BASE}/a/%2F%2Fhost%2F%3Fx%3D1%23%C3%A9%20.."


def test_an_argument_cannot_replace_a_credential_or_a_fixed_value():
    headers = [parameter(name, "header") for name in ("Authorization", "Host", "x-key", "X-Note")]
    made = tool(
        *headers, parameter("key"), parameter("own"), parameter("x"), parameter("any", schema={})
    )
    assert list(made["inputSchema"]["properties"]) == ["x-key", "X-Note", "key", "own", "x", "any"]
    credential, edit = {"X-Key": "real", "?key": "real"}, OperationEdit(fixed={"own": "1"})
    sent = built(made, {"x-key": "mine", "key": "mine"}, credential, edit)
    assert sent.url == f"{BASE}/a?own=1&key=real"
    assert sent.headers == {"Accept": "*/*", "X-Key": "real"}
    for name in ("KEY", "X", "own", "own[]", "_method"):
        with pytest.raises(requests.BadArgument):
            built(made, {"any": {name: "mine"}}, credential, edit)
    with pytest.raises(requests.BadArgument):
        built(made, {"X-Note": "a\r\nHost: b"})


@pytest.mark.parametrize(
    ("scheme", "auth"),
    [
        ({"type": "http", "scheme": "Bearer"}, {"kind": "token"}),
        ({"type": "http", "scheme": "basic"}, {"kind": "shared", "username": ""}),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, {"kind": "token", "header": "X-Key"}),
        ({"type": "apiKey", "in": "query", "name": "key"}, {"kind": "token", "query": "key"}),
        ({"type": "mutualTLS"}, {"kind": "none"}),
        (
            {
                "type": "oauth2",
                "flows": {
                    "authorizationCode": {
                        "authorizationUrl": "/a",
                        "tokenUrl": "t",
                        "scopes": {"read": ""},
                    }
                },
            },
            {
                "kind": "oauth",
                "authorization_endpoint": "https://api.example.com/a",
                "token_endpoint": f"{BASE}/t",
                "scopes": ["read"],
            },
        ),
    ],
)
def test_sign_in_is_proposed(scheme, auth):
    source = document({}, servers=[{"url": BASE}], components={"securitySchemes": {"s": scheme}})
    assert converted(source).survey.auth == auth


@pytest.mark.parametrize(
    ("path", "given", "reason"),
    [
        ("/b", {"parameters": [{"$ref": "#/gone"}]}, "#/gone"),
        ("/b", {"requestBody": json_body({"$ref": "other.yaml#/a"})}, "other.yaml"),
        ("/b", {"requestBody": {"$ref": "#/paths/~1b/post/requestBody"}}, "itself"),
        ("/b", {"parameters": [parameter("a b", "header")]}, "valid name"),
        ("/b", {"parameters": [parameter("a", style="matrix")]}, "style"),
        ("/b", {"servers": [{"url": "https://uploads.example.com"}]}, "uploads.example.com"),
        ("/../b", {}, "below the base"),
        ("@example.org/b", {}, "below the base"),
    ],
)
def test_an_unusable_operation_is_named_and_the_rest_work(path, given, reason):
    survey, tools = converted(document({"/a": {"get": {}}, path: {"post": given}}))
    assert [each["name"] for each in tools] == ["get_a"]
    assert reason in survey.operations[1].problem


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
WRONG = {
    "empty": b" \n",
    "web page": b"<!doctype html><title>Swagger UI</title>",
    "not valid JSON": b'{"openapi": "3.0.0", ',
    "YAML at line 2": b"openapi: 3.0.0\n\tpaths: {}",
    "not text": b"\x89PNG\xff",
    "no `openapi`": b'{"mcpServers": {}}',
    "Postman": b'{"info": {}, "item": []}',
    "AsyncAPI": b"asyncapi: 3.0.0",
    "version 1.2": b'{"swaggerVersion": "1.2"}',
    "version 4.0.0": b"openapi: 4.0.0",
    "20 MB": b" " * ((20 << 20) + 1),
    "128 levels": b"[" * 100_000,
    "128 levels deep": b"a: " + b"[" * 500,
    "nested more": TOWER.encode(),
    "1,000,000 values": LAUGHS.encode(),
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_wrong_document_is_refused_with_its_cause(cause):
    with pytest.raises(Problem, match=cause):
        Document(WRONG[cause])


def test_schemas_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr(schemas, "MOST_STEPS", 10_000)
    with pytest.raises(Problem, match="unfold"):
        tool(requestBody=json_body(ref("s")), schemas={"s": {"allOf": [ref("s")] * 50}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_openapi_means_it(encoding):
    text = "a: &a {200: no}\r\nb: {<<: *a, day: 2020-01-01, n: 1.5, zip: 012, on: true}\r\n"
    wanted = {"200": "no", "day": "2020-01-01", "n": 1.5, "zip": "012", "on": True}
    assert parse(text.encode(encoding))["b"] == wanted


def test_a_part_of_the_wrong_type_never_fails_the_whole_document():
    fields = {"f": {"type": "string", "format": "binary", "allOf": [TEXT], "enum": ["a"]}}
    given = operation("a", "t", parameter("p"), requestBody=taking("multipart/form-data", **fields))
    flows = {"authorizationCode": {"tokenUrl": "/t", "scopes": {}}}
    source = document(
        {"/a/{p}": {"post": given | {"responses": {"200": json_body(TEXT)}}}},
        servers=[{"url": BASE}],
        components={"securitySchemes": {"s": {"type": "oauth2", "flows": flows}}},
    )

    def spoiled(part):
        yield from (None, 1, "x", [], [[]], {}, {"$ref": {}}, True)
        if isinstance(part, dict):
            yield from (part | {key: bad} for key in part for bad in spoiled(part[key]))
        elif isinstance(part, list):
            yield from ([bad] for bad in spoiled(part[0]))

    for key in ("paths", "servers", "components", "info"):
        for bad in spoiled(source[key]):
            survey, tools = converted(source | {key: bad})
            assert len(tools) == sum(not each.problem for each in survey.operations)
