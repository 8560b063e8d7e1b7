"""Admin › Connectors › Import: upload another product's MCP servers, preview, import and undo."""

from msgspec.structs import replace
from starlette.responses import Response

from trunkline.errors import Problem
from trunkline.provisioning import import_history, importing
from trunkline.provisioning.documents import LARGEST_FILE
from trunkline.provisioning.importing import Source
from trunkline.store import new_id
from trunkline.web import Page, admin_router

HERE = "/admin/connectors/import"

router = admin_router(HERE, body_megabytes=(2 * LARGEST_FILE >> 20) + 1)  # a file and its CSV


@router.get("")
async def choose(page: Page) -> Response:
    return page.render("importing/choose.html", imports=await page.db.read(import_history.listed))


@router.post("")
async def upload(page: Page) -> Response:
    source = await _posted_source(page)
    try:
        previewed = await importing.preview_upload(page.core, source)
    except Problem as problem:
        details = getattr(problem, "__notes__", [])
        imports = await page.db.read(import_history.listed)
        return page.failed(problem, "importing/choose.html", imports=imports, details=details)
    await page.db.write(importing.keep_upload, page.person.id, upload_id := new_id(), previewed)
    return page.redirect(f"{HERE}/preview/{upload_id}")


@router.get("/preview/{upload_id}")
async def preview(page: Page, upload_id: str) -> Response:
    kept = await page.db.read(importing.get_upload, page.person.id, upload_id)
    return page.render(
        "importing/preview.html",
        imported=kept.preview,
        blanks=kept.blanks,
        answered=kept.source.answers.keys(),
    )


@router.post("/preview/{upload_id}")
async def go_on(page: Page, upload_id: str) -> Response:
    """Handle the preview's buttons: import, check again with the values entered, or cancel."""
    step = page.form.choice("step", "import", "check", "cancel")
    if step == "cancel":
        await page.db.write(importing.delete_upload, page.person.id, upload_id)
        return page.redirect(HERE)
    kept = await page.db.read(importing.get_upload, page.person.id, upload_id)
    typed = {it.name: text for it in kept.blanks if (text := page.form.text(f"value:{it.name}"))}
    source = replace(kept.source, answers=kept.source.answers | typed)
    if step == "check":
        previewed = await importing.preview_upload(page.core, source)
        await page.db.write(importing.keep_upload, page.person.id, upload_id, previewed)
        return page.back()
    imported = await importing.run(page.core, source)
    await page.db.write(importing.delete_upload, page.person.id, upload_id)
    if imported.id is None:
        return page.redirect(HERE, "Nothing was copied.", "warn")
    return page.redirect(f"{HERE}/result/{imported.id}")


@router.get("/result/{import_id}")
async def result(page: Page, import_id: str) -> Response:
    past = await page.db.read(import_history.get, import_id)
    outcomes = await page.db.read(import_history.outcomes, past)
    return page.render("importing/result.html", past=past, outcomes=outcomes)


@router.post("/result/{import_id}/undo")
async def undo(page: Page, import_id: str) -> Response:
    past = await import_history.undo(page.db, import_id)
    return page.redirect(HERE, f"The import of {past.source} is undone.")


async def _posted_source(page: Page) -> Source:
    file, sheet, pasted = page.form.file("file"), page.form.file("sheet"), page.form.raw("text")
    if file and pasted.strip():
        raise Problem("Choose a file or paste its text, but not both.", field="text")
    if not (file or pasted.strip()):
        raise Problem("Choose a file, or paste its text.", field="file")
    source = Source("pasted text", pasted.encode())
    if file:
        source = Source(str(file.filename)[:100], await file.read())
    if sheet:
        source = replace(source, sheet_name=str(sheet.filename)[:100], sheet=await sheet.read())
    return source
