"""Turn each operation of a document into a tool definition, or say why it cannot be one."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import msgspec

from trunkline.backends.openapi import proposal, swagger
from trunkline.backends.openapi.document import Document, Unusable, items, mapping, text
from trunkline.backends.openapi.plan import (
    BODY,
    FORM,
    MULTIPART,
    Body,
    Location,
    Parameter,
    Plan,
    essence,
    is_json,
    is_text,
)
from trunkline.backends.openapi.requests import PLACEHOLDER, STYLES, climbs
from trunkline.backends.openapi.schemas import Schemas
from trunkline.backends.openapi_source import (
    Operation,
    OperationEdit,
    Operations,
    Survey,
    operation_name,
)
from trunkline.egress.http1 import FRAMING_HEADERS, HEADER_NAME
from trunkline.errors import Problem, suggestion
from trunkline.protocol import Json, encode_json

MOST_OPERATIONS = 20_000
LARGEST_TOOL = 256 * 1024
MOST_TOOL_BYTES = 64 << 20  # for all of a document's operations
METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
# Headers that carry a credential, frame the request, or have a server route it somewhere else.
_NOT_ARGUMENTS = re.compile(
    "|".join(FRAMING_HEADERS) + "|authorization|cookie|accept|content-type|forwarded|proxy-.*"
    "|x-forwarded-.*|x-(original|rewrite)-ur[il]|x-(http-)?method(-override)?",
    re.IGNORECASE,
)
_MEDIA_TYPE = re.compile(r"[\w.+*-]+/[\w.+*-]+(\s*;[ -~]*)?", re.ASCII)
_FILE = {
    "type": "object",
    "description": "A file. Give its contents as either text or base64.",
    "properties": {
        name: {"type": "string"} for name in ("filename", "content_type", "text", "base64")
    },
    "additionalProperties": False,
}


class Conversion(NamedTuple):
    survey: Survey
    tools: list[Json]  # of the operations that are picked and can be used


def convert(document: Document, chosen: Operations) -> Conversion:
    converter, found = _Converter(document), _named(document)
    tools, size = [], 0
    names = Counter(chosen.edits.get(o.name, OperationEdit()).name or o.name for o, _, _ in found)
    for operation, path_item, given in found:
        operation.picked = chosen.picks(operation.name, operation.tags)
        if operation.problem:
            continue
        edit = chosen.edits.get(operation.name, OperationEdit())
        try:
            tool = converter.tool(operation, path_item, given)
            size += _stamp(tool)
            if edit.name and names[edit.name] > 1:
                raise Unusable(f"Another operation is also called {edit.name}.")
            tool = _edited(tool, operation, edit)
        except Unusable as reason:
            operation.problem = reason.message
        else:
            tools += [tool] if operation.picked else []
        if size > MOST_TOOL_BYTES:
            raise Problem(f"The document's tools are over {MOST_TOOL_BYTES >> 20} MB. Split it.")
    urls = proposal.server_urls(document)
    survey = Survey(
        title=text(mapping(document.root.get("info")).get("title"), 80),
        urls=urls,
        auth=proposal.sign_in(document, urls[0] + "/"),
        operations=[operation for operation, _, _ in found],
    )
    return Conversion(survey, tools)


def _named(document: Document) -> list[tuple[Operation, Json, Json]]:
    """List the operations under unique names, which do not depend on their order."""
    found = []
    for each in _operations(document):
        found.append(each)
        if len(found) > MOST_OPERATIONS:
            raise Problem(f"The document has more than {MOST_OPERATIONS:,} operations. Split it.")
    uses = Counter(operation.name for operation, _, _ in found)
    for operation, _, _ in found:
        if uses[operation.name] > 1:
            operation.name = f"{operation.name[:100]}_{_digest([operation.method, operation.path])}"
    return found


def _operations(document: Document) -> Iterator[tuple[Operation, Json, Json]]:
    """Yield each operation, with its path item and its own object."""
    for path, listed in mapping(document.root.get("paths")).items():
        if path.startswith("x-"):
            continue
        try:
            path_item = document.followed(listed)
        except Unusable as reason:
            name = operation_name(path)
            yield Operation(name=name, method="*", path=path, problem=reason.message), {}, {}
            continue
        for method in filter(path_item.__contains__, METHODS):
            given = mapping(path_item[method])
            operation = Operation(
                name=operation_name(text(given.get("operationId")))
                or operation_name(f"{method} {path}"),
                method=method.upper(),
                path=path,
                summary=" ".join(text(given.get("summary"), 200).split()),
                tags=[tag for each in items(given.get("tags"))[:20] if (tag := text(each, 100))],
            )
            yield operation, path_item, given


class _Converter:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._schemas = Schemas(document)
        self._servers = set(proposal.server_urls(document))
        self._keys = {
            (text(scheme.get("in")), text(scheme.get("name")).lower())
            for scheme in proposal.security_schemes(document).values()
            if scheme.get("type") == "apiKey"
        }
        self._credentials = tuple(sorted(name for at, name in self._keys if at != "header"))

    def tool(self, operation: Operation, path_item: Json, given: Json) -> Json:
        self._check_route(operation, given.get("servers") or path_item.get("servers"))
        listed = self._parameters(operation.path, path_item, given)
        if self._document.is_swagger:
            given = swagger.operation(self._document.root, given, listed)
            listed = given["parameters"]
        references: list[str] = []
        properties, required, parameters, body = {}, [], {}, None
        request = self._document.followed(given.get("requestBody"))
        has_body = bool(request.get("content")) and operation.method not in ("GET", "HEAD")
        for each in filter(self._is_argument, listed):
            parameter = _parameter(each)
            argument = parameter.name
            while argument in parameters or (has_body and argument == BODY):
                argument += f"_{parameter.location}"
            parameters[argument] = parameter
            media = next(iter(mapping(each.get("content")).values()), each)
            schema = self._document.followed(mapping(media).get("schema"))
            properties[argument] = _described(self._schemas.convert(schema, references), each)
            if each.get("required") is True or parameter.location == "path":
                required.append(argument)
        if has_body:
            body, schema = self._body(mapping(request["content"]), references)
            properties[BODY] = _described(schema, request)
            required += [BODY] if request.get("required") is True else []
        elif request.get("required") is True and request.get("content"):
            raise Unusable(f"It needs a request body, which a {operation.method} does not carry.")
        operation.parameters = list(parameters)
        schema = {"type": "object", "properties": properties, "required": required}
        schema["additionalProperties"] = False
        if definitions := self._schemas.definitions(references):
            schema["$defs"] = definitions
        plan = Plan(
            operation.name,
            operation.method,
            operation.path,
            parameters,
            body,
            self._accept(given),
            self._credentials,
            operation.tags,
        )
        return _definition(operation, given, schema, plan)

    def _check_route(self, operation: Operation, servers: Any) -> None:
        path = operation.path
        if operation.method == "TRACE":
            raise Unusable("TRACE would send the credential back to the caller.")
        if not (path.startswith("/") and path.isprintable()) or climbs(path) or len(path) > 2000:
            raise Unusable("Its path does not stay below the base URL.")
        own = proposal.server_urls(self._document, servers) if servers else []
        if own and self._servers.isdisjoint(own):
            raise Unusable(f"It has a server of its own ({own[0]}). Only the base URL is called.")

    def _parameters(self, path: str, path_item: Json, given: Json) -> list[Json]:
        """Return an operation's parameters, those of the path first, declared or not."""
        in_path = PLACEHOLDER.findall(path.partition("#")[0])
        found: dict[tuple[str, str], Json] = {
            ("path", name): {"name": name, "in": "path", "schema": {"type": "string"}}
            for name in in_path
        }
        for each in (*items(path_item.get("parameters")), *items(given.get("parameters"))):
            self._schemas.spend(1)
            parameter = self._document.followed(each)
            location, name = text(parameter.get("in")), text(parameter.get("name"))
            if not name and location != "body":
                raise Unusable("One of its parameters has no name.")
            if location != "path" or name in in_path:
                found[location, name] = parameter
        return list(found.values())

    def _is_argument(self, parameter: Json) -> bool:
        location, name = text(parameter.get("in")), text(parameter.get("name")).lower()
        is_reserved = location == "header" and _NOT_ARGUMENTS.fullmatch(name)
        return not (is_reserved or (location, name) in self._keys)

    def _body(self, content: Json, references: list[str]) -> tuple[Body, Json]:
        offered = [name for name in content if _MEDIA_TYPE.fullmatch(name)]
        if not offered:
            raise Unusable("Its request body has no valid media type.")
        content_type = min(offered, key=_preference)
        media, kind = mapping(content[content_type]), essence(content_type)
        given = self._document.followed(media.get("schema"))
        flat = self._schemas.flattened(given)
        is_structured = flat.get("type") in ("object", "array") or "properties" in flat
        if is_json(kind) or ("*" in kind and is_structured):
            body = Body("application/json" if "*" in kind else content_type)
            return body, self._schemas.convert(given, references)
        if kind in (FORM, MULTIPART):
            return self._form(kind, given, mapping(media.get("encoding")), references)
        if kind.startswith("multipart/"):
            raise Unusable(f"Its request body is {kind}, which Trunkline cannot build.")
        if is_text(kind) and "*" not in kind:
            return Body(content_type), {"type": "string", "description": f"The body, as {kind}."}
        return Body(content_type, is_file=True), _FILE

    def _form(
        self, kind: str, given: Json, encoding: Json, references: list[str]
    ) -> tuple[Body, Json]:
        schema = self._schemas.convert(given, references)
        if "object" not in schema.setdefault("type", "object"):
            raise Unusable("Its request body is a form, but the schema names no fields.")
        files = []
        declared = mapping(self._schemas.flattened(given).get("properties"))
        for name in schema.get("properties", {}) if kind == MULTIPART else ():
            field = self._schemas.flattened(declared[name])
            is_list = field.get("type") == "array"
            one = self._schemas.flattened(field.get("items")) if is_list else field
            is_raw = "contentMediaType" in one and "contentEncoding" not in one
            if one.get("format") == "binary" or is_raw or (is_list and not one):
                files.append(name)
                as_file = {"type": "array", "items": _FILE} if is_list else _FILE
                schema["properties"][name] = _described(as_file, field)
        fields = {name: _field(name, how) for name, how in encoding.items() if mapping(how)}
        return Body(kind, files=tuple(files), fields=fields, names=tuple(declared)), schema

    def _accept(self, given: Json) -> str:
        """Return the `Accept` header: prefer JSON if it is offered, but allow any type."""
        for status, response in mapping(given.get("responses")).items():
            try:
                content = mapping(self._document.followed(response).get("content"))
            except Unusable:
                continue
            for name in content if status.startswith("2") else ():
                if _MEDIA_TYPE.fullmatch(name) and is_json(essence(name)) and "*" not in name:
                    return f"{name}, */*;q=0.1"
        return "*/*"


