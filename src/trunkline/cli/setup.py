"""Commands that load or print a whole setup: `apply`, `export` and `import`."""

import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from trunkline import settings
from trunkline.cli import common
from trunkline.cli.common import DryRun, Yes, confirm, secret, with_core
from trunkline.cli.terminal import AsJson, progress, say, say_json, show, tell
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.provisioning import (
    applying,
    documents,
    exporting,
    import_history,
    importing,
    stdio_bridge,
)
from trunkline.provisioning.import_history import Imported, ImportState, Outcome
from trunkline.provisioning.importing import Source
from trunkline.wording import counted

LONGEST_PLAN = 50  # the most changes of one kind to print; the rest are only counted

app = typer.Typer()
MOST_GAINS = 20
ASSIGNMENT = re.compile(r"""\s*(?:export\s+)?([^=]+)=\s*(["']?)(.*)\2\s*""")


@app.command()
@with_core
async def apply(
    core: Core,
    file: Annotated[str, typer.Argument(metavar="FILE", help="YAML or JSON; - reads the input.")],
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    with progress(f"Reading {file}") as step:
        document = documents.parse(*common.read_file(file))
        changes = await applying.apply(
            core, document, _Variables(os.environ), dry_run=dry_run, on_server=True, progress=step
        )
    if as_json:
        return say_json([change._asdict() for change in changes])
    for warning in (change for change in changes if change.action == "warn"):
        tell(f"Warning: {warning.name}: {warning.detail}")
    if not (changes := [change for change in changes if change.action != "warn"]):
        return say("Nothing to change.")
    rows, counts = [], Counter[tuple[str, str]]()
    for change in changes:
        counts[change.action, change.kind] += 1
        if counts[change.action, change.kind] <= LONGEST_PLAN:
            rows.append(change._asdict())
    show(rows)
    for (action, kind), count in counts.items():
        if count > LONGEST_PLAN:
            say(f"… and {count - LONGEST_PLAN:,} more of “{action} {kind}”. --json lists them all.")
    amount = counted(len(changes), "change")
    return say("", f"Dry run: {amount} would be made." if dry_run else f"Applied {amount}.")


@app.command()
@with_core
async def export(core: Core, as_json: AsJson = False) -> None:
    exported = await core.db.read(exporting.export)
    if as_json:
        say_json(exported.setup)
    else:
        say(exported.as_yaml().removesuffix("\n"))


@app.command("import")
@with_core
async def import_(
    core: Core,
    file: Annotated[str | None, typer.Argument(metavar="FILE", help="It is only read.")] = None,
    access: Annotated[
        str | None,
        typer.Option(metavar="CSV", help="Who had which tool. By default, FILE's name with .csv."),
    ] = None,
    values: Annotated[
        str | None, typer.Option(metavar="FILE", help="NAME=value lines that fill placeholders.")
    ] = None,
    dry_run: DryRun = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the latest import.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    if undo == (file is not None):
        raise Problem("Give the file to import, or else --undo.")
    if file is None:
        return await _undo(core, dry_run, yes)
    source = Source(*common.read_file(file), answers=_assignments(values) if values else {})
    if sheet := access or _sheet_beside(file):
        source = Source(source.name, source.content, *common.read_file(sheet), source.answers)
    for blank in await importing.find_blanks(core, source):
        if blank.name not in source.answers and sys.stdin.isatty():
            about = f" ({blank.prompt})" if blank.prompt else ""
            source.answers[blank.name] = secret(f"{blank.name}{about}, or Enter to skip")
    with progress("Trying the servers") as step:
        imported = await importing.run(core, source, dry_run=dry_run, progress=step)
    if as_json:
        return say_json(list(map(_as_json, imported.outcomes)))
    return _report(imported, dry_run)


def _sheet_beside(file: str) -> str | None:
    """Return the path of the access CSV, if there is a `.csv` file with the same stem as `file`."""
    if file == "-" or not (beside := Path(file).with_suffix(".csv")).is_file():
        return None
    tell(f"Reading who had which tool from {beside}.")
    return str(beside)


def _assignments(path: str) -> dict[str, str]:
    """Read the `NAME=value` lines of a file, as in a `.env` file."""
    answers = {}
    for number, line in enumerate(documents.decode(*common.read_file(path)).split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            if not (found := ASSIGNMENT.fullmatch(line.rstrip())):
                raise Problem(f"{path}:{number}: Write each line as NAME=value.")
            answers[found[1].strip()] = found[3]
    return answers


def _as_json(outcome: Outcome) -> dict[str, object]:
    gains, bridge = [gain._asdict() for gain in outcome.gains], msgspec.to_builtins(outcome.bridge)
    return msgspec.structs.asdict(outcome) | {"gains": gains, "bridge": bridge}


def _report(imported: Imported, dry_run: bool) -> None:
    outcomes = imported.outcomes
    show(list(map(_as_json, outcomes)), columns=("id", "state", "auth", "tools", "access", "url"))
    if notes := [f"{outcome.id}: {outcome.note}" for outcome in outcomes if outcome.note]:
        say("", *notes)
    bridges = {outcome.id: outcome.bridge for outcome in outcomes if outcome.bridge}
    for connector_id, bridge in bridges.items():
        say("", f"{connector_id}: to serve it at {bridge.url}, run", f"  {bridge.command}")
        say(f"Or, for {bridge.compose_url}, add this under services in compose.yaml:")
        say(*(f"  {line}" for line in bridge.compose.splitlines()))
    if bridges:
        say(
            "", stdio_bridge.WARNING, "Then list the host in internal_hosts, and enter the address."
        )
    for outcome in (outcome for outcome in outcomes if outcome.gains):
        say("", f"{outcome.id}: Review access. These tools stay off until an admin agrees.")
        say(*(f"  {gain.who} gains {gain.summary}" for gain in outcome.gains[:MOST_GAINS]))
        if (more := len(outcome.gains) - MOST_GAINS) > 0:
            say(f"  … and {more:,} more")
        say(f"  Save its Access tab, or run `trunkline connectors review {outcome.id} --confirm`.")
    for kind, names in (("people", imported.new_people), ("groups", imported.new_groups)):
        if names:
            more_names = f" and {len(names) - MOST_GAINS:,} more" * (len(names) > MOST_GAINS)
            say("", f"New {kind}: {', '.join(names[:MOST_GAINS])}{more_names}.")
    copied = counted(sum(each.state is not ImportState.SKIPPED for each in outcomes), "connector")
    if dry_run:
        say("", f"Dry run: {copied} would be imported.")
    else:
        undo = " `trunkline import --undo` takes this back." if imported.id else ""
        say("", f"Imported {copied}.{undo}")


async def _undo(core: Core, dry_run: bool, yes: bool) -> None:
    if not (past := await core.db.read(import_history.listed)):
        raise NotFound("There is no import to undo.")
    latest = past[0]
    what = f"the import of {latest.source}: {', '.join(sorted(latest.connectors))}"
    if dry_run:
        return say(f"Dry run: this would undo {what}.")
    if latest.connections:
        confirm(f"This ends {counted(latest.connections, 'connection')} that people made.", yes)
    await import_history.undo(core.db, latest.id)
    return say(f"Undid {what}.")


class _Variables(dict[str, str]):
    """Environment variables, where `NAME` can also be read from the file that `NAME_FILE` names.

    A file is read only when its variable is used.
    """

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or super().__contains__(f"{name}_FILE")

    def get(self, name: str, default: Any = "", /) -> str:
        return settings.variable(os.environ, name, default)
