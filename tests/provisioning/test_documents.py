import pytest

from trunkline.errors import Problem
from trunkline.provisioning import documents
from trunkline.provisioning.documents import LARGEST_FILE, parse
from trunkline.provisioning.redaction import Placeholders

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def read(text):
    return parse("f", text if isinstance(text, bytes) else text.encode()).data


def test_yaml_leaves_every_value_as_it_was_typed():
    values = ["0123", "off", "1e3", "2027-01-01", "12:30", "null", None]
    assert read("[0123, off, 1e3, 2027-01-01, 12:30, 'null', ~]") == values


def test_json_may_have_comments_trailing_commas_a_mark_and_windows_line_ends():
    text = '\ufeff// c\r\n{\r\n\t"a": "x // y, ]", /* "b": 1, */ "c": [1.50, true, /* d */ ],\r\n}'
    assert read(text) == {"a": "x // y, ]", "c": ["1.50", True]}


def test_text_copied_from_a_page_reads_as_it_looked():
    assert read("```yaml\na:\n\xa0\xa0-\xa0b:\xa0c\xa0d\n```\n") == {"a": [{"b": "c\xa0d"}]}


def test_anchors_and_merges_are_followed():
    assert read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": "1", "y": "3"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: s3cret", "f:3: a is given twice"),
        ('{"a": 1,\n"a": "s3cret"}', "f:2: a is given twice"),
        ("a: 1\nb: !s3cret", "f:2: A value starts with !"),
        ("a: *s3cret", "f:1: A value starts with *"),
        ("a:\n\tb: s3cret", "Indent with spaces"),
        ("a: {b: ${S}, c: s3cret}", "in quotes"),
        ("a: 1\n---\nb: s3cret", "f:2: A second document"),
        ('{"a": "s3cret"\n"b": 1}', "f:2: This is not valid JSON"),
        ('{"a": "\\ud800"}', "half of a character"),
        ("a: s3cret".encode("utf-16"), "not UTF-8"),
        pytest.param(BOMB, "Aliases make the file more than 20 MB", id="aliases"),
        pytest.param("a: " + "[" * 130, "nested more than 128 deep", id="deep yaml"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep json"),
        pytest.param(b" " * (LARGEST_FILE + 1), "larger than 20 MB", id="large"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause_without_quoting_values(text, message):
    with pytest.raises(Problem) as refused:
        read(text)
    assert message in refused.value.message
    assert "s3cret" not in refused.value.message


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://h/v1/mcp?team=sales", "https://h/v1/mcp?team=sales"),
        ("https://h/mcp?exaApiKey=abc&x=1", "https://h/mcp?exaApiKey=${C_EXAAPIKEY}&x=1"),
        ("https://h/s/9f8a7b6c5d4e3f2a1b0c9d8e/mcp", "https://h/s/${C_PATH}/mcp"),
        ("https://h/123e4567-e89b-12d3-a456-426614174000", "https://h/${C_PATH}"),
        ("http://me:p%40ss@proxy:3128", "http://me:${C_PASSWORD}@proxy:3128"),
    ],
)
def test_what_may_be_a_secret_in_an_address_becomes_a_placeholder(url, shown):
    assert Placeholders().in_url(url, "c") == shown


@pytest.mark.parametrize("opening", ['{"a": [', "a: ["])
def test_a_file_of_very_many_small_values_is_refused(opening, monkeypatch):
    monkeypatch.setattr(documents, "MOST_VALUES", 20)
    closing = "]}" if "{" in opening else "]"
    assert read(opening + '"' + "[,{" * 50 + '"' + closing) == {"a": ["[,{" * 50]}
    for value in ("[]", "11"):
        with pytest.raises(Problem, match="f holds more than 20 values"):
            read(opening + ",".join([value] * 30) + closing)


@pytest.mark.parametrize(
    "text",
    [
        "x: {a: [1, {b: 2}], c: 3}\nA-B:\n  - &k [1]\n  - *k\n  - c: 1\n    D: 2",
        '{"x": {"a": [1, {"b": 2}], "c": 3}, // [\n"A-B": [\n[1],\n[1],\n{"c": 1,\n"D": 2}]}',
    ],
)
def test_a_place_has_its_line_or_that_of_what_holds_it(text):
    lines = {(): 1, ("a_b",): 2, ("a_b", 1): 4, ("a_b", 2, "d"): 6, ("a_b", 2, "missing"): 5}
    assert parse("f", text.encode()).lines(lines.keys()) == lines
