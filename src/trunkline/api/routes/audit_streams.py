"""Routes for the audit streams, which post every call and admin change to a log collector."""

from msgspec import Struct

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Page, Paging, showing, shown
from trunkline.audit_stream import streams
from trunkline.audit_stream.streams import Collector, Format

route = Router("Audit streams", {"/admin/audit-streams": Audience.ADMIN})


class AuditStream(Struct):
    """`error` says why the last post failed. It is null once one has succeeded."""

    id: str
    format: Format
    origin: str
    delivered_at: float | None
    error: str | None


class SavedAuditStream(AuditStream):
    """`secret` is a webhook's signing secret, if this request made it. It is shown only once."""

    secret: str | None


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[AuditStream]:
    """The streams, and how each is doing."""
    return paging.of_all(await by.db.read(streams.listed), showing(AuditStream))


@route("PUT", "/{id}")
async def save(by: AsPerson, id: str, body: Collector) -> SavedAuditStream:
    """Add a stream or change one. A new stream starts from now. A changed one keeps its place."""
    known = {stream.collector.secret for stream in await by.db.read(streams.listed)}
    stream, _ = await by.db.write(streams.save, id, body)
    secret = stream.collector.secret
    return shown(
        SavedAuditStream, stream, secret=None if body.secret or secret in known else secret
    )


@route("DELETE", "/{id}")
async def remove(by: AsPerson, id: str) -> None:
    """Stop a stream, and forget its cursor."""
    await by.db.write(streams.remove, id)
