import pytest

from trunkline.activity import Filter
from trunkline.errors import Problem


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (Filter(connector_id=" Mail ", tool=""), Filter(connector_id="mail")),
        (Filter(tool=" Mail__search"), Filter(connector_id="mail", tool="search")),
        (
            Filter(connector_id="mail", tool="mail__search"),
            Filter(connector_id="mail", tool="search"),
        ),
        (
            Filter(connector_id="git", tool="repo__list"),
            Filter(connector_id="git", tool="repo__list"),
        ),
        (
            Filter(surface="Chat ", outcome="Needs approval"),
            Filter(surface="chat", outcome="needs_approval"),
        ),
        (Filter(surface="", outcome="any-error"), Filter(outcome="any_error")),
    ],
)
def test_a_filter_is_read_as_people_type_it(typed, meant):
    assert typed.as_typed() == meant


@pytest.mark.parametrize("field", ["surface", "outcome"])
def test_a_word_that_can_match_no_call_is_refused_with_the_choices(field):
    with pytest.raises(Problem, match="one of: ", check=lambda problem: problem.field == field):
        Filter(**{field: "ok"}).as_typed()
