import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from trunkline.policy import (
    ATTENDED,
    Access,
    ConnectionState,
    PolicyInput,
    Surface,
    ToolClass,
    ToolRules,
    Trust,
    decide,
    explain,
)

FREE = PolicyInput(
    access=Access.FULL,
    connector_on=True,
    surface=Surface.AGENT,
    surfaces=frozenset(Surface),
    switched_on=True,
    tools_switched_off=frozenset(),
    connection=ConnectionState.WORKING,
    read_only=False,
    open_web=False,
    holds_other_content=False,
    reads=Trust.TRUSTED,
    changes=Trust.TRUSTED,
)
CHANGE = ToolRules(name="t", kind=ToolClass.CHANGES, enabled=True, locked=False, ask_first=False)
READ = replace(CHANGE, kind=ToolClass.READS)

# The table, top to bottom: what makes a row apply, and its decision.
ROWS = [
    ({"access": Access.NONE}, {}, "refuse", "no_access"),
    ({"connector_on": False}, {}, "refuse", "connector_off"),
    ({"surfaces": frozenset()}, {}, "refuse", "wrong_surface"),
    ({"switched_on": False}, {}, "refuse", "switched_off"),
    ({"tools_switched_off": frozenset("t")}, {}, "refuse", "switched_off"),
    ({"connection": ConnectionState.MISSING}, {}, "connect", "not_connected"),
    ({"connection": ConnectionState.BROKEN}, {}, "connect", "needs_reconnecting"),
    ({}, {"kind": ToolClass.DESTRUCTIVE}, "refuse", "destructive"),
    ({}, {"enabled": False}, "refuse", "tool_off"),
    ({"read_only": True}, {}, "refuse", "read_only"),
    ({"access": Access.VIEWER}, {}, "refuse", "read_only"),
    ({"changes": Trust.OFF}, {}, "refuse", "read_only"),
    ({"holds_other_content": True}, {}, "ask", "private_content"),
    ({}, {"locked": True}, "ask", "ask_first"),
    ({}, {"ask_first": True}, "ask", "ask_first"),
    ({"changes": Trust.ASK}, {}, "ask", "preference"),
    ({}, {}, "run", None),
]


def verdict(policy_input, tool):
    decision = decide(policy_input, tool)
    return decision.verdict, decision.reason


@pytest.mark.parametrize("first", range(len(ROWS)))
def test_a_row_applies_alone_and_wins_over_all_below_it(first):
    facts, rules, *expected = ROWS[first]
    assert verdict(replace(FREE, **facts), replace(CHANGE, **rules)) == tuple(expected)
    policy_input, tool = FREE, CHANGE
    for facts, rules, *_ in reversed(ROWS[first:]):
        policy_input, tool = replace(policy_input, **facts), replace(tool, **rules)
    assert verdict(policy_input, tool) == tuple(expected)


def test_no_such_tool_is_refused_as_no_grant_is():
    assert decide(FREE, None) == decide(replace(FREE, access=Access.NONE), READ)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"read_only": True, "access": Access.VIEWER, "changes": Trust.OFF}, ("run", None)),
        ({"holds_other_content": True}, ("run", None)),
        ({"open_web": True}, ("run", None)),
        ({"holds_other_content": True, "open_web": True}, ("ask", "private_content")),
        ({"reads": Trust.ASK}, ("ask", "preference")),
        ({"reads": Trust.ASK, "surface": Surface.TASK}, ("refuse", "preference")),
    ],
)
def test_a_read(facts, expected):
    assert verdict(replace(FREE, **facts), READ) == expected


often = st.sampled_from([True, True, True, False])
policy_inputs = st.builds(
    PolicyInput,
    connector_on=often,
    switched_on=often,
    surfaces=st.just(frozenset(Surface)),
    tools_switched_off=st.just(frozenset()),
    connection=st.sampled_from([ConnectionState.WORKING] * 4 + list(ConnectionState)),
)
tools = st.builds(ToolRules, name=st.just("t"), enabled=often)


@given(policy_inputs, tools)
def test_what_must_never_happen_never_does(policy_input, tool):
    decision = decide(policy_input, tool)
    if tool.kind is ToolClass.DESTRUCTIVE or policy_input.access is Access.NONE or not tool.enabled:
        assert not decision.usable
    if tool.locked:
        assert decision.verdict != "run"
    if policy_input.surface not in ATTENDED:
        assert decision.verdict != "ask"
        assert tool.kind is ToolClass.READS or not decision.usable


@given(policy_inputs, tools)
def test_every_decision_is_explained_and_a_name_stays_text(policy_input, tool):
    explanation = explain(decide(policy_input, tool), policy_input, "{0.__class__}")
    assert explanation.why.endswith(".")
    assert "{name}" not in str(explanation)
