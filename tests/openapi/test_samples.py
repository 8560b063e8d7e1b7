"""Documents that other people wrote: each converts, and its requests are as the styles demand."""

from email import message_from_bytes
from functools import cache

import jsonschema_rs
import msgspec
import pytest

from tests.support.model_rules import violations
from tests.support.openapi_samples import EXAMPLES, GITHUB, examples
from trunkline.assistant.schemas import adapt
from trunkline.backends import Target
from trunkline.backends.openapi import requests
from trunkline.backends.openapi.conversion import convert
from trunkline.backends.openapi.document import Document
from trunkline.backends.openapi.plan import Plan
from trunkline.backends.openapi_source import Operations
from trunkline.calls.arguments import ArgumentCheck
from trunkline.connectors.listings import well_formed
from trunkline.connectors.naming import exposed_name
from trunkline.egress import Reach

pytestmark = pytest.mark.usefixtures("nodejs")
APIS = ["openai", "anthropic", "gemini", "compatible"]
TARGET = Target("c", "http://127.0.0.1", Reach.LISTED, {}, "")
COLOURS = {"primitive": "blue", "array": ["blue", "black"], "object": {"R": 1, "G": 2}}


def converted(path):
    return convert(Document(path.read_bytes()), Operations())


@cache
def tools_of(name):
    return converted(EXAMPLES / f"{name}.json").tools


def request(name, method, path, arguments):
    plans = ((msgspec.convert(t["execution"]["http"], Plan), t) for t in tools_of(name))
    plan, tool = next(p for p in plans if p[0].method == method and p[0].path.startswith(path))
    assert ArgumentCheck(tool["inputSchema"]).problem(arguments) is None
    return requests.build(TARGET, plan, arguments, None)


def parts_of(built):
    head = f"Content-Type: {built.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (
            p.get_param("name", header="Content-Disposition"),
            p.get_filename(),
            p.get_payload(decode=True),
        )
        for p in message_from_bytes(head + built.body).get_payload()
    ]


def refusals(api, tools):
    for tool in tools:
        adapted = adapt(tool["inputSchema"], api)
        assert adapted, tool["name"]
        name = exposed_name("github", tool["name"], ())
        yield from violations(api, [{"name": name, "parameters": adapted.schema}])


def test_every_example_converts_in_both_forms():
    assert len(examples()) == 60
    unusable = set()
    for path in (*examples(), *examples("yaml"), *EXAMPLES.glob("3.0/json/*/*.json")):
        survey, tools = converted(path)
        stopped = [o for o in survey.operations if o.problem]
        unusable |= {(path.stem, o.problem.partition(" (")[0]) for o in stopped}
        assert len(well_formed(tools)[0]) == len(survey.operations) - len(stopped)
        for tool in tools:
            jsonschema_rs.validator_for(tool["inputSchema"], offline=True)  # its references resolve
        assert [fault for api in APIS for fault in refusals(api, tools)] == []
    elsewhere = "It has a server of its own"
    assert unusable == {("server-path-level", elsewhere), ("server-variables", elsewhere)}


def test_each_model_api_accepts_every_tool_of_github():
    survey, tools = converted(GITHUB)
    assert len(survey.operations) == 1234
    assert [o.name for o in survey.operations if o.problem] == ["repos_upload-release-asset"]
    assert [fault for api in APIS for fault in refusals(api, tools)] == []