def _preference(content_type: str) -> int:
    kind = essence(content_type)
    ranks = (kind == "application/json", is_json(kind), kind == MULTIPART, kind == FORM)
    return (*ranks, is_text(kind), True).index(True)


def _parameter(given: Json) -> Parameter:
    name, location = text(given.get("name")), text(given.get("in"))
    if location not in STYLES:
        raise Unusable(f"Its parameter {name[:60]} is not in the path, query, header or cookie.")
    if location in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
        raise Unusable(f"{name[:60]} is not a valid name for a {location}.")
    style = text(given.get("style")) or STYLES[location][0]
    if style not in STYLES[location]:
        raise Unusable(f"Its {location} parameter {name[:60]} cannot have the style {style[:30]}.")
    explode = given.get("explode", style == "form") is True
    media_type = essence(next(iter(mapping(given.get("content"))), ""))
    return Parameter(name, cast(Location, location), style, explode, media_type)


def _field(name: str, encoding: Json) -> Parameter:
    if encoding.keys() & {"style", "explode"}:
        styled = _parameter(encoding | {"name": name, "in": "query"})
        return msgspec.structs.replace(styled, location="form")
    first = text(encoding.get("contentType")).partition(",")[0]
    return Parameter(name, "form", media_type=first if _MEDIA_TYPE.fullmatch(first) else "")


