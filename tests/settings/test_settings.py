import pytest

from trunkline import settings
from trunkline.errors import Problem


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("public_url", " HTTPS://Trunkline.Example.com/ ", "https://trunkline.example.com"),
        ("internal_hosts", "Wiki:80,\r\n wiki:80; localhost:9", ("wiki:80", "localhost:9")),
        ("custom_connectors", False, "off"),
        ("custom_connectors", "Everyone ", "everyone"),
        ("calls_per_minute", " 60", 60),
        ("calls_per_minute", "", 600),
        ("connectors_enabled", "False", False),
    ],
)
async def test_a_value_reads_as_it_was_meant(db, name, typed, meant):
    await db.write(settings.update, {name: typed})
    assert getattr(await db.read(settings.read), name) == meant


@pytest.mark.parametrize(
    ("name", "typed", "told"),
    [
        ("call_per_minute", 5, "Did you mean calls_per_minute"),
        ("calls_per_minute", 0, "whole number from 1 to"),
        ("public_url", "https://example.com/trunkline", "cannot have a path"),
        ("custom_connectors", "all", "off, admins or everyone"),
    ],
)
async def test_a_mistake_names_its_setting_and_changes_nothing(db, name, typed, told):
    with pytest.raises(Problem, match=told) as raised:
        await db.write(settings.update, {"activity_days": 7, name: typed})
    assert raised.value.field == name
    assert await db.read(settings.chosen) == {}


async def test_the_public_url_is_the_one_last_served_until_it_is_set(db):
    await db.write(settings.note_served_url, "http://127.0.0.1:1")
    assert (await db.read(settings.read)).public_url == "http://127.0.0.1:1"
    await db.write(settings.update, {"public_url": "https://example.com"})
    await db.write(settings.note_served_url, "http://127.0.0.1:2")
    assert (await db.read(settings.read)).public_url == "https://example.com"


def test_suggested_questions_are_read_one_a_line():
    typed = " Who is away,  and why?\r\n\r\nList my tickets\r\nList my tickets"
    assert settings.checked({"suggested_questions": typed}) == {
        "suggested_questions": ["Who is away, and why?", "List my tickets"]
    }
    for too_much in (list("1234567"), "x" * 101):
        with pytest.raises(Problem) as refused:
            settings.checked({"suggested_questions": too_much})
        assert refused.value.field == "suggested_questions"
