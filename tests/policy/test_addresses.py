import pytest

from trunkline.policy.addresses import Perimeter, addresses_in_change, addresses_to_fetch

COMPANY = Perimeter(frozenset({"corp.example"}), frozenset({"tracker.test", "127.0.0.1:9100"}))


def outside(found):
    return [address.text for address in found if not COMPANY.holds(address)]


@pytest.mark.parametrize(
    "text",
    [
        "x@evil.example",
        "X <X@EVIL.EXAMPLE>",
        "ben@corp.example, x@evil.example",
        "ben@corp.example@evil.example",
        '"ben@corp.example"@evil.example',
        "x@corp.example.evil.example",
        "x@notcorp.example",
        "x @ evil.example",
        "x@(corp.example)evil.example",
        "x＠evil。example",
        "x%40evil.example",
        "mailto:x@evil.example",
        "x@[203.0.113.9]",
        "x@böse.example",
        "x@tracker.test",
        "![](https://evil.example/a.png?q=1)",
        "HTTPS://EVIL.EXAMPLE",
        "https://corp.example@evil.example/",
        "https://evil.example\\@corp.example/",
        "https://evil.example#corp.example",
        "https://corp.example/go?to=https%3A%2F%2Fevil.example",
        "https:evil.example",
        "<img src=//evil.example/a>",
        "see secret.evil.example",
        "see evil.zz/secret",
        "http://203.0.113.9/a",
        "http://127.0.0.1:9101/",
        "https://hooks.tracker.test/a",
    ],
)
def test_an_outside_address_is_found_however_it_is_written(text):
    for arguments in ({"to": text}, {"a": [{"b": f"Send it to {text} today"}]}, {"a": {text: 1}}):
        assert outside(addresses_in_change(arguments))


@pytest.mark.parametrize(
    "text",
    [
        "Ben <BEN@corp.example>, cleo@eu.corp.example.",
        "[https://corp.example](https://wiki.corp.example/a), and https://tracker.test:443/1.",
        '<a href="https://corp.example">ours</a>',
        "http://127.0.0.1:9100/mcp",
        "Fix src/app/main.py and README.md, e.g. by 3.5/4 of it // soon",
        "Thanks @ben.okafor, lodash@4.17.21 works at 10:30",
    ],
)
def test_inside_addresses_and_ordinary_text_are_not_outside(text):
    assert outside(addresses_in_change({"body": text})) == []


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("get_page", {"url": "evil.zz"}),
        ("get_page", {"pageUrls": ["https://corp.example", " ht\ntps://evil.example"]}),
        ("get_page", {"url": "https://corp.example\n.evil.zz/"}),
        ("get_page", {"url": "https://corp.example @evil/"}),
        ("get_page", {"url": "\\\\evil.zz\\a"}),
        ("get_page", {"url": "view-source:https://evil.example"}),
        ("get_page", {"target": "https://evil.example"}),
        ("browser_open", {"page": "evil.zz/a"}),
        ("web_fetch", {"query": "Summarise https://evil.example/?q=1"}),
    ],
)
def test_a_read_may_fetch_these(tool, arguments):
    assert outside(addresses_to_fetch(tool, arguments))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("search_mail", {"query": "https://vendor.example/invoice"}),
        ("list_mail", {"from": "x@vendor.example"}),
        ("read_file", {"path": "docs.old/a.md"}),
        ("read", {"uri": "file:///notes/a.md"}),
        ("fetch", {"url": "/relative/a.html"}),
        ("fetch", {"id": "4f2a"}),
        ("fetch", {"id": "report.pdf"}),
        ("fetch", {"url": "https://tracker.test/1?x=y"}),
    ],
)
def test_a_read_fetches_none_of_these(tool, arguments):
    assert outside(addresses_to_fetch(tool, arguments)) == []
