import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.policy.rules import Rule, apply, for_tool


def rule(then="refuse", name="r", **fields):
    return msgspec.convert({"name": name, "tools": ["send_*"], "then": then, **fields}, Rule)


def effect(arguments, *rules):
    return apply(for_tool(rules, "send_mail"), arguments).effect


def judged(test, value):
    """True or False, or None where the value helps neither a refusal's way nor an allowance's."""
    condition = [{"arguments": ["x"], **test}]
    refused = effect({"x": value}, rule(when=condition)) == "refuse"
    allowed = effect({"x": value}, rule("allow", when=condition)) == "allow"
    assert (effect({"x": value}, rule(unless=condition)) == "refuse") is not allowed
    return refused if refused == allowed else None


DOMAIN, HOST = {"domain": ["a.example"]}, {"host": ["a.example", "127.0.0.1:81", "*.b.example"]}
UNDER, ONE_OF = {"under": ["/srv/docs"]}, {"one_of": ["SUP", "7", "true"]}
PATTERN, LIMIT = {"matches": r"SUP-\d+|x"}, {"at_most": 100}
CASES = [
    (DOMAIN, True, ["x@a.example", "X <X@A.Example>", '"Lee, X" <x@a.example>; y@a.example']),
    (DOMAIN, True, [["x@a.example", ""], " x@a.example y@a.example ", "x@a.example (X)"]),
    (DOMAIN, True, ['"x@a.example" <x@a.example>', "mailto:x@a.example"]),
    (DOMAIN, False, ["x@evil.example", "x@a.example,y@evil.example", "x@nota.example", [], None]),
    (DOMAIN, False, ["x@a.example.evil.example", ["x@a.example", "y@evil.example"]]),
    (DOMAIN, None, ["x@a.example@evil.example", '"x@a.example" <y@evil.example>', "all", " "]),
    (DOMAIN, None, ["y%evil.example@a.example", "x@eu.a.example", {"email": "x@a.example"}, 5]),
    (DOMAIN, None, ["x@a.example\r\nBcc: y@evil.example", "x@a.example (y@evil.example)"]),
    (HOST, True, ["https://a.example/x?y", "HTTP://WWW.A.example.", "a.example/x", "x.b.example"]),
    (HOST, True, ["http://127.0.0.1:81/"]),
    (HOST, False, ["https://evil.example/a.example", "https://evil.example#a.example"]),
    (HOST, False, ["http://127.0.0.1:82/", "https://a.example.evil.example"]),
    (HOST, None, ["https://a.example@evil.example", "https://a.example\\@evil.example/"]),
    (HOST, None, ["http://0x7f.1:81", "file:///etc", "https://a.example\n.evil.example"]),
    (UNDER, True, ["/srv/docs", "/srv/docs/a/../b", "/srv//docs/./a", "//srv/docs/a"]),
    (UNDER, False, ["/srv/docs/../keys", "/srv/docs2", "/"]),
    (UNDER, None, ["docs/a", "/srv/docs/..\\keys", "/srv/docs/%2e%2e/keys", "/SRV/docs/a", "~/a"]),
    (ONE_OF, True, ["SUP", 7, 7.0, "7", True, [["SUP"], 7]]),
    (ONE_OF, False, ["OPS", 8, ["SUP", "OPS"], False]),
    (ONE_OF, None, ["sup", " SUP", "ＳＵＰ", "#SUP", "07", "OPS,SUP", {"key": "SUP"}, "S\u200bUP"]),
    (PATTERN, True, ["SUP-12", "x"]),
    (PATTERN, False, ["SUP-12 OPS-1", "xx", "a SUP-1"]),
    (PATTERN, None, ["sup-12", "SUP-12\n", {}]),
    (LIMIT, True, [100, -1.5, "99.5", [1, 2]]),
    (LIMIT, False, [100.01, 10**30, "1e3"]),
    (LIMIT, None, ["NaN", "1,000", True, "١"]),
]


