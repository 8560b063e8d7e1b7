"""The generated providers page."""

from markdown_it import MarkdownIt

from trunkline.connectors.catalog import manual


def test_the_providers_page_is_up_to_date(pytestconfig):
    page = (pytestconfig.rootpath / manual.PAGE).read_text(encoding="utf-8")

    assert page == manual.render(), "Run: python -m trunkline.connectors.catalog.manual"


def test_placeholders_and_patterns_survive_markdown():
    html = MarkdownIt().enable("table").render(manual.render())

    assert "allow the domain https://&lt;Trunkline's host&gt;/**." in html
