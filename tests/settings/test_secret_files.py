"""`NAME_FILE` gives a variable from a file, and never falls back in silence."""

import pytest

from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.settings import Environment


@pytest.mark.parametrize("name", ["secret_key", "database_url", "metrics_token"])
def test_a_file_as_an_editor_saves_it_gives_the_value(name, tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfthe-value\r\n")
    monkeypatch.delenv(f"TRUNKLINE_{name.upper()}", raising=False)
    monkeypatch.setenv(f"TRUNKLINE_{name.upper()}_FILE", str(tmp_path / "secret"))
    assert getattr(Environment.from_process(), name) == "the-value"


@pytest.mark.parametrize(
    ("content", "also", "why"),
    [
        (None, "", "cannot be read"),
        (b"\n", "", "empty"),
        (b"\xff", "", "UTF-8"),
        (b"a", "b", "both"),
    ],
)
def test_a_file_that_cannot_serve_is_an_error(content, also, why, tmp_path, monkeypatch):
    if content:
        (tmp_path / "key").write_bytes(content)
    monkeypatch.setenv("TRUNKLINE_SECRET_KEY", also)
    monkeypatch.setenv("TRUNKLINE_SECRET_KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(Problem, match=why):
        Environment.from_process()


async def test_a_setup_file_takes_its_variables_from_files(trunkline, core, tmp_path, monkeypatch):
    setup = "people: [{email: '${ADMIN}'}]"
    monkeypatch.setenv("UNUSED_FILE", str(tmp_path / "missing"))
    monkeypatch.setenv("ADMIN_FILE", str(tmp_path / "admin"))
    assert "ADMIN_FILE" in (await trunkline("apply", "-", stdin=setup, code=1)).err
    (tmp_path / "admin").write_text("ana@example.com\n")
    await trunkline("apply", "-", stdin=setup)
    assert await core.db.read(accounts.find, "ana@example.com")
