"""Admin › Logs › Audit stream: the log collectors, and how each is doing."""

from starlette.responses import Response

from trunkline.audit_stream import streams
from trunkline.audit_stream.streams import Collector, Format
from trunkline.web import Page, admin_router

HERE = "/admin/system/audit"
FORMATS = {Format.JSONL: "JSON lines", Format.OTLP: "OTLP logs", Format.WEBHOOK: "Signed webhook"}

router = admin_router(HERE)


@router.get("")
async def listing(page: Page) -> Response:
    listed = await page.db.read(streams.listed)
    return page.render("audit_stream/list.html", streams=listed, formats=FORMATS)


@router.post("")
async def save(page: Page) -> Response:
    """Add a stream or, if the form names an existing stream, change its collector."""
    form = page.form
    collector = Collector(
        format=Format(form.choice("format", *Format)),
        url=form.text("url"),
        headers=form.pairs("headers", ":"),
    )
    if before := await page.db.read(streams.find, form.text("stream")):
        stream, _ = await page.db.write(streams.save, before.id, collector)
    else:
        stream = await page.db.write(streams.add, form.text("id"), collector)
    if stream.collector.secret and not (before and before.collector.secret):
        return page.render("audit_stream/secret.html", stream=stream)
    return page.redirect(HERE, "Saved. Records are posted within a few seconds.")


@router.post("/remove")
async def remove(page: Page) -> Response:
    await page.db.write(streams.remove, page.form.text("stream"))
    return page.redirect(HERE, "The stream is removed.")