@pytest.mark.parametrize(("test", "expected", "values"), CASES)
def test_a_value_passes_fails_or_cannot_be_judged(test, expected, values):
    assert [judged(test, value) for value in values] == [expected] * len(values)


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        ({"ticket": {"project": "SUP"}}, True),
        ({"ticket": [{"project": "SUP"}, {"project": ["SUP"]}]}, True),
        ({"ticket.project": "SUP"}, True),
        ({"ticket": [{"project": "SUP"}, {"project": "OPS"}]}, False),
        ({"ticket": {"project": "SUP", "Project": "OPS"}}, False),
        ({"ticket": {"project": "SUP"}, "TICKET": {"project": "OPS"}}, False),
        ({"ticket": {"project": "SUP"}, "ticket.project": "OPS"}, False),
        ({"ticket": '{"project": "SUP"}'}, False),
        ({}, False),
    ],
)
def test_a_path_finds_every_value_that_a_server_might_take(arguments, allowed):
    allow = rule("allow", when=[{"arguments": ["ticket.project"], **ONE_OF}])
    assert (effect(arguments, allow) == "allow") is allowed


def test_a_pattern_takes_linear_time():
    assert judged({"matches": "(a+)+b"}, "a" * 100_000) is False


NOISE = st.text(' ,;<>"()@\\\n\t.:%/#?\u200b\u3002xa', max_size=6)
INSIDE = st.sampled_from(["", "x@a.example", "a.example", "X <x@a.example>"])


@given(st.lists(NOISE | INSIDE, max_size=3), st.lists(NOISE | INSIDE, max_size=2), st.booleans())
def test_no_way_of_writing_a_stranger_gets_past_a_refusal(before, after, in_list):
    refuse = rule(unless=[{"arguments": ["to", "cc"], **DOMAIN}])
    text = "".join(before) + "y@evil.example" + "".join(after)
    for name in ("cc", "CC"):
        arguments = {"to": "x@a.example", name: [[text], "x@a.example"] if in_list else text}
        assert effect(arguments, refuse) == "refuse"


@given(st.lists(st.sampled_from(["..", ".", "", "docs", "srv", "a"]), max_size=7))
def test_a_path_passes_only_if_it_stays_in_the_folder(steps):
    where = ["srv", "docs"]
    for step in steps:
        where = where[:-1] if step == ".." else where if step in (".", "") else [*where, step]
    assert judged(UNDER, "/".join(["/srv/docs", *steps])) is (where[:2] == ["srv", "docs"])


@given(st.sampled_from(["{}", " {} ", "#{}", "{}\n", "\u200b{}", '"{}"', "a,{}"]), st.data())
def test_no_way_of_writing_a_listed_value_gets_past_a_refusal(form, data):
    letters = [data.draw(st.sampled_from([c, c.lower(), chr(ord(c) + 0xFEE0)])) for c in "SUP"]
    value = form.format("".join(letters))
    assert effect({"x": value}, rule(when=[{"arguments": ["x"], **ONE_OF}])) == "refuse"


RULES = st.builds(
    lambda then, name, mode, test, lifts: rule(
        then, name, even_with_private_content=lifts, **{mode: [{"arguments": ["x"], **test}]}
    ),
    st.sampled_from(["refuse", "ask", "allow"]),
    st.sampled_from("abc"),
    st.sampled_from(["when", "unless"]),
    st.sampled_from([DOMAIN, ONE_OF, LIMIT]),
    st.booleans(),
)


@given(st.lists(RULES, max_size=5), st.sampled_from(["SUP", "sup", 7, "x@a.example"]), st.data())
def test_the_strictest_rule_wins_in_any_order(rules, value, data):
    shuffled = data.draw(st.permutations(rules))
    ruling = apply(for_tool(rules, "send_mail"), {"x": value})
    assert apply(for_tool(shuffled, "send_mail"), {"x": value}) == ruling
    alone = {effect({"x": value}, each) for each in rules}
    assert ruling.effect == next((it for it in ("refuse", "ask", "allow") if it in alone), None)
