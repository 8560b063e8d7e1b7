"""Typed arguments meet the same limits as those that a client sends."""

import pytest

from tests.fixtures.web import text_of
from trunkline.cli import calls
from trunkline.errors import Problem

DEEP = "[" * 200 + "]" * 200


@pytest.mark.parametrize("word", [f"a={DEEP}", f'{{"a": {DEEP}}}'], ids=["pair", "object"])
def test_a_command_refuses_what_is_nested_too_deep(word):
    with pytest.raises(Problem, match="128"):
        calls.parse_arguments([word], {})


async def test_so_does_try_it(world, http_as, desk):
    admin = await http_as(await world.person("ana", admin=True))
    typed = {"more": f'{{"text": "a", "b": {DEEP}}}'}
    refused = await admin.post("/admin/connectors/desk/tools/try?name=echo", data=typed)
    assert "128" in text_of(refused)
    assert desk.calls == []
