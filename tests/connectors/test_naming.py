import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.connectors.naming import exposed_name, fit_connector_id, readable_title, suggest_name

ids = st.text("ab_-9 É", max_size=60).map(fit_connector_id)
tool_names = st.text(max_size=140) | st.text("a._ ", max_size=4) | st.text("ab", min_size=60)


def name_all(connector_id, tools):
    names = {}
    for tool in tools:
        names[tool] = exposed_name(connector_id, tool, names.values())
    return names


@given(ids, st.lists(tool_names, unique=True, max_size=8))
def test_names_fit_are_unique_keep_their_prefix_and_ignore_order(connector_id, tools):
    names = name_all(connector_id, tools)
    assert names == name_all(connector_id, reversed(tools))
    assert len(set(names.values())) == len(tools)
    for name in names.values():
        assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name)
        assert name.partition("__")[0] == connector_id


def test_a_name_that_fits_is_unchanged():
    assert exposed_name("notion", "API-post-search", ()) == "notion__API-post-search"


def test_a_tool_named_after_the_hash_of_another_does_not_take_its_place():
    first = exposed_name("crm", "find.people", ())
    assert re.fullmatch(r"crm__find_people_[0-9a-f]{8}", first)
    assert exposed_name("crm", first.removeprefix("crm__"), {first}) != first
    assert exposed_name("crm", "find.people", {first}) != first


@given(st.text() | st.text("a_-1 ", max_size=60))
def test_any_text_makes_a_valid_id_that_then_stays_as_it_is(text):
    fitted = fit_connector_id(text)
    assert re.fullmatch(r"[a-z_][a-z0-9_-]{0,39}", fitted)
    assert "__" not in fitted and not fitted.endswith("_")
    assert fit_connector_id(fitted) == fitted


@pytest.mark.parametrize(
    ("text", "fitted"),
    [
        (" Google Drive ", "google-drive"),
        ("my_server", "my_server"),
        ("Café (EU)", "cafe-eu"),
        ("1Password", "_1password"),
        ("a__b_", "a_b"),
    ],
)
def test_ids_stay_recognisable(text, fitted):
    assert fit_connector_id(text) == fitted


def test_names_in_other_scripts_get_different_ids():
    assert fit_connector_id("地图") != fit_connector_id("天气")


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://mcp.linear.app/mcp", "Linear"),
        (" MCP.Notion.com/mcp ", "Notion"),
        ("https://api.example.co.uk", "Example"),
        ("https://help-desk-mcp.corp.example.com", "Help Desk"),
        ("http://localhost:9100/mcp", "Localhost"),
        ("http://127.0.0.1:9100/mcp", "127.0.0.1"),
        ("https://[", ""),
        ("", ""),
    ],
)
def test_a_name_is_suggested_from_the_host(url, name):
    assert suggest_name(url) == name


@pytest.mark.parametrize(
    ("definition", "title"),
    [
        ({"name": "search_pages"}, "Search pages"),
        ({"name": "searchPages", "title": "searchPages", "annotations": 3}, "Search pages"),
        ({"name": "SEARCH_PAGES"}, "Search pages"),
        ({"name": "API-post-search"}, "Post search"),
        ({"name": "getHTTPStatus"}, "Get HTTP status"),
        ({"name": "x", "title": " ", "annotations": {"title": "Find\n\u202eit"}}, "Find it"),
        ({"name": "x", "title": "Own", "annotations": {"title": "Other"}}, "Own"),
    ],
)
def test_titles_read_as_words(definition, title):
    assert readable_title(definition) == title


@given(st.text(max_size=500), st.none() | st.text(max_size=500))
def test_a_title_is_one_short_printable_line(name, title):
    readable = readable_title({"name": name, "title": title})
    assert 0 < len(readable) <= 80 and readable.isprintable()
