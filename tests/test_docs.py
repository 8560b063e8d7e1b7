"""The manual names everything that the product has, and nothing that it lacks."""

import re
from functools import cache
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from trunkline.calls.call import Cause
from trunkline.cli import app
from trunkline.policy import Reason
from trunkline.settings import SETTING_TYPES

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "bench/*.md", "examples/*/*.md")
    for page in sorted(ROOT.glob(pattern))
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(name):
    return (ROOT / name).read_text("utf-8")


def tokens(page):
    for token in MarkdownIt("commonmark").enable("table").parse(read(page)):
        yield from (token, *(token.children or ()))


def code_in(page):
    quoted = (token.content for token in tokens(page) if token.type in ("code_inline", "fence"))
    return [line for text in quoted for line in text.replace("\\\n", " ").splitlines()]


@cache
def anchors(page):
    parsed = list(tokens(page))
    titles = (parsed[i + 1].content for i, t in enumerate(parsed) if t.type == "heading_open")
    named = re.findall(r'<a id="([^"]+)"', read(page))
    return {*named, *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}


@pytest.fixture(scope="module")
def commands():
    """Every command and group, by the words that run it."""
    root = typer.main.get_command(app)
    found = {(): root}
    for name in list(root.commands):
        found[name,] = command = root.resolve_command(root.context_class(root), [name])[1]
        found |= {(name, sub): each for sub, each in getattr(command, "commands", {}).items()}
    return found


def mistakes_in(line, commands):
    words = re.sub(r"'[^']*'|\"[^\"]*\"", "TEXT", line).replace("[", " ").replace("]", " ").split()
    path = ()
    while words and (*path, words[0]) in commands:
        path = (*path, words.pop(0))
    command = commands[path]
    if hasattr(command, "commands") and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        yield f"{line}: no command {words[0]}"
    command = commands.get((*path, "list"), command)
    options = {"--help"}.union(*(p.opts + p.secondary_opts for p in command.params))
    quoted = {word.partition("=")[0] for word in words if word.startswith("--")}
    yield from (f"{line}: no option {option}" for option in quoted - options)


@pytest.mark.parametrize(
    ("names", "page"),
    [
        (SETTING_TYPES, "docs/setup-file.md"),
        (Reason, "docs/security.md"),
        (Cause, "docs/troubleshooting.md"),
    ],
    ids=["settings", "reasons", "causes"],
)
def test_each_name_is_on_its_page(names, page):
    assert set(names) - set(code_in(page)) == set()


def test_the_architecture_names_every_package():
    found = (ROOT / "src" / "trunkline").glob("[a-z]*")
    packages = {path.stem for path in found if path.suffix == ".py" or any(path.glob("*.py"))}
    assert packages - set(code_in("docs/architecture.md")) == set()


def test_the_environment_variables_are_exactly_those_that_the_source_reads():
    def variables(paths):
        return {name for path in paths for name in re.findall(r"\bTRUNKLINE_[A-Z_]+", read(path))}

    assert variables(ROOT.glob("docs/*.md")) == variables(ROOT.glob("src/**/*.py"))


def test_every_command_is_listed(commands):
    lines = [
        re.findall(r"[\w-]+", line.removeprefix("trunkline")) for line in code_in("docs/cli.md")
    ]
    listed = {tuple(words[:length]) for words in lines for length in (1, 2)}
    assert [path for path in commands if path and path not in listed] == []


def test_the_list_of_commands_has_none_that_is_gone(commands):
    mistakes = []
    for cells in re.findall(r"^\| (`.*?) \|(.*)\|$", read("docs/cli.md"), re.M):
        lines = re.findall(r"`([^`]+)`", cells[0])
        lines += [f"{lines[-1]} {option}" for option in re.findall(r"`(--[a-z-]+)", cells[1])]
        mistakes += [mistake for line in lines for mistake in mistakes_in(line, commands)]
    assert mistakes == []


@each_page
def test_quoted_commands_and_options_exist(page, commands):
    runs = re.compile(r"(?:^|\$\(|bin/|[|&] )\s*trunkline ([^#|)<>]+)")
    lines = [command for line in code_in(page) for command in runs.findall(line)]
    assert [mistake for line in lines for mistake in mistakes_in(line, commands)] == []


@each_page
def test_links_lead_somewhere(page):
    dead = []
    for token in tokens(page):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(link)
    assert dead == []
