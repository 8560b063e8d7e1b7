"""Traversing a schema, and following its references within a budget."""

import pytest

from trunkline.protocol.json_schema import OverBudget, Rewriter, pointer, resolve, walk

SCHEMA = {
    "properties": {"a/b~": {"anyOf": [{}, True]}, "default": {}},
    "default": {"properties": {"data": {}}},
    "dependencies": {"enum": {}},
    "x-unknown": {},
}
STANDARD = ["#", "#/properties/a~1b~0", "#/properties/a~1b~0/anyOf/0", "#/properties/default"]


def test_walk_finds_subschemas_and_never_enters_data():
    assert [pointer(path) for path, _ in walk(SCHEMA)] == STANDARD
    everything = [pointer(path) for path, _ in walk(SCHEMA, any_keyword=True)]
    assert everything == [*STANDARD, "#/dependencies/enum", "#/x-unknown"]


def test_each_pointer_resolves_to_its_subschema():
    for path, subschema in walk(SCHEMA, any_keyword=True):
        assert resolve(SCHEMA, pointer(path)) is subschema


@pytest.mark.parametrize("reference", [None, 7, "#anchor", "other.json#/properties", "#/missing"])
def test_a_reference_to_anything_else_resolves_to_nothing(reference):
    assert resolve(SCHEMA, reference) is None


def test_the_budget_can_be_spent_but_not_exceeded():
    rewriter = Rewriter(SCHEMA, 3)
    rewriter.spend(3)
    with pytest.raises(OverBudget):
        rewriter.spend(1)
