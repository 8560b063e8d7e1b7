"""Back up and restore the whole database, in a format that SQLite and PostgreSQL both take.

A backup is gzipped JSON Lines: a header, batches of rows table by table, and a closing line.
Sealed values stay sealed, and the key is never in it.
"""

import gzip
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from sqlalchemy import JSON, Integer, LargeBinary, MetaData, Table, func, inspect, select, text

from trunkline import settings
from trunkline.errors import Problem
from trunkline.identity import audit
from trunkline.operations import nodes
from trunkline.store import Database, Tx, migrations, rows_at_once
from trunkline.vault import WrongKey

FORMAT = "trunkline-backup-1"
BATCH = 500
SYNC_EVERY = 4 << 20  # bytes
LEFT_OUT = ("alembic_version", "appended_batches", "nodes")
SHORT_LIVED = (
    "approvals",
    "elicitations",
    "browser_sessions",
    "sign_in_links",
    "chat_codes",
    "app_connect_tickets",
    "oauth_sign_ins",
)
LONG_LIVED = ("tokens", "consents", "api_keys", "chat_links")
Progress = Callable[[str], None]


class Header(msgspec.Struct, tag=FORMAT):
    revision: str


class Rows(msgspec.Struct, tag="rows"):
    table: str
    columns: list[str]
    rows: list[list[Any]]


class End(msgspec.Struct, tag="end"):
    rows: int


def write(db: Database, path: Path, progress: Progress) -> int:
    """Write a backup, and return its number of rows.

    The file appears only once it is complete, and only its owner can read it.
    """
    if path.exists():
        raise Problem(f"{path} exists already. Choose another name, or remove it.")
    try:
        with (
            _whole_or_absent(path) as draft,
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=draft) as file,
            db.transaction(write=False) as tx,
        ):
            return _dump(tx, _syncing(file, draft), progress)
    except OSError as error:
        raise Problem(f"{path} cannot be written: {error.strerror}.") from None


def _syncing(file: gzip.GzipFile, draft: BinaryIO) -> Callable[[bytes], None]:
    """Return a function that writes to `file`, and flushes `draft` to disk every few megabytes.

    The kernel would otherwise collect gigabytes and write them at once. If the database is on the
    same disk, every call's commit would queue behind them.
    """
    synced = 0

    def write_line(line: bytes) -> None:
        nonlocal synced
        file.write(line)
        if draft.tell() - synced >= SYNC_EVERY:
            draft.flush()
            os.fsync(draft.fileno())
            synced = draft.tell()

    return write_line


@contextmanager
def _whole_or_absent(path: Path) -> Iterator[BinaryIO]:
    """Yield an owner-only file that appears at `path` only once the block has completed.

    On Linux the file has no name until then, so even a killed process leaves nothing behind.
    """
    try:
        unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except (AttributeError, OSError):  # another system, or a file system without unnamed files
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, "backup")).touch(0o600)
            with draft.open("wb") as named:
                yield named
            draft.rename(path)
        return
    with os.fdopen(unnamed, "wb") as file:
        yield file
        file.flush()
        os.fsync(unnamed)
        # Passing `src_dir_fd` makes Python call linkat, which can follow the /proc link (open(2)).
        os.link(f"/proc/self/fd/{unnamed}", path, src_dir_fd=unnamed)


def restore(
    db: Database, path: Path, progress: Progress, then: Callable[[Tx], None] = lambda tx: None
) -> int:
    """Restore a backup into an unused database, all or nothing, and return the row count.

    An older backup is migrated. `then` runs in the same transaction, so no node sees the restored
    rows without its changes.
    """
    try:
        with path.open("rb") as raw, gzip.open(raw) as file, db.transaction(write=True) as tx:
            rows = _load(tx, map(_LINE.decode, file), progress)
            then(tx)
            return rows
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError):
        raise _damaged() from None
    except WrongKey:
        raise WrongKey(
            "This backup was made with another secret key. Set TRUNKLINE_SECRET_KEY to that one; "
            "after `key rotate` it is in retired.keys. Nothing was restored."
        ) from None
    except OSError as error:
        raise Problem(f"{path} cannot be read: {error.strerror}.") from None


def end_short_lived_access(tx: Tx) -> None:
    """End the sessions, one-time links and approvals in a restored database.

    They may have been used or revoked since the backup, and are cheap to get again. An approval
    that was used since would otherwise run its change a second time.
    """
    _empty(tx, SHORT_LIVED)


