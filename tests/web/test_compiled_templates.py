"""Compiled templates are kept between starts, and never outlive their source."""

import jinja2
import pytest

from trunkline.web import templating


@pytest.fixture
def start(monkeypatch):
    """`start(folder, source)` renders as a new process would, and says whether it compiled."""
    monkeypatch.setattr("sys.dont_write_bytecode", False)

    def render(folder, source):
        compiled = []
        jinja = jinja2.Environment(
            loader=jinja2.DictLoader({"page.html": source}),
            bytecode_cache=templating.CompiledTemplates(folder),
            autoescape=True,
        )
        compile_template = jinja.compile
        jinja.compile = lambda *given: compiled.append(given) or compile_template(*given)
        return jinja.get_template("page.html").render(name="<b>"), bool(compiled)

    return render


def test_a_template_is_compiled_again_only_when_it_or_jinja_changes(start, tmp_path, monkeypatch):
    assert start(tmp_path, "Hi {{ name }}") == ("Hi &lt;b&gt;", True)
    assert start(tmp_path, "Hi {{ name }}") == ("Hi &lt;b&gt;", False)
    assert start(tmp_path, "Bye {{ name }}") == ("Bye &lt;b&gt;", True)
    monkeypatch.setattr(templating, "version", lambda _: "99")
    assert start(tmp_path, "Bye {{ name }}") == ("Bye &lt;b&gt;", True)


def test_pages_render_where_nothing_can_be_kept(start, tmp_path):
    for _ in range(2):
        assert start(tmp_path / "missing", "Hi") == ("Hi", True)


def test_nothing_is_written_when_python_writes_no_bytecode(start, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    assert start(tmp_path, "Hi") == ("Hi", True)
    assert not list(tmp_path.iterdir())
