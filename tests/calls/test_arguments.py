import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.calls.arguments import ArgumentCheck

TICKET = {
    "type": "object",
    "required": ["title"],
    "additionalProperties": False,
    "properties": {
        "title": {"type": "string", "maxLength": 10},
        "state": {"enum": ["new", "open", "held", "solved", "closed"]},
        "key": {"type": "string", "pattern": r"^[A-Z]+-\d+$"},
        "owner": {"anyOf": [{"$ref": "#/$defs/person"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "$defs": {"person": {"type": "object", "properties": {"id": {"type": "integer"}}}},
}


def of(schema, **rest):
    return ArgumentCheck({"properties": {"a": schema}, "required": ["a"], **rest})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"title": "MARKER" * 9}, "arguments.title: the value is longer than 10 characters."),
        ({"state": "MARKER"}, 'must be one of ["new","open","held","solved","closed"]'),
        ({"key": "MARKER"}, "arguments.key: the value does not match"),
        ({"owner": {"id": "MARKER"}}, "arguments.owner.id: must be of type integer."),
        ({"owner": "MARKER"}, "must be of type object, or must be of type null"),
        ({"tags": ["MARKER", 2]}, "arguments.tags[1]: must be of type string."),
        ({"titel": "MARKER"}, "'titel' was unexpected"),
    ],
)
def test_a_problem_names_the_place_and_the_rule_but_not_the_value(arguments, said):
    problem = ArgumentCheck(TICKET).problem({"title": "Printer"} | arguments)
    assert said in problem and "MARKER" not in problem


def test_good_arguments_pass_and_missing_ones_are_named():
    check = ArgumentCheck(TICKET)
    assert check.problem({"title": "Printer", "owner": None, "key": "IT-4"}) is None
    assert '"title" is a required property' in check.problem({})
    assert "object" in check.problem([])


def test_a_reference_to_a_file_is_not_followed(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"type": "integer"}))
    assert of({"$ref": (tmp_path / "s.json").as_uri()}).problem({"a": "text"}) is None


@pytest.mark.parametrize(
    "odd",
    [
        {"type": "str", "required": True, "minLength": "1"},
        {"pattern": "^(?!x).*$"},
        {"pattern": "("},
        {"not": {"pattern": "(?=x)"}},
        {"oneOf": [{"pattern": "(?=t)"}, {"pattern": "(?=x)"}]},
        {"$ref": "#/nowhere"},
        {"$ref": "#/properties/a"},
        {"minimum": 0, "exclusiveMinimum": True},
        {"items": [{"type": "string"}]},
        "string",
    ],
)
def test_an_odd_part_leaves_the_tool_usable_and_the_rest_checked(odd):
    check = of(odd, **{"$schema": "urn:unknown"})
    assert check.problem({"a": "text"}) is None
    assert "required" in check.problem({})


def test_openapi_nullable_is_understood():
    check = of({"type": "string", "nullable": True})
    assert check.problem({"a": None}) is None and check.problem({"a": 1})


def test_a_pattern_cannot_backtrack():
    assert "does not match" in of({"pattern": "^(a+)+$"}).problem({"a": "a" * 5000 + "!"})


def test_references_that_double_at_each_step_are_bounded():
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(80)}
    check = of({"$ref": "#/$defs/0"}, **{"$defs": steps | {"80": {"type": "string"}}})
    assert check.problem({"a": "text"}) is None and "required" in check.problem({})


def test_a_huge_malformed_rule_is_not_read_once_for_each_reference():
    huge = {"required": ["x"] * 1_000_000}
    check = of({"allOf": [{"$ref": "#/$defs/huge"}] * 3000}, **{"$defs": {"huge": huge}})
    assert "required" in check.problem({})


def test_a_recursive_choice_is_bounded_on_deep_arguments():
    again = {"properties": {"a": {"$ref": "#"}}, "type": "object"}
    deep = {}
    for _ in range(100):
        deep = {"a": deep}
    check = ArgumentCheck({"allOf": [again] * 3})
    assert check.problem(deep) is None
    assert "arguments.a.a:" in check.problem({"a": {"a": 1}})


def test_large_arguments_get_one_pass_of_a_wide_schema():
    choices = [{"minimum": n} for n in range(2000, 0, -1)]
    check = of({"items": {"type": "integer", "anyOf": choices}})
    assert check.problem({"a": [0]})
    assert check.problem({"a": [1] * 500_000}) is None
    assert "[500000]" in check.problem({"a": [1] * 500_000 + ["x"]})


def test_a_choice_that_fails_many_times_over_is_explained_briefly():
    check = of({"anyOf": [{"items": {"type": "string"}}] * 6})
    problem = check.problem({"a": [1] * 500_000})
    assert problem.startswith("arguments.a: ") and "schema" in problem and len(problem) < 60


def test_a_large_pattern_is_tried_on_short_text_only():
    check = of({"pattern": "[ab]*a[ab]{900}c"})
    assert check.problem({"a": "ab" * 100})
    assert check.problem({"a": "ab" * 50_000}) is None


values = st.recursive(
    st.sampled_from([None, 0, 3, 4, "", "x", "xy"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)
rules = [{"type": "string"}, {"minimum": 1}, {"required": ["x"]}, {"pattern": "y"}, {"const": 3}]
left_out = [{"pattern": "x(?=y)"}, {"multipleOf": 2}, {"unevaluatedProperties": False}]


def schemas(leaves):
    def grow(inner):
        several = st.lists(inner, min_size=1, max_size=2)
        single = ["not", "if", "then", "else", "items", "contains", "additionalProperties"]
        parts = dict.fromkeys(single, inner) | dict.fromkeys(["oneOf", "anyOf", "allOf"], several)
        parts["properties"] = parts["patternProperties"] = st.fixed_dictionaries({"x": inner})
        pairs = st.one_of([st.tuples(st.just(key), part) for key, part in parts.items()])
        return st.lists(pairs, min_size=1, max_size=3).map(dict)

    return st.recursive(st.sampled_from([*leaves, True, False]), grow, max_leaves=6)


@settings(max_examples=200)
@given(schemas(rules), values)
def test_ordinary_schemas_are_checked_exactly(schema, value):
    assert (of(schema).problem({"a": value}) is None) == jsonschema_rs.is_valid(schema, value)


@settings(max_examples=200)
@given(schemas(rules + left_out), values)
def test_leaving_a_rule_out_never_refuses_good_arguments(schema, value):
    assert of(schema).problem({"a": value}) is None or not jsonschema_rs.is_valid(schema, value)
