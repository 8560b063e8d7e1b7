"""What `search_tools` returns: tools in full, more by name, several queries, and signatures."""

import pytest

from tests.support.desk import READS, TEXT, tool
from trunkline.calls.search_results import in_brief
from trunkline.calls.signatures import signature

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])
STRING = {"type": "string"}
IDS = {"type": "object", "properties": {"ids": {"items": {"type": "integer"}}}, "required": ["ids"]}


@pytest.fixture
async def search(world, desk):
    for thing in ("invoice", "parcel"):
        about = {"description": f"Finds one {thing}. Then more words.", "outputSchema": IDS}
        desk.tools += [tool(f"{thing}_{n}", READS, TEXT, **about) for n in range(40)]
    await world.connector("big", desk.url)
    ben = await world.person("ben")

    async def run(**arguments):
        outcome = await world.call(ben, "search_tools", arguments)
        return getattr(outcome, "reason", None) or outcome.result["structuredContent"]

    return run


def names(tools):
    return [each["name"] for each in tools]


@on_sqlite
async def test_the_next_fifteen_are_named_and_a_name_gives_its_schema(search):
    found, twenty = await search(query="invoice"), await search(query="invoice", limit=20)
    assert len(found["tools"]) == 5
    assert names(found["tools"] + found["more"]) == names(twenty["tools"])
    last = found["more"][-1]
    assert last == {"name": last["name"], "summary": "Finds one invoice"}
    for typed in (last["name"], f" `{last['name'].upper()}`\n"):
        assert await search(query=typed) == {"tools": twenty["tools"][-1:], "more": []}


@on_sqlite
async def test_a_name_does_not_reveal_a_tool_that_is_off(search):
    found = await search(query="big__wipe")
    assert found["tools"]
    assert "big__wipe" not in names(found["tools"] + found["more"])


@on_sqlite
async def test_several_queries_take_turns_and_repeat_no_tool(search):
    invoices, parcels = await search(query="invoice"), await search(query="parcel")
    both = await search(queries=["invoice", "parcel", "invoices", ""])
    for key in ("tools", "more"):
        assert (both[key][::2], both[key][1::2]) == (invoices[key], parcels[key])
    assert await search(query="invoice", queries='["parcel"]') == both
    most = await search(queries=["invoice", "parcel"], limit=40)
    assert (len(most["tools"]), len(most["more"])) == (50, 30)
    for wrong in ({}, {"queries": []}, {"queries": [1]}, {"queries": ["a"] * 11}):
        assert await search(**wrong) == "invalid_arguments"


@on_sqlite
async def test_signatures_come_only_with_scripts(search, world):
    assert "signature" not in (await search(query="big__parcel_1"))["tools"][0]
    await world.settings(scripts=True)
    [found] = (await search(query="big__parcel_1"))["tools"]
    assert found["signature"] == "big__parcel_1({text: str}) -> {ids: [int]}"


@pytest.mark.parametrize(
    ("description", "summary"),
    [
        (None, ""),
        ("\n  Reads  v1.2 files\n  Args: path", "Reads v1.2 files"),
        ("规划路线。返回列表", "规划路线"),
        ("word " * 30, "word " * 9 + "word…"),
        ("a " + "路" * 80, "a " + "路" * 47 + "…"),
    ],
)
def test_a_summary_is_one_short_line(description, summary):
    assert in_brief("a", {"description": description})["summary"] == summary


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        ({"enum": ["a", 1]}, '"a"|1'),
        ({"anyOf": [STRING, {"type": "null"}]}, "str|None"),
        ({"type": ["number", "boolean"]}, "float|bool"),
        ({"items": {"$ref": "#/$defs/Tag"}}, "[str]"),
        ({"properties": {"a-b": STRING, "c": {}}, "required": ["c"]}, '{c: any, "a-b"?: str}'),
        ({"$ref": "#"}, "any"),
        ({"$ref": "other.json#/$defs/Tag"}, "any"),
        ({"type": {}, "properties": 3, "required": [[]], "enum": "x", "anyOf": 1}, "any"),
    ],
)
def test_a_signature_writes_any_schema(schema, written):
    root = {"properties": {"x": schema}, "$defs": {"Tag": STRING}}
    assert signature({"name": "t", "inputSchema": root}) == f"t({{x?: {written}}})"


def test_a_huge_schema_has_a_short_signature():
    def level(n):
        return {"properties": {f"field_{i}": {"$ref": f"#/$defs/{n + 1}"} for i in range(200)}}

    schema = level(0) | {"$defs": {str(n): level(n) for n in range(1, 20)}}
    written = signature({"name": "t", "inputSchema": {"type": "object"}, "outputSchema": schema})
    assert written.startswith("t() -> {field_0?: ")
    assert written.endswith(", …}")
    assert len(written) < 650
