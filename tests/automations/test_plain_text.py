import pytest

from trunkline.assistant.markdown import to_plain_text

LONG = "https://example.com/" + "a" * 60 + "?b=1&c=2"


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("# Title\n**One**\n*two* `a < b`\n\n> Said", "Title\n\nOne\ntwo a < b\n\nSaid"),
        (
            "Due:\n\n3. One\n   - a\n   - b\n4. Two\n\nEnd",
            "Due:\n\n3. One\n  • a\n  • b\n4. Two\n\nEnd",
        ),
        ("- One\n\n  More\n\n- Two", "• One\nMore\n• Two"),
        (f"[The mail]({LONG}), or {LONG}.", f"The mail ({LONG}), or {LONG}."),
        ("| a | b |\n|---|---|\n| 1 | 2 |\n| | 4 |", "a | b\n1 | 2\n | 4"),
        ("```\nif a:\n    b * c\n```\n<b>x</b> & y", "if a:\n    b * c\n\n<b>x</b> & y"),
    ],
)
def test_markdown_loses_its_marks_and_nothing_else(written, plain):
    assert to_plain_text(written) == plain
