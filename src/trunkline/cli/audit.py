"""The `audit` commands: print audit records as JSON lines, and look after the streams."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from trunkline.audit_stream import records, streams
from trunkline.audit_stream.records import Cursor
from trunkline.cli.common import with_core
from trunkline.cli.terminal import AsJson, show, tell, timestamp
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable

POLL_SECONDS = 2

app = typer.Typer()
audit_app = typer.Typer()
app.add_typer(audit_app, name="audit", no_args_is_help=True)


@audit_app.command()
@with_core
async def read(
    core: Core,
    cursor_file: Annotated[
        Path | None, typer.Option(help="Go on from the place kept in this file, and update it.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new records.")] = False,
) -> None:
    """Print audit records as JSON lines, from the oldest that is kept."""
    cursor = _load(cursor_file) if cursor_file else {}
    while True:
        batch = records.Batch([], cursor)
        with contextlib.suppress(*[Unavailable] if follow else []):
            batch = await core.db.read(records.read, cursor)
        sys.stdout.writelines(json.dumps(record) + "\n" for record in batch.records)
        sys.stdout.flush()
        if cursor_file and batch.cursor != cursor:
            _save(cursor_file, batch.cursor)
        cursor = batch.cursor
        if not batch.records:
            if not follow:
                return
            await asyncio.sleep(POLL_SECONDS)


@audit_app.command("streams")
@with_core
async def list_streams(core: Core, as_json: AsJson = False) -> None:
    """List the streams, and how each is doing."""
    rows = [
        {"id": each.id, "format": each.format, "to": each.origin}
        | {"accepted": timestamp(each.delivered_at), "error": each.error}
        for each in await core.db.read(streams.listed)
    ]
    show(rows, as_json, empty="No streams. Add one under `audit_streams` in a setup file.")


@audit_app.command()
@with_core
async def remove(core: Core, stream_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Stop a stream, and forget its cursor."""
    await core.db.write(streams.remove, stream_id.strip().lower())
    tell("The stream is removed.")


def _load(path: Path) -> Cursor:
    try:
        return msgspec.json.decode(path.read_bytes().strip() or b"{}", type=Cursor)
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError):
        raise Problem(f"{path} is not a cursor file that can be read.") from None


def _save(path: Path, cursor: Cursor) -> None:
    """Replace the file in one step, so that a crash leaves the old cursor or the new."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_bytes(msgspec.json.encode(cursor))
        draft.replace(path)
    except OSError as error:
        raise Problem(f"{path} cannot be written: {error.strerror}.") from None