# The expected forms are those of the specification's table of style examples.
@pytest.mark.parametrize("version", ["3.0", "3.1"])
@pytest.mark.parametrize(
    ("method", "path", "sent"),
    [
        ("GET", "/anything/path/{", "/blue/blue,black/R,1,G,2"),
        ("GET", "/anything/path/simple", "/blue/blue,black/R,1,G,2"),
        ("POST", "/anything/path/simple", "/blue/blue,black/R=1,G=2"),
        ("GET", "/anything/path/label", "/.blue/.blue,black/.R,1,G,2"),
        ("POST", "/anything/path/label", "/.blue/.blue.black/.R=1.G=2"),
        ("GET", "/anything/path/matrix", "/;primitive=blue/;array=blue,black/;object=R,1,G,2"),
        ("POST", "/anything/path/matrix", "/;primitive=blue/;array=blue;array=black/;R=1;G=2"),
        ("GET", "/anything/query", "?primitive=blue&array=blue&array=black&R=1&G=2"),
        ("GET", "/anything/query/form", "?primitive=blue&array=blue,black&object=R,1,G,2"),
        ("POST", "/anything/query/form", "?primitive=blue&array=blue&array=black&R=1&G=2"),
        ("GET", "/anything/query/space", "?array=blue%20black&object=R%201%20G%202"),
        ("GET", "/anything/query/pipe", "?array=blue%7Cblack&object=R%7C1%7CG%7C2"),
        ("GET", "/anything/query/deep", "?object%5BR%5D=1&object%5BG%5D=2"),
    ],
)
def test_styles_in_the_address(version, method, path, sent):
    given = {name: value for name, value in COLOURS.items() if "blue" in sent or name == "object"}
    if "space" in path or "pipe" in path:
        del given["primitive"]
    assert request(f"{version}/json/parameters-style", method, path, given).url.endswith(sent)


@pytest.mark.parametrize(
    ("method", "path", "sent"),
    [
        ("GET", "/anything/headers/simple", {"array": "blue,black", "object": "R,1,G,2"}),
        ("POST", "/anything/headers/simple", {"array": "blue,black", "object": "R=1,G=2"}),
        ("GET", "/cookies#formNon", {"Cookie": "primitive=blue; array=blue,black; object=R,1,G,2"}),
        (
            "GET",
            "/cookies#formExp",
            {"Cookie": "primitive=blue; array=blue; array=black; R=1; G=2"},
        ),
    ],
)
def test_styles_in_headers(method, path, sent):
    built = request("3.0/json/parameters-style", method, path, COLOURS)
    assert built.headers.items() >= sent.items()
    assert "#" not in built.url


def test_forms_and_uploads_are_sent_as_their_media_types():
    form = request(
        "2.0/json/petstore", "POST", "/pet/{petId}", {"petId": 1, "body": {"name": "a&b"}}
    )
    assert (form.headers["Content-Type"], form.body) == (
        "application/x-www-form-urlencoded",
        b"name=a%26b",
    )
    body = {"additionalMetadata": "cat", "file": {"filename": 'a"b.png', "base64": "AP8="}}
    for version in ("2.0", "3.0"):
        given = {"petId": 1, "body": body}
        upload = request(f"{version}/json/petstore", "POST", "/pet/{petId}/upload", given)
        assert parts_of(upload) == [
            ("additionalMetadata", None, b"cat"),
            ("file", "a%22b.png", b"\0\xff"),
        ]
    raw = request(
        "3.0/json/file-uploads", "POST", "/anything/image-png", {"body": {"base64": "AP8="}}
    )
    assert (raw.headers["Content-Type"], raw.body) == ("image/png", b"\0\xff")
    files = {"body": {"filename": [{"text": "one"}, {"text": "two"}]}}
    several = request("3.0/json/file-uploads", "PUT", "/anything/multipart", files)
    assert [content for _, _, content in parts_of(several)] == [b"one", b"two"]


def test_styles_in_a_multipart_form():
    built = request("3.0/json/schema-encoding-style", "PUT", "/form/primitive", {"body": COLOURS})
    sent = [f"{name}={content.decode()}" for name, _, content in parts_of(built)]
    assert sent == ["primitive=blue", "array=blue", "array=black", "R=1", "G=2"]


def test_swagger_lists():
    statuses = {"status": ["sold", "pending"]}
    multi = request("2.0/json/petstore", "GET", "/pet/findByStatus", statuses)
    assert multi.url.endswith("?status=sold&status=pending")
    csv = request("2.0/json/petstore-expanded", "GET", "/pets", {"tags": ["a", "b"]})
    assert csv.url.endswith("?tags=a,b")