def _described(schema: Json, holder: Json) -> Json:
    words = text(holder.get("description"))
    return schema | {"description": words} if words else schema


def _definition(operation: Operation, given: Json, schema: Json, plan: Plan) -> Json:
    words = dict.fromkeys(filter(None, (operation.summary, text(given.get("description"), 2000))))
    description = "\n\n".join(words) or f"{operation.method} {operation.path}"
    return {
        "name": operation.name,
        **({"title": operation.summary} if 0 < len(operation.summary) <= 80 else {}),
        "description": ("Deprecated. " if given.get("deprecated") is True else "") + description,
        "inputSchema": schema,
        "annotations": {
            "readOnlyHint": operation.method in ("GET", "HEAD"),
            "destructiveHint": operation.method == "DELETE",
        },
        "execution": {"http": msgspec.json.decode(encode_json(plan))},
    }


def _stamp(tool: Json) -> int:
    """Store the hash of the unedited definition in the tool, and return its encoded size.

    Tool review uses the hash to tell an admin's edits from changes in the document.
    """
    encoded = msgspec.json.encode(tool, order="sorted")
    if len(encoded) > LARGEST_TOOL:
        raise Unusable(f"Its definition is over {LARGEST_TOOL >> 10} KB.")
    tool["execution"]["unedited"] = hashlib.sha256(encoded).hexdigest()[:40]
    return len(encoded)


def _edited(tool: Json, operation: Operation, edit: OperationEdit) -> Json:
    """Apply an admin's edit to a tool definition.

    An edit that no longer fits the operation raises `Unusable`. Ignoring it could lift a
    restriction, such as a fixed parameter.
    """
    schema, removed = tool["inputSchema"], {*edit.hide, *edit.fixed}
    for name in sorted(removed.difference(operation.parameters)):
        hint = suggestion(name, operation.parameters)
        raise Unusable(f"It has no parameter {name[:60]} to hide or fix. {hint}".strip())
    for name in sorted(removed.intersection(schema["required"]) - edit.fixed.keys()):
        raise Unusable(f"Its parameter {name} is required, so it needs a fixed value to be hidden.")
    schema["properties"] = {k: v for k, v in schema["properties"].items() if k not in removed}
    schema["required"] = [name for name in schema["required"] if name not in removed]
    if edit.name:
        tool.pop("title", None)
    return tool | {key: words for key in ("name", "description") if (words := getattr(edit, key))}


def _digest(value: Any) -> str:
    return hashlib.sha256(encode_json(value)).hexdigest()[:8]
