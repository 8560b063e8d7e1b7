"""The catalog's search box and categories."""

import pytest

from trunkline.connectors.catalog import categories, entries, search


def ids(*arguments):
    return [entry.id for entry in search(*arguments)]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("  GMAIL ", "gmail"),
        ("jira", "atlassian"),
        ("drive google", "google-drive"),
        ("google_drive", "google-drive"),
        ("huggingface", "hugging-face"),
        ("Git Hub", "github"),
        ("monday.com", "monday"),
        ("make", "make"),
        ("pull requests", "github"),
    ],
)
def test_a_service_comes_first_however_it_is_typed(query, first):
    assert ids(query)[0] == first


def test_a_word_finds_services_by_category_and_description():
    assert {"hubspot", "attio", "close"} <= set(ids("crm"))
    assert "neon" in ids("postgres")


def test_every_word_has_to_match():
    assert ids("gmail zebra") == []


def test_a_category_narrows_the_search_whatever_its_case():
    assert ids("google", " email") == ["gmail"]
    assert ids("", "no such category") == []


def test_an_empty_search_lists_everything_and_each_entry_is_in_one_category():
    assert search(" ") == entries()
    assert sorted(id for name in categories() for id in ids("", name)) == sorted(ids(""))
