"""An output schema that a client cannot compile must not cost it any tool."""

import json

import pytest

from tests.support.desk import READS, tool
from tests.support.mcp_servers import ScriptedServer, serve_http
from tests.support.node import node_output
from trunkline.connectors.listings import MOST_PARTS, portable

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def holding(field, **keywords):
    return {"type": "object", "properties": {"a": field}, **keywords}


def chain(links):
    defined = {str(n): {"items": {"$ref": f"#/$defs/{(n + 1) % links}"}} for n in range(links)}
    return holding({"$ref": "#/$defs/0"}, **{"$defs": defined})


SOUND = [
    holding({"$ref": "#/$defs/a%20b~1c"}, **{"$defs": {"a b/c": {"type": "string"}}}),
    holding({"items": {"$ref": "#"}}),
    holding({"items": [{"type": "string"}]}, **{"$schema": DRAFT_7}),
    holding({"type": "string", "nullable": True, "pattern": r"^(?!\.)[\w.\-]+(?:-\d{1,3})?$"}),
    holding({"properties": {"id": {}, "pattern": {}}, "default": {"id": 1, "$ref": "x"}}),
    chain(MOST_PARTS // 2 - 1),
]
UNSOUND = [
    holding({"$ref": "#/$defs/gone"}),
    holding({"$ref": "other.json"}),
    holding({"$ref": "#/properties/a"}),
    holding({"$ref": "#/x-kept"}, **{"x-kept": {"type": "text"}}),
    holding({"$id": "twice", "items": {"$id": "twice", "type": "string"}}),
    holding({"$anchor": "a", "items": {"$anchor": "a", "type": "string"}}),
    holding({"id": "a"}),
    holding({"nullable": True}),
    holding({"enum": []}),
    holding({"type": "string", "formatMinimum": "2027-01-01"}),
    holding({"items": [{"type": "string"}]}),
    holding({}, **{"$schema": "http://json-schema.org/draft-04/schema#"}),
    holding({}, patternProperties={"(": {"type": "string"}}),
    *(holding({"pattern": p}) for p in (r"a\-b", r"\_", "(?P<n>a)", "(?i:a)", r"\p{Han}", "a{")),
    chain(1000),
]
SHARING_AN_ID = [holding({"type": kind}, **{"$id": "result"}) for kind in ("number", "string")]


@pytest.mark.parametrize("schema", SOUND)
def test_a_sound_schema_is_kept_as_it_is(schema):
    assert portable(schema) == schema


@pytest.mark.parametrize("database_kind", ["sqlite"])
@pytest.mark.usefixtures("nodejs")
async def test_the_typescript_clients_list_and_call_every_tool(
    world, base_url, start_peer, ben_token
):
    schemas = {f"t{n}": schema for n, schema in enumerate([*SOUND, *UNSOUND, *SHARING_AN_ID])}
    answers = {name: {"b": 1} for name in schemas} | {list(schemas)[-1]: {"a": "text"}}

    async def script(_request, message):
        if message["method"] == "tools/call":
            return {"content": [], "structuredContent": answers[message["params"]["name"]]}
        return {"tools": [tool(name, READS, outputSchema=it) for name, it in schemas.items()]}

    await world.connector("odd", await start_peer(serve_http(ScriptedServer(script))))
    output = await node_output("listing-client.mjs", base_url + "/mcp/odd", ben_token)
    current, older = map(json.loads, output.splitlines())
    for results in (current, older):
        assert {name: results[name] for name in schemas} == answers
