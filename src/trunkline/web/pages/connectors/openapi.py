"""The pages that add a REST API from its OpenAPI document, and such a connector's Operations tab.

Adding takes two steps, and nothing is saved between them: an uploaded document travels in the
second form, compressed.
"""

import asyncio
import base64
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from trunkline.backends.openapi_source import (
    OpenApiSource,
    Operation,
    OperationEdit,
    Operations,
    Survey,
    operation_name,
)
from trunkline.connections import openapi
from trunkline.connectors import Auth, Connector, Draft
from trunkline.connectors.drafts import check_may_add_custom
from trunkline.errors import NotFound, Problem, at_field
from trunkline.provisioning.redaction import HIDDEN, shown_url
from trunkline.web import Page, admin_router, member_router
from trunkline.web.forms import Form
from trunkline.web.pages.connectors import (
    ADMINS,
    OWNERS,
    ManagedConnector,
    access,
    adding,
    for_both,
    render_tab,
)

for_admins = admin_router(ADMINS, body_megabytes=21)
for_owners = member_router(OWNERS, body_megabytes=21)
ROOMY = (for_admins, for_owners)  # routers whose body limit fits the largest document


@for_both("GET", "/new/openapi", ROOMY)
async def choose(page: Page) -> Response:
    check_may_add_custom(page.settings, is_personal=not page.person.is_admin)
    return page.render("connectors/openapi_choose.html")


@for_both("POST", "/new/openapi", ROOMY)
async def confirm(page: Page) -> Response:
    given = await _given_document(page.form)
    with _errors_at_the_document(given):
        values = await _proposal(page, given)
    return page.render("connectors/openapi_add.html", **values)


@for_both("POST", "/new/openapi/confirmed", ROOMY)
async def add(page: Page) -> Response:
    form = page.form
    given = await _carried_document(form)
    try:
        draft = replace(given, url="", operations=_picked(form, Operations()))
        return await adding.add_from_form(page, draft)
    except Problem as problem:
        return page.failed(problem, "connectors/openapi_add.html", **await _proposal(page, given))


@for_both("GET", "/{connector_id}/operations", ROOMY)
async def operations(page: Page, connector: ManagedConnector) -> Response:
    source, listed, unread = _source(connector), {}, None
    try:
        listed = _listed(await _survey(page, connector))
    except Problem as problem:  # still show the tab: a wrong document URL is corrected there
        unread = problem.message
    return await render_tab(
        page,
        "connectors/openapi_operations.html",
        connector,
        address=shown_url(source.address),
        chosen=source.operations,
        unread=unread,
        **listed,
    )


@for_both("POST", "/{connector_id}/operations", ROOMY)
async def pick(page: Page, connector: ManagedConnector) -> Response:
    chosen = _picked(page.form, _source(connector).operations)
    await _save(page, connector, Draft(operations=chosen))
    return page.back("Saved. Tools that this adds are marked New, and start off.")


@for_both("POST", "/{connector_id}/operations/document", ROOMY)
async def replace_document(page: Page, connector: ManagedConnector) -> Response:
    given, address = await _given_document(page.form), _source(connector).address
    if given.openapi and HIDDEN in given.openapi:
        if given.openapi != shown_url(address):
            raise Problem("Enter the whole address: … stands for a secret.", field="openapi")
        given = Draft(openapi=address)
    with _errors_at_the_document(given):
        await _save(page, connector, given)
    return page.back("The document was saved. What differs is marked New or Changed under Tools.")


@for_both("GET", "/{connector_id}/operations/edit", ROOMY)
async def edit_form(page: Page, connector: ManagedConnector, name: str = "") -> Response:
    found = (o for o in (await _survey(page, connector)).operations if o.name == name)
    if (operation := next(found, None)) is None:
        raise NotFound("The document has no such operation.")
    edit = _source(connector).operations.edits.get(name, OperationEdit())
    parameters = dict.fromkeys([*operation.parameters, *edit.hide, *edit.fixed])
    values = {"operation": operation, "edit": edit, "parameters": list(parameters)}
    return await render_tab(page, "connectors/openapi_edit.html", connector, **values)


