"""Post audit records to a collector, as JSON lines, OTLP logs or a signed webhook.

The cursor moves only after the collector has accepted a batch, and a failed batch is retried
without limit.
"""

from datetime import datetime

import msgspec

from trunkline.audit_stream import records, streams
from trunkline.audit_stream.streams import Collector, Format
from trunkline.automations import webhooks
from trunkline.clock import MINUTE
from trunkline.core import Core
from trunkline.egress import Reach
from trunkline.errors import Problem, Unavailable
from trunkline.protocol import Json
from trunkline.store import jobs
from trunkline.store.jobs import Job, Retry
from trunkline.vault import digest

POLL_SECONDS = 5.0
LONGEST_PAUSE = 5 * MINUTE
TIMEOUT_SECONDS = 20
_INFO = 9  # OpenTelemetry's severity number


async def deliver(core: Core, job: Job) -> None:
    """Post batches until the stream has caught up or a post fails, then reschedule the job."""
    try:
        while stream := await core.db.read(streams.find, job.payload["id"]):
            batch = await core.db.read(records.read, stream.cursor)
            if batch.records:
                await core.settings()  # applies the current network settings to `egress`
                try:
                    await _post(core, stream.collector, batch.records)
                except Problem as problem:
                    await core.db.write(streams.note_failure, job, problem.message)
                    raise Retry(min(jobs.backoff(stream.failures + 1), LONGEST_PAUSE)) from None
            if batch.cursor != stream.cursor:
                await core.db.write(streams.note_delivered, job, batch)
            if len(batch.records) < records.BATCH or not await core.db.read(jobs.is_held, job):
                raise Retry(POLL_SECONDS)
    except Unavailable:
        raise Retry(POLL_SECONDS) from None


async def _post(core: Core, collector: Collector, batch: list[Json]) -> None:
    """Post one batch through the address guard. Raises `Problem` if it is not accepted."""
    headers, body = _request(collector, batch, core.clock.now())
    reply = await core.egress.fetch(
        "POST",
        collector.url,
        reach=Reach.LISTED,
        headers=collector.headers | headers,
        body=body,
        timeout=TIMEOUT_SECONDS,
        follow_redirects=False,  # a sign-in page would answer 200, and the batch be lost
    )
    if not 200 <= reply.status < 300:
        raise Problem(f"The collector answered HTTP {reply.status}.")


def _request(collector: Collector, batch: list[Json], now: float) -> tuple[dict[str, str], bytes]:
    if collector.format is Format.JSONL:
        return {"Content-Type": "application/x-ndjson"}, msgspec.json.Encoder().encode_lines(batch)
    if collector.format is Format.OTLP:
        return {"Content-Type": "application/json"}, msgspec.json.encode(_otlp(batch))
    body = msgspec.json.encode({"type": "audit.records", "data": batch})
    message_id = "msg_" + digest(body.decode())[:32]
    return webhooks.signed_headers(collector.secret or "", message_id, body, now), body


def _otlp(batch: list[Json]) -> Json:
    """Build an `ExportLogsServiceRequest`, in OTLP's JSON encoding."""
    logs = [
        {
            "timeUnixNano": str(
                round(datetime.fromisoformat(record["time"]).timestamp() * 1000) * 10**6
            ),
            "severityNumber": _INFO,
            "eventName": f"trunkline.{record['type']}",
            "body": {"stringValue": record["type"]},
            "attributes": _attributes({f"trunkline.{k}": v for k, v in record.items()}),
        }
        for record in batch
    ]
    resource = {"attributes": _attributes({"service.name": "trunkline"})}
    scope = {"scope": {"name": "trunkline.audit"}, "logRecords": logs}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [scope]}]}


def _attributes(values: Json) -> list[Json]:
    return [
        {"key": key, "value": {"stringValue" if isinstance(value, str) else "doubleValue": value}}
        for key, value in values.items()
        if value is not None
    ]
