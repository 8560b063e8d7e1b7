"""Reading and validating entry files."""

import subprocess
import sys

import pytest

from trunkline.connectors import catalog
from trunkline.connectors.catalog import read_entry

BASICS = """
name = "Sample"
category = "Chat"
description = "A sample."
url = "https://mcp.example.com/mcp"
checked = 2027-01-02
"""
OAUTH = BASICS + 'auth = "oauth"\n[oauth]\n'
PUBLIC = BASICS + 'auth = "none"\n'


def write(folder, path, text):
    (folder / path).parent.mkdir(exist_ok=True)
    (folder / path).write_text(text)


@pytest.mark.parametrize("id", ["", "nope", "gmail.toml", "../families/google-workspace", "a\0"])
def test_an_unknown_id_finds_nothing(id):
    assert catalog.find(id) is None


def test_an_entry_is_read_when_first_asked_for_and_only_once():
    script = """
import sys
from pathlib import Path
read = []
sys.addaudithook(lambda event, args: event == "open" and read.append(str(args[0])))
from trunkline.connectors.catalog import find
assert find("slack") is find("slack")
print(*(Path(path).name for path in read if path.endswith(".toml")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "slack.toml\n"


def test_an_entry_is_laid_over_its_family(tmp_path):
    family = 'steps = ["first"]\n' + OAUTH + 'issuer = "https://id.example.com"'
    own = 'family = "big"\nname = "Own"\nsteps = ["second"]\n[oauth]\nscopes_read = ["read"]'
    write(tmp_path, "families/big.toml", family)
    write(tmp_path, "entries/own.toml", own)

    entry = read_entry(tmp_path, "own")

    assert (entry.id, entry.name, entry.steps) == ("own", "Own", ("first", "second"))
    assert (entry.oauth.issuer, entry.oauth.scopes_read) == ("https://id.example.com", ("read",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PUBLIC + "open_wbe = true", "unknown field `open_wbe`"),
        (PUBLIC + '[tools]\nlock = ["send"]', "unknown field `lock`"),
        (PUBLIC + "notes = [", "end of document"),
        (PUBLIC.replace("https:", "http:"), "$.url"),
        (PUBLIC.replace("checked = 2027-01-02", ""), "`checked`"),
        (PUBLIC.replace("Chat", "Chats"), "$.category"),
        (PUBLIC + 'alternatives = ["none"]', "repeats auth"),
        (PUBLIC + 'header_prefix = "Key "', "needs header"),
        (PUBLIC + '[tools]\nreads = ["get_*"]', "exact tool names"),
        (BASICS + 'auth = "oauth"', "[oauth] table"),
        (BASICS + 'auth = "shared"', "needs token_help"),
        (OAUTH + 'registration = "manual"', "needs steps"),
        (OAUTH + 'scopes_write = ["write"]', "needs scopes_read"),
        (OAUTH + 'authorize_params = { resource = "x" }', "resource is a field"),
        (OAUTH + 'account = { paths = ["email"] }', "account lookup"),
    ],
)
def test_a_faulty_entry_is_refused_with_its_file_and_the_cause(tmp_path, text, cause):
    write(tmp_path, "entries/sample.toml", text)

    with pytest.raises(ValueError, match=r"sample\.toml") as refusal:
        read_entry(tmp_path, "sample")

    assert cause in str(refusal.value)


def test_a_swapped_entry_keeps_its_quirks_and_no_address_of_the_provider(catalog_entry):
    local = "http://127.0.0.1:9"
    catalog_entry("github", url=f"{local}/mcp", token_endpoint=f"{local}/token")

    entry = catalog.find("github")

    assert entry in catalog.entries()
    assert (entry.url, entry.oauth.token_endpoint) == (f"{local}/mcp", f"{local}/token")
    assert entry.oauth.revocation_endpoint == local + "/applications/{client_id}/token"
    assert entry.oauth.revocation_style == "delete_json"
    assert "https://" not in repr(entry.oauth)
