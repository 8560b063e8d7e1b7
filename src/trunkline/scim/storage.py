"""The storage that `scim2-server` calls: it converts between its models and `scim_records`."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from scim2_models import Resource, ResourceType, ResponseParameters, ScimFilter, SearchRequest
from scim2_models.path import (
    CompareOperator,
    Comparison,
    FilterNode,
    LogicalExpr,
    LogicalOperator,
)
from scim2_server.storage import ScimStorage, SearchPage

from trunkline.clock import iso
from trunkline.errors import Problem
from trunkline.identity import scim_records
from trunkline.identity.scim_records import Kind, Lookup, Record
from trunkline.protocol import Json
from trunkline.store import Database

T = TypeVar("T")

SCANNED_AT_ONCE = 200
INDEXED = {
    "User": {"id": "id", "externalid": "external_id", "username": "name"},
    "Group": {"id": "id", "externalid": "external_id", "displayname": "name"},
}
# Attributes not stored from a request: the password, and those that Trunkline computes or stores
# elsewhere.
NOT_STORED = ("id", "meta", "password", "groups", "members")


class Storage(ScimStorage):
    """Serves one request, on a thread other than the event loop's.

    With `only_members`, a group is loaded with just those of its members.
    """

    def __init__(
        self,
        db: Database,
        loop: asyncio.AbstractEventLoop,
        model_of: Callable[[ResourceType], type[Resource[Any]]],
        only_members: set[str] | None = None,
    ) -> None:
        self._db = db
        self._loop = loop
        self._model_of = model_of
        self._only_members = only_members
        # What `get` returned, which `update` compares against.
        self._seen: Record | None = None
        self._seen_members: set[str] = set()

    def get(
        self,
        resource_type: ResourceType,
        resource_id: str,
        *,
        response_parameters: ResponseParameters[Any] | None = None,
    ) -> Resource[Any]:
        self._seen = self._read(scim_records.get, _kind(resource_type), resource_id)
        resource = self._resource(resource_type, self._seen, _wants_members(response_parameters))
        self._seen_members = _member_ids(resource)
        return resource

    def search(
        self,
        resource_types: list[ResourceType],
        search_request: SearchRequest[Any],
        *,
        position: Any = None,
    ) -> SearchPage:
        """Return a page of results. SQL does the paging, unless there is a filter to apply."""
        skip, room = search_request.start_index_0 or 0, search_request.count or 0
        page: list[Resource[Any]] = []
        total, with_members = 0, _wants_members(search_request)
        for resource_type in resource_types:
            start, most, kind = max(skip - total, 0), room - len(page), _kind(resource_type)
            if search_request.filter is None:
                total += self._read(scim_records.count, kind)
                records = self._read(scim_records.find, kind, None, most, start)
            else:
                matching = list(self._matching(resource_type, search_request.filter))
                total, records = total + len(matching), matching[start : start + most]
            page += [self._resource(resource_type, record, with_members) for record in records]
        return SearchPage(total, page)

    def create(self, resource_type: ResourceType, resource: Resource[Any]) -> Resource[Any]:
        attributes = _attributes(resource)
        if _kind(resource_type) == "User":
            record = self._write(scim_records.create_user, attributes)
        else:
            record = self._write(scim_records.create_group, attributes, _member_ids(resource))
        return self._resource(resource_type, record)

    def update(
        self,
        resource_type: ResourceType,
        resource: Resource[Any],
        *,
        expected_version: str | None = None,
    ) -> Resource[Any]:
        attributes, seen = _attributes(resource), cast(Record, self._seen)
        if _kind(resource_type) == "User":
            record = self._write(scim_records.update_user, seen.id, attributes, seen)
        else:
            before, after = self._seen_members, _member_ids(resource)
            moves = (after - before, before - after)
            record = self._write(scim_records.update_group, seen.id, attributes, *moves)
        return self._resource(resource_type, record)

    def delete(
        self, resource_type: ResourceType, resource_id: str, *, expected_version: str | None = None
    ) -> None:
        is_user = _kind(resource_type) == "User"
        self._write(scim_records.delete_user if is_user else scim_records.delete_group, resource_id)

    def _matching(self, resource_type: ResourceType, wanted: ScimFilter[Any]) -> Iterator[Record]:
        """Yield the records that match a filter, using an index if the filter allows."""
        kind, offset = _kind(resource_type), 0
        lookup, with_members = _lookup(kind, wanted.ast), "members" in str(wanted).lower()
        while records := self._read(scim_records.find, kind, lookup, SCANNED_AT_ONCE, offset):
            offset += len(records)
            for record in records:
                if wanted.match(self._resource(resource_type, record, with_members)):
                    yield record

    def _resource(
        self, resource_type: ResourceType, record: Record, with_members: bool = True
    ) -> Resource[Any]:
        times = {"created": iso(record.created_at), "lastModified": iso(record.updated_at)}
        meta = {"resourceType": resource_type.name, **times}
        document = record.attributes | {"id": record.id, "meta": meta}
        if with_members and _kind(resource_type) == "Group":
            ids = self._read(scim_records.members, record.id, self._only_members)
            members = [{"value": each, "$ref": f"Users/{each}", "type": "User"} for each in ids]
            document["members"] = members or None
        return self._model_of(resource_type).model_validate(document)

    def _read(self, query: Callable[..., T], *arguments: Any) -> T:
        with self._db.transaction(write=False) as tx:
            return query(tx, *arguments)

    def _write(self, change: Callable[..., T], *arguments: Any) -> T:
        """Run a write through `Database.write`, so that it queues with the node's other writes."""
        writing = self._db.write(change, *arguments)
        return asyncio.run_coroutine_threadsafe(writing, self._loop).result()


def _kind(resource_type: ResourceType) -> Kind:
    return "User" if resource_type.name == "User" else "Group"


def _attributes(resource: Resource[Any]) -> Json:
    given = resource.model_dump(scim_ctx=None, mode="json", by_alias=True, exclude_none=True)
    if not (given.get("userName") or given.get("displayName")):
        raise Problem("A user needs a userName, and a group a displayName.")
    return {name: value for name, value in given.items() if name not in NOT_STORED}


def _member_ids(resource: Resource[Any]) -> set[str]:
    return {member.value for member in getattr(resource, "members", None) or () if member.value}


def _wants_members(asked: ResponseParameters[Any] | None) -> bool:
    excluded = asked.excluded_attributes if asked else None
    return "members" not in (str(path).lower() for path in excluded or ())


def _lookup(kind: Kind, node: FilterNode) -> Lookup | None:
    """Find an equality on an indexed attribute that every match of the filter must satisfy."""
    if isinstance(node, LogicalExpr) and node.op is LogicalOperator.and_:
        return next(filter(None, (_lookup(kind, term) for term in node.terms)), None)
    if isinstance(node, Comparison) and node.op is CompareOperator.eq:
        indexed = INDEXED[kind].get(str(node.attr_path).lower())
        if indexed and isinstance(node.value, str):
            return cast(Lookup, (indexed, node.value))
    return None
