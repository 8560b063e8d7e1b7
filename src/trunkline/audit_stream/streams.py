"""Store the audit streams: where each one posts, in what format, and how far it has got."""

import re
from enum import StrEnum, auto
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import select

from trunkline.audit_stream import records
from trunkline.audit_stream.records import Cursor
from trunkline.audit_stream.tables import audit_streams
from trunkline.automations import webhooks
from trunkline.connectors.auth import check_header_name, clean_secret
from trunkline.egress import Reach, origin
from trunkline.errors import NotFound, Problem
from trunkline.identity import audit
from trunkline.store import Tx, jobs

DELIVER = "audit.deliver"  # a job kind; each stream has one such job for as long as it exists
_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
_SECRET = re.compile(r"whsec_(?:[A-Za-z0-9+/]{4}){8,22}(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?")


class Format(StrEnum):
    JSONL = auto()
    OTLP = auto()
    WEBHOOK = auto()


class Collector(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where a stream posts. `secret` signs the `webhook` format, and is made if it is left out."""

    format: Format
    url: str
    headers: dict[str, str] = {}
    secret: str | None = None

    def __repr__(self) -> str:
        return f"Collector({self.format})"


class Stream(Struct, frozen=True):
    id: str
    collector: Collector
    cursor: Cursor
    delivered_at: float | None
    failures: int
    error: str | None

    @property
    def format(self) -> Format:
        return self.collector.format

    @property
    def origin(self) -> str:
        """The part of the URL that may be shown. The rest may hold a secret."""
        return origin(self.collector.url)


def listed(tx: Tx) -> list[Stream]:
    return [_stream(tx, row) for row in tx.all(select(audit_streams).order_by("id"))]


def find(tx: Tx, stream_id: str) -> Stream | None:
    row = tx.first(select(audit_streams).filter_by(id=stream_id))
    return _stream(tx, row) if row else None


def add(tx: Tx, stream_id: str, collector: Collector) -> Stream:
    """Add a stream under an id that is not in use."""
    if find(tx, _clean_id(stream_id)):
        raise Problem("Another stream has that id.", field="id")
    return save(tx, stream_id, collector)[0]


def save(tx: Tx, stream_id: str, collector: Collector) -> tuple[Stream, bool]:
    """Add a stream, which starts from now, or change one, which goes on from its cursor.

    Returns the stream, and whether anything changed.
    """
    tx.lock("audit streams")
    before = find(tx, stream_id := _clean_id(stream_id))
    collector = _checked(tx, collector, before)
    if before and before.collector == collector:
        return before, False
    sealed = tx.vault.seal(audit_streams.c.collector, stream_id, collector)
    if before:
        _update(tx, stream_id, collector=sealed, failures=0)
    else:
        cursor = msgspec.to_builtins(records.end(tx))
        tx.insert_new(audit_streams, id=stream_id, collector=sealed, cursor=cursor, failures=0)
    jobs.cancel(tx, _job_key(stream_id))  # the old job may be in backoff, or using the old URL
    jobs.enqueue(tx, DELIVER, {"id": stream_id}, key=_job_key(stream_id))
    action = "changed the audit stream" if before else "added the audit stream"
    audit.record(tx, action, stream_id, f"{collector.format} to {origin(collector.url)}")
    return _stream(tx, tx.first(select(audit_streams).filter_by(id=stream_id))), True


def remove(tx: Tx, stream_id: str) -> None:
    if not tx.execute(audit_streams.delete().filter_by(id=stream_id)).rowcount:
        raise NotFound(f"There is no audit stream called {stream_id[:40]}.")
    jobs.cancel(tx, _job_key(stream_id))
    audit.record(tx, "removed the audit stream", stream_id)


def await_calls_of(tx: Tx, person_id: str) -> bool:
    """Tell whether any stream has yet to deliver one of a person's calls."""
    cursors = (msgspec.convert(each, Cursor) for each in tx.scalars(select(audit_streams.c.cursor)))
    return any(records.has_unread_calls(tx, cursor, person_id) for cursor in cursors)


def note_delivered(tx: Tx, job: jobs.Job, batch: records.Batch) -> None:
    """Move the cursor past a batch, unless the stream was changed while that was being posted."""
    if jobs.is_held(tx, job):
        posted = {"delivered_at": tx.now, "failures": 0, "error": None} if batch.records else {}
        _update(tx, job.payload["id"], cursor=msgspec.to_builtins(batch.cursor), **posted)


def note_failure(tx: Tx, job: jobs.Job, error: str) -> None:
    if jobs.is_held(tx, job):
        _update(tx, job.payload["id"], failures=audit_streams.c.failures + 1, error=error)


def _checked(tx: Tx, given: Collector, before: Stream | None) -> Collector:
    url = webhooks.checked_url(tx, given.url, Reach.LISTED, "url")
    if given.format is Format.OTLP and url.rstrip("/") == origin(url):
        url = f"{origin(url)}/v1/logs"
    headers = {name.strip(): clean_secret(text, "headers") for name, text in given.headers.items()}
    for name in headers:
        check_header_name(name, "headers")
    secret = (given.secret or "").strip() or None
    if secret and not (given.format is Format.WEBHOOK and _SECRET.fullmatch(secret)):
        raise Problem(
            "Only a webhook has a secret, which is whsec_ and then 24 to 64 bytes in base64.",
            field="secret",
        )
    if given.format is Format.WEBHOOK and not secret:
        secret = (before and before.collector.secret) or webhooks.new_secret()
    return Collector(format=given.format, url=url, headers=headers, secret=secret)


def _clean_id(text: str) -> str:
    if not _ID.fullmatch(stream_id := text.strip().lower()):
        raise Problem("An id has up to 40 letters, digits and hyphens, as in siem.", field="id")
    return stream_id


def _update(tx: Tx, stream_id: str, **values: object) -> None:
    tx.execute(audit_streams.update().filter_by(id=stream_id).values(values))


def _job_key(stream_id: str) -> str:
    return f"{DELIVER}/{stream_id}"


def _stream(tx: Tx, row: Any) -> Stream:
    collector = tx.vault.open(audit_streams.c.collector, row.id, row.collector, Collector)
    cursor = msgspec.convert(row.cursor, Cursor)
    return Stream(row.id, collector, cursor, row.delivered_at, row.failures, row.error)