@for_both("POST", "/{connector_id}/operations/edit", ROOMY)
async def edit(page: Page, connector: ManagedConnector) -> Response:
    form, chosen = page.form, _source(connector).operations
    hide, fixed = [], {}
    for position, parameter in enumerate(form.all("parameter")):
        how = form.choice(f"how_{position}", "offer", "hide", "fix")
        if how == "fix" and not form.text(f"value_{position}"):
            raise Problem("Enter the value to send.", field=f"value_{position}")
        if how == "fix":
            fixed[parameter] = form.text(f"value_{position}")
        elif how == "hide":
            hide.append(parameter)
    name, operation = form.text("name"), operation_name(form.text("operation"))
    edited = OperationEdit(
        name="" if name == operation else name,
        description=form.text("description"),
        hide=tuple(hide),
        fixed=fixed,
    )
    edits = chosen.edits | {operation: edited}
    await _save(page, connector, Draft(operations=replace(chosen, edits=edits)))
    is_renamed = edited.name != chosen.edits.get(operation, OperationEdit()).name
    note = " Under another name it is another tool, so check it under Tools." if is_renamed else ""
    return page.redirect(f"{connector.page_path}/operations", f"Saved.{note}")


def _source(connector: Connector) -> OpenApiSource:
    if connector.openapi is None:
        raise NotFound("An MCP connector has no such tab.")
    return connector.openapi


async def _survey(page: Page, connector: Connector) -> Survey:
    core = page.core
    return await openapi.survey(core.db, core.egress, core.credentials, connector, page.person.id)


async def _save(page: Page, connector: Connector, draft: Draft) -> None:
    await page.core.setup.edit(connector.id, draft, page.person, recheck=bool(connector.url))


async def _given_document(form: Form) -> Draft:
    if upload := form.file("file"):
        with at_field("file"):
            return Draft(openapi_document=openapi.text_of(await upload.read()))
    if not form.text("openapi"):
        raise Problem("Enter the document's address, or choose a file.", field="openapi")
    return Draft(openapi=form.text("openapi"))


async def _carried_document(form: Form) -> Draft:
    """Return the document from the first step, which the second step's form posts back."""
    if not form.text("upload"):
        return Draft(openapi=form.text("openapi"))
    try:
        source = OpenApiSource(upload=base64.b64decode(form.text("upload")))
    except ValueError:
        raise Problem("This form is damaged, so nothing was saved. Start again.") from None
    return Draft(openapi_document=openapi.text_of(await asyncio.to_thread(source.uploaded)))


@contextmanager
def _errors_at_the_document(given: Draft) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        if problem.field == "openapi" and given.openapi is None:
            problem.field = "file"
        raise


async def _proposal(page: Page, given: Draft) -> dict[str, Any]:
    """Return the values of the second step's form."""
    found = await openapi.preview(page.core.egress, page.settings, given, page.person)
    source = await openapi.source_of(given, OpenApiSource())
    is_admin = page.person.is_admin
    return {
        "action": f"{ADMINS if is_admin else OWNERS}/new/openapi/confirmed",
        "survey": found,
        "address": source.address,
        "upload": base64.b64encode(source.upload).decode(),
        "urls": [url for url in found.urls if "://" in url],
        "auth": msgspec.convert(found.auth, Auth),
        "chosen": Operations(),
        "teams": await page.db.read(access.grantable_teams) if is_admin else None,
        **_listed(found),
        **await adding.sign_in_facts(page, None),
    }


def _listed(found: Survey) -> dict[str, Any]:
    """Group the usable operations by their first tag, for the templates.

    A tag that is never an operation's first is still listed, with no operations under it.
    """
    by_tag: dict[str, list[Operation]] = defaultdict(list)
    usable = [operation for operation in found.operations if not operation.problem]
    for operation in usable:
        first, *others = operation.tags or [""]
        by_tag[first].append(operation)
        for tag in others:
            by_tag.setdefault(tag, [])
    return {
        "by_tag": sorted(by_tag.items(), key=lambda group: (not group[0], group[0].casefold())),
        "usable": len(usable),
        "unusable": [operation for operation in found.operations if operation.problem],
    }


def _picked(form: Form, earlier: Operations) -> Operations:
    if form.choice("pick", "all", "some") == "all":
        return replace(earlier, tags=(), names=())
    if not (form.all("tags") or form.all("names")):
        raise Problem("Tick at least one tag or operation.", field="pick")
    return replace(earlier, tags=tuple(form.all("tags")), names=tuple(form.all("names")))
