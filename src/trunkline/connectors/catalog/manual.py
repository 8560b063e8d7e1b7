"""Generate the manual's providers page from the catalog, so that the two cannot disagree."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from trunkline.connectors.catalog import categories, entries, search
from trunkline.connectors.catalog.entry import Entry

PAGE = Path("docs/providers.md")

_INTRODUCTION = """\
# Providers

The catalog holds {count} hosted MCP servers. **No entry was tried against the live provider.**
The facts come from published sources, on the date given with each entry. Where a provider's own
documentation says otherwise, go by that.

Your redirect URI is `<public_url>/connectors/callback`. Trunkline asks for a connector's read
scopes at first, and adds its write scopes when an admin chooses **Allow changes**.

| Term | Meaning |
|---|---|
| Own client | An admin registers an OAuth client at the provider, and enters its ID and secret |
| Approved hosts | Trunkline registers itself, once its address is allowed at the provider |
| Open web | What the assistant sends to this service leaves your company's services |
| Locked | Sends, shares or runs arbitrary operations: asks each time, once turned on |
| Counted as | The catalog's class for a tool, in place of the server's label |
| Tools checked against | The best evidence for the entry's locks and classes |

The corrections for the 40 most used services are model-labelled. Without a server's source, its
labels are mostly unknown, so a tool was judged by its name and any published description. Many
other entries do not know their server's tools. A tool that an entry does not name goes by the
server's label and has no lock, so look at what it does before you turn it on.
"""

_MAINTENANCE = """\
## Adding or correcting an entry

An entry is one TOML file in `src/trunkline/connectors/catalog/entries/`, named after its id.
`entry.py`, one folder up, defines the fields; an unknown
field is an error. `family = "<name>"` starts an entry from a file in `families/`: tables merge,
lists are appended to, and other values are replaced. `url`, `headers` and `endpoints` can name
`variables` in braces. `rank` orders the Add page. `logo` is a slug in Simple Icons, which
Trunkline serves itself from the `simple-icons-pack` package. An entry without one shows a letter.
The logos are their owners' trademarks.

Set `checked` to the day you confirmed the facts, and `tools_from` to your evidence for the tools:
`source`, `vendor` or `others`. This page is generated, so rewrite it with
`python -m trunkline.connectors.catalog.manual` from the repository's root.
"""

_SIGN_IN = {"oauth": "OAuth", "token": "personal token", "shared": "shared key", "none": "none"}
_REGISTRATION = {"automatic": "", "allowlisted": " (approved hosts)", "manual": " (own client)"}
_WHO = {"admin": "Admin", "person": "The person", "provider_admin": "Admin at the provider"}
_TOOLS_FROM = {
    "source": "The server's source",
    "vendor": "The vendor's documentation or plugins, and others' lists for tools that those omit",
    "others": "Tool lists that others published, which may be incomplete",
    None: "",
}


def render() -> str:
    catalog = entries()
    details = {entry.id: list(_details(entry)) for entry in catalog}
    blocks = [_INTRODUCTION.format(count=len(catalog)), "## Services"]
    for category in categories():
        rows = [_row(entry, linked=bool(details[entry.id])) for entry in search("", category)]
        header = ("Service", "Id", "For", "Sign-in", "Address", "Facts from")
        blocks += [f"### {category}", _table(header, rows)]
    blocks.append("## Set-up and quirks")
    for entry in catalog:
        if details[entry.id]:
            blocks += [f'<a id="{entry.id}"></a>', f"### {entry.name}", *details[entry.id]]
    return "\n\n".join(block.strip() for block in [*blocks, _MAINTENANCE]) + "\n"


def _row(entry: Entry, *, linked: bool) -> tuple[str, ...]:
    registration = _REGISTRATION[entry.oauth.registration] if entry.oauth else ""
    sign_in = [
        _SIGN_IN[kind] + (registration if kind == "oauth" else "")
        for kind in (entry.auth, *entry.alternatives)
    ]
    return (
        f"[{entry.name}](#{entry.id})" if linked else entry.name,
        f"`{entry.id}`",
        _prose(entry.description) + (" Open web." if entry.open_web else ""),
        " or ".join(sign_in),
        f"`{entry.url}`",
        entry.checked.isoformat(),
    )


def _details(entry: Entry) -> Iterator[str]:
    if entry.steps:
        yield "\n".join(f"{n}. {_prose(step)}" for n, step in enumerate(entry.steps, 1))
    if facts := [(label, value) for label, value in _facts(entry) if value]:
        yield _table(("Subject", "Detail"), facts)
    if entry.notes:
        yield "\n".join(f"- {_prose(note)}" for note in entry.notes)
    if entry.unconfirmed:
        yield "\n".join(f"- Unconfirmed: {_prose(fact)}" for fact in entry.unconfirmed)
    if entry.remedies:
        rows = [(_code(fix.match), _WHO[fix.who], _prose(fix.text)) for fix in entry.remedies]
        yield _table(("If the error says", "Who acts", "What to do"), rows)


def _facts(entry: Entry) -> Iterator[tuple[str, str]]:
    yield "Address", _prose(entry.url_help or "")
    yield "Variables", _code(entry.variables)
    yield "Token or key", _prose(entry.token_help or "")
    if entry.oauth:
        yield "Read scopes", _code(entry.oauth.scopes(allow_changes=False) or ())
        yield "Write scopes", _code(entry.oauth.scopes_write)
    yield "Tools checked against", _TOOLS_FROM[entry.tools_from]
    yield "Locked", _code(entry.tools.locked)
    yield "Counted as Reads", _code(entry.tools.reads)
    yield "Counted as Changes", _code(entry.tools.changes)
    yield "Counted as Destructive", _code(entry.tools.destructive)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    rule = ("---",) * len(header)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _prose(text: str) -> str:
    """Escape an entry's plain text, in which `<host>` and `/**` are not Markdown."""
    return text.translate({ord(char): f"\\{char}" for char in "\\<*|["})


if __name__ == "__main__":
    if not PAGE.parent.is_dir():
        sys.exit(f"There is no {PAGE.parent} folder here. Run this from the repository's root.")
    PAGE.write_text(render(), encoding="utf-8")