def end_all_access(tx: Tx) -> None:
    """End every credential that Trunkline has issued, and stop the connectors.

    A backup does not record which credentials were revoked after it was made, nor who was
    deactivated or lost a grant. So nothing runs until an admin has redone those changes and turned
    the connectors on.
    """
    _empty(tx, (*SHORT_LIVED, *LONG_LIVED))
    # Invalidate the event URLs, but keep their rows, which hold signature checks and rate limits.
    inboxes = _tables(tx, ["event_inboxes"])["event_inboxes"]
    tx.execute(inboxes.update().values(digest="ended " + inboxes.c.id))
    settings.update(tx, {"connectors_enabled": False})
    audit.record(tx, "ended all access after", "a restore", "connectors are stopped")


def _empty(tx: Tx, names: Sequence[str]) -> None:
    tables = _tables(tx, names)
    for name in names:
        tx.execute(tables[name].delete())


_LINE = msgspec.json.Decoder(Header | Rows | End)


def _dump(tx: Tx, out: Callable[[bytes], object], progress: Progress) -> int:
    if tx.connection.dialect.name == "postgresql":
        tx.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
    out(msgspec.json.encode(Header(migrations.revision(tx) or "")) + b"\n")
    total = 0
    for table in _tables(tx).values():
        columns = [str(column.name) for column in table.columns]
        size = rows_at_once(tx.connection, table, BATCH)
        for batch in tx.execute(select(table).execution_options(yield_per=size)).partitions(size):
            out(msgspec.json.encode(Rows(str(table.name), columns, list(map(list, batch)))) + b"\n")
            total += len(batch)
            progress(f"Backing up: {total:,} rows, now {table.name}")
    out(msgspec.json.encode(End(total)) + b"\n")
    return total


def _load(tx: Tx, lines: Iterator[Any], progress: Progress) -> int:
    if not isinstance(header := next(lines, None), Header):
        raise _damaged()
    _clear_unused(tx)
    migrations.migrate(tx, header.revision)
    tables, total, last = _tables(tx), 0, None
    for last in lines:
        if isinstance(last, Rows):
            _insert(tx, tables[last.table], last)
            total += len(last.rows)
            progress(f"Restoring: {total:,} rows, now {last.table}")
    if last != End(total):
        raise _damaged()
    if tx.connection.dialect.name == "postgresql":
        _advance_sequences(tx, tables)
    migrations.prepare(tx)  # also checks that the secret key is the right one
    return total


def _clear_unused(tx: Tx) -> None:
    """Drop the tables of a database that was started but never used. Refuse any other."""
    tx.lock("migrations")
    if not inspect(tx.connection).get_table_names():
        return
    tables = _tables(tx)
    if not tables.keys() >= {"people", "connectors"} or any(
        tx.first(select(tables[name]).limit(1)) for name in ("people", "connectors")
    ):
        raise Problem(
            "This database is in use. Restore into an empty one, so that nothing is lost."
        )
    if nodes.alive(tx):
        raise Problem("Trunkline is running on this database. Stop it first.")
    tables["people"].metadata.drop_all(tx.connection)


def _tables(tx: Tx, only: Sequence[str] | None = None) -> dict[str, Table]:
    """Reflect the tables, because those of an older backup differ from those in the code."""
    reflected = MetaData()
    reflected.reflect(tx.connection, only=only)
    for table in reflected.tables.values():
        for column in table.columns:
            if isinstance(column.type, JSON):
                column.type = JSON(none_as_null=bool(column.nullable))
    return {table.name: table for table in reflected.sorted_tables if table.name not in LEFT_OUT}


def _insert(tx: Tx, table: Table, batch: Rows) -> None:
    rows = [dict(zip(batch.columns, row, strict=True)) for row in batch.rows]
    for name in batch.columns:
        if isinstance(table.c[name].type, LargeBinary):
            for row in rows:
                row[name] = msgspec.convert(row[name], bytes | None)
    tx.insert(table, rows)


def _advance_sequences(tx: Tx, tables: dict[str, Table]) -> None:
    for table in tables.values():
        for column in table.primary_key:
            if isinstance(column.type, Integer):
                sequence = func.pg_get_serial_sequence(table.name, column.name)
                tx.execute(select(func.setval(sequence, func.max(column))))


def _damaged() -> Problem:
    return Problem("This is not a whole backup made by `trunkline backup`. Nothing was restored.")
