import copy
import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.model_rules import violations
from trunkline.assistant.schemas import adapt

APIS = ["openai", "anthropic", "gemini", "compatible"]
TEXT = {"type": "string"}


def taking(**properties):
    return {"type": "object", "properties": properties}


def refusals(api, schema):
    return violations(api, [{"name": "tool", "parameters": schema}])


def as_sent(api, schema):
    from pydantic_ai.profiles.google import GoogleJsonSchemaTransformer
    from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer

    transformer = GoogleJsonSchemaTransformer if api == "gemini" else OpenAIJsonSchemaTransformer
    return transformer(schema, strict=False).walk()


TREE = taking(name=TEXT, children={"type": "array", "items": {"$ref": "#/$defs/tree"}})
ODD = {
    "choice at the root": (
        {"anyOf": [taking(id=TEXT) | {"required": ["id"]}, taking(url=TEXT), {"type": "null"}]},
        {"url": "u"},
        {"url": 1},
    ),
    "parts at the root": (
        {"allOf": [taking(a=TEXT), taking(b=TEXT)]},
        {"a": "", "b": ""},
        {"a": 1},
    ),
    "recursion": (
        {"$ref": "#/$defs/tree", "$defs": {"tree": TREE}},
        {"children": [{"children": [{"children": [{"name": "n"}]}]}]},
        {"children": [{"name": 1}]},
    ),
    "array without items": (taking(a={"type": "array"}), {"a": [1, "x"]}, {"a": 1}),
    "tuple": (
        taking(a={"type": "array", "items": [TEXT, {"type": "number"}]}),
        {"a": ["x", 1]},
        {"a": [None]},
    ),
    "union type": (taking(a={"type": ["array", "null"], "items": TEXT}), {"a": None}, {"a": [1]}),
    "boolean schemas": (taking(a=True, b=False, c=TEXT), {"a": 1}, {"c": 1}),
    "no type": ({"properties": {"a": TEXT}, "required": ["a", "b"]}, {"a": "", "b": 1}, {"a": ""}),
    "malformed": (
        taking(a={"type": "str", "required": True}, b={"$ref": "#/nowhere"}, c=TEXT, d="string"),
        {"a": "x", "b": 1},
        {"c": 1},
    ),
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("schema", "good", "bad"), ODD.values(), ids=ODD)
def test_an_odd_schema_becomes_acceptable_and_keeps_its_meaning(api, schema, good, bad):
    assert refusals("compatible", schema)
    before = copy.deepcopy(schema)
    adapted = adapt(schema, api).schema
    assert refusals(api, as_sent(api, adapted)) == []
    assert jsonschema_rs.is_valid(adapted, good) and not jsonschema_rs.is_valid(adapted, bad)
    assert schema == before


def test_an_ordinary_schema_is_unchanged():
    state = {"type": "string", "enum": ["open"], "description": "Which", "default": "open"}
    schema = taking(state=state, pattern=TEXT, page={"type": "integer", "minimum": 1})
    schema |= {"required": ["state"], "additionalProperties": False}
    assert adapt(schema, "openai").schema == schema


def test_the_model_is_told_of_a_choice_that_the_root_cannot_state():
    schema = taking(id=TEXT, url=TEXT) | {"oneOf": [{"required": ["id"]}, {"required": ["url"]}]}
    assert adapt(schema, "openai").schema == taking(id=TEXT, url=TEXT) | {
        "description": "Give (id) or (url)."
    }


def test_renamed_properties_are_restored_only_where_they_were_renamed():
    row = {"anyOf": [taking(**{"@type": TEXT}), {"type": "null"}]}
    odd = {"$top": TEXT, "top": TEXT, "rows[]": {"type": "array", "items": row}, "free": {}}
    adapted = adapt(taking(**odd) | {"required": ["$top"]}, "anthropic")
    assert list(adapted.schema["properties"]) == ["top_2", "top", "rows", "free"]
    assert adapted.schema["required"] == ["top_2"]
    assert adapted.schema["properties"]["top_2"]["description"] == "($top)"
    sent = {"top_2": "a", "top": "b", "rows": [{"type": "c"}, None], "free": {"type": "d"}}
    restored = {"$top": "a", "top": "b", "rows[]": [{"@type": "c"}, None], "free": {"type": "d"}}
    assert adapted.restore(sent) == restored


def test_references_that_double_at_each_step_are_cut_short():
    steps = {str(n): taking(**{k: {"$ref": f"#/$defs/{n + 1}"} for k in "abc"}) for n in range(60)}
    adapted = adapt({"$ref": "#/$defs/0", "$defs": steps}, "gemini").schema
    assert list(adapted["properties"]) == ["a", "b", "c"] and len(json.dumps(adapted)) < 100_000


@pytest.mark.parametrize(
    "schema", [None, TEXT, {"anyOf": [TEXT]}, taking(**{f"p{n}": TEXT for n in range(9000)})]
)
def test_a_tool_that_cannot_be_offered_is_left_out(schema):
    assert adapt(schema, "openai") is None


keywords = st.sampled_from(
    "type properties items prefixItems anyOf oneOf allOf not required enum const $ref default "  # noqa: SIM905
    "additionalProperties pattern description minimum exclusiveMinimum $top".split()
)
leaves = [True, False, None, 1, "#", "#/properties", "(", "array", "object", ["array", "object"]]
jumble = st.recursive(
    st.sampled_from([*leaves, ["$top"], {"type": "array"}, {"properties": {"$top": {}}}]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keywords, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=300)
@given(st.dictionaries(keywords, jumble, max_size=4), st.sampled_from(APIS))
def test_whatever_is_offered_is_accepted(part, api):
    assert refusals(api, as_sent(api, adapt(taking(a=part), api).schema)) == []
    if adapted := adapt(part, api):
        assert refusals(api, as_sent(api, adapted.schema)) == []


def test_the_rules_read_each_apis_request_and_count_its_tools():
    tool = {"name": "a.b", "parameters": taking()}
    assert violations("gemini", [{"functionDeclarations": [tool]}]) == []
    assert violations("openai", [{"function": tool}]) == ["a.b: the name is not allowed"]
    many = [tool | {"name": f"t{n}"} for n in range(129)]
    assert violations("openai", many) == ["more than 128 tools"]
