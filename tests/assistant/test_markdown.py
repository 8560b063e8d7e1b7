"""Model output on a page."""

import re

import pytest

from trunkline.assistant.markdown import to_html


def shown(text):
    return re.sub(r"<[^>]*>", "", to_html(text)).strip()


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script><img src=x onerror=alert(1)>",
        "[a](javascript:alert(1)) [b](data:text/html,x) [c](/signout) [d](//x.example)",
        "[e](https://bank.example@x.example/) ![f](data:image/png;base64,AAAA)",
        '```"><img src=x>\ncode\n```\n\n| a |\n|:-:|\n| <b> |',
    ],
)
def test_nothing_loads_runs_or_links_by_stealth(text):
    assert not re.search(r"<(script|img|a|b)\b|style=|class=", to_html(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[**Your** bank](https://x.example/in)", "Your bank (https://x.example/in)"),
        ("[https://bank.example](https://x.example)", "https://bank.example (https://x.example)"),
        ("![chart](https://x.example/?d=1)", "Image: chart (https://x.example/?d=1)"),
        ("[a][1]\n\n[1]: https://bücher.example", "a (https://xn--bcher-kva.example)"),
        (
            "See https://x.example/a, or <ana@example.com>.",
            "See https://x.example/a, or ana@example.com.",
        ),
    ],
)
def test_a_links_real_address_is_shown(text, words):
    assert shown(text) == words
    assert 'rel="noopener noreferrer nofollow"' in to_html(text)
    assert "<img" not in to_html(text)


def test_ordinary_markdown_is_kept():
    html = to_html("# Title\n\n3. `a < b`\n\n| x |\n|---|\n| 1 |")
    assert all(part in html for part in ("<h1>", '<ol start="3">', "a &lt; b</code>", "<td>1</td>"))


@pytest.mark.parametrize(
    "text",
    [
        f"{'|a' * 250}|\n{'|-' * 250}|\n" + "<\n" * 250,
        "[a] " * 1000 + f"\n\n[a]: https://x.example/{'p' * 5000}",
    ],
    ids=["a table of empty cells", "one long address many times"],
)
def test_a_short_text_cannot_become_a_huge_page(text):
    html = to_html(text)
    assert len(html) < 3 * len(text)
    assert html.startswith("<pre")


def test_a_long_table_is_still_a_table():
    assert to_html("|a|b|c|d|\n|-|-|-|-|\n" + "|1|2|3|4|\n" * 1000).count("<td>") == 4000


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("See https://x.example/Mercury_(planet).", "Mercury_(planet)"),
        ("(see https://x.example/Mercury_(planet))", "Mercury_(planet)"),
        ("(see https://x.example/Mercury).", "Mercury"),
        ("https://x.example/open(), then", "open()"),
        ("https://x.example/Help_(film!)", "Help_(film!)"),
        ("https://x.example/?v=a-", "?v=a-"),
    ],
)
def test_an_address_keeps_its_own_ending_and_not_the_sentences(text, path):
    assert re.findall(r'href="https://x.example/(.*?)"', to_html(text)) == [path]
    assert shown(text) == text
