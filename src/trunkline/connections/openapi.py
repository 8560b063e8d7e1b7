"""Set up OpenAPI connectors: load a document, list its operations, and check those selected.

The backend is imported on first use, since most installations have no such connector.
"""

import asyncio

from msgspec.structs import replace

from trunkline.backends import Denied, Target, Unauthorized
from trunkline.backends.openapi_source import (
    OpenApiSource,
    OperationEdit,
    Operations,
    Survey,
    compressed,
    operation_name,
)
from trunkline.connections import connections
from trunkline.connections.credentials import Credentials, target_of
from trunkline.connectors import Connector, Credential, Draft
from trunkline.connectors.drafts import check_may_add_custom
from trunkline.egress import Egress, Reach, clean_url
from trunkline.errors import NotFound, Problem, at_field, suggestion
from trunkline.identity import Person
from trunkline.settings import Settings
from trunkline.store import Database

READ_SECONDS = 60
LONGEST_DESCRIPTION = 4000


async def revised(connector: Connector, draft: Draft, *, is_new: bool) -> Connector:
    """Apply a draft's `openapi`, `openapi_document` and `operations` to a connector."""
    if (draft.openapi, draft.openapi_document, draft.operations) != (None, None, None):
        if connector.catalog_id or not (is_new or connector.openapi):
            raise Problem(
                f"{connector.name} is an MCP server. Add the REST API as a connector of its own.",
                field="openapi",
            )
        source = await source_of(draft, connector.openapi or OpenApiSource())
        connector = replace(connector, openapi=source)
    if connector.auth.query is not None and not connector.openapi:
        raise Problem("Only an OpenAPI connector can send its key in the query.", field="query")
    return connector


async def source_of(draft: Draft, source: OpenApiSource) -> OpenApiSource:
    if draft.operations is not None:
        source = replace(source, operations=_cleaned(draft.operations))
    with at_field("openapi"):
        if draft.openapi is not None and draft.openapi_document is not None:
            raise Problem("Give the document's address or the document itself, not both.")
        if draft.openapi is not None:
            return replace(source, address=clean_url(draft.openapi), upload=b"")
        if draft.openapi_document is not None:
            upload = await asyncio.to_thread(compressed, draft.openapi_document.encode())
            return replace(source, address="", upload=upload)
    return source


def text_of(upload: bytes) -> str:
    """Decode an uploaded file, for a draft's `openapi_document`."""
    from trunkline.backends.openapi.document import decoded

    with at_field("openapi"):
        return decoded(upload)


async def preview(egress: Egress, system: Settings, draft: Draft, by: Person | None) -> Survey:
    """Survey a document that no connector has yet. Nothing is saved, and no credential is sent."""
    is_personal = by is not None and not by.is_admin
    check_may_add_custom(system, is_personal=is_personal)
    reach = Reach.PUBLIC if is_personal else Reach.LISTED
    source = await source_of(draft, OpenApiSource())
    return await _survey(egress, Target("", "", reach, {}, "", READ_SECONDS, openapi=source))


async def survey(
    db: Database, egress: Egress, credentials: Credentials, connector: Connector, person_id: str
) -> Survey:
    """Survey a connector's document as it is now, with this person's account if they have one."""
    if connector.openapi is None:
        raise NotFound(f"{connector.name} is an MCP server, so it has no OpenAPI document.")
    holder_id = person_id if connector.auth.per_person else None
    held = (await db.read(connections.of_person, holder_id)).get(connector.id)
    target = target_of(connector, credentials.open_shared(connector), "survey")
    try:
        return await _survey(egress, target)
    except (Unauthorized, Denied):
        if not held:
            raise
    return await credentials.use(connector, held[0], person_id, lambda own: _survey(egress, own))


async def check_choices(
    egress: Egress, before: Connector | None, after: Connector, credential: Credential | None
) -> None:
    """Refuse newly selected or edited operations and tags that the document does not support.

    Earlier selections are not checked, since the document may have changed after they were made.
    """
    earlier = before.openapi.operations if before and before.openapi else Operations()
    if after.openapi is None or (chosen := after.openapi.operations) == earlier:
        return
    try:
        found = await _survey(egress, target_of(after, credential, "check"))
    except (Unauthorized, Denied):
        return  # only an account can read this document
    by_name = {operation.name: operation for operation in found.operations}
    tags = {tag.casefold() for operation in found.operations for tag in operation.tags}
    edited = [name for name, edit in chosen.edits.items() if edit != earlier.edits.get(name)]
    for tag in (t for t in chosen.tags if t not in earlier.tags and t.casefold() not in tags):
        raise _not_in_document(f"tag {tag[:100]}", suggestion(tag.casefold(), tags))
    for name in sorted({*chosen.names} - {*earlier.names} | {*edited}):
        if name not in by_name:
            raise _not_in_document(f"operation {name}", suggestion(name, by_name))
        if problem := by_name[name].problem:
            raise Problem(f"{name} cannot be used. {problem}", field="operations")


def _not_in_document(what: str, hint: str) -> Problem:
    return Problem(f"The document has no {what}. {hint}".strip(), field="operations")


async def _survey(egress: Egress, target: Target) -> Survey:
    from trunkline.backends.openapi.reading import Reader

    return (await Reader(egress).read(replace(target, timeout=READ_SECONDS))).survey


def _cleaned(given: Operations) -> Operations:
    """Normalize a selection for storage, converting each `operationId` to its operation name."""
    edits = {operation_name(name): _cleaned_edit(edit) for name, edit in given.edits.items()}
    return Operations(
        tags=tuple(sorted({tag.strip() for tag in given.tags})),
        names=tuple(sorted({operation_name(name) for name in given.names})),
        edits={name: edit for name, edit in edits.items() if edit != OperationEdit()},
    )


def _cleaned_edit(edit: OperationEdit) -> OperationEdit:
    name, description = edit.name.strip(), edit.description.strip()
    if name != operation_name(name):
        example = operation_name(name) or "list_orders"
        raise Problem(
            f"A tool's name has letters, digits, hyphens and underscores, such as {example}.",
            field="name",
        )
    if len(description) > LONGEST_DESCRIPTION:
        raise Problem(
            f"A description has up to {LONGEST_DESCRIPTION:,} characters.", field="description"
        )
    hide = tuple(sorted({each.strip() for each in edit.hide} - edit.fixed.keys()))
    return OperationEdit(name=name, description=description, hide=hide, fixed=edit.fixed)
