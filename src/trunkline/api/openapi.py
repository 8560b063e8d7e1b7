"""Generate the OpenAPI document from the signatures and docstrings of the route handlers."""

import inspect
import re
from functools import cache
from types import NoneType

import msgspec

from trunkline.api import routes
from trunkline.api.authentication import Audience
from trunkline.api.routing import PREFIX, Route
from trunkline.api.schemas import Csv, Failure
from trunkline.protocol import Json

PATH = "/api/openapi.json"
REF = "#/components/schemas/"
TEXT: Json = {"type": "string", "minLength": 1}
NUMBER: Json = {"type": "integer"}
SCHEMES = {
    "token": "An assistant's token (tl_…). It lists, searches and calls tools, and nothing else.",
    "personal_key": "A personal API key (tlk_…). It manages, and neither calls nor approves.",
    "app_key": "An app's key (tla_…). It acts for that app's people, and reports their answers.",
}
SCHEME_OF = {
    Audience.ASSISTANT: "token",
    Audience.MEMBER: "personal_key",
    Audience.ADMIN: "personal_key",
    Audience.APP: "app_key",
    Audience.APP_PERSON: "app_key",
}
# Published schema names that differ from the name of the class.
NAMES = {"State": "CardState"}


@cache
def document() -> Json:
    served = routes.all_routes()
    used = [Failure, *(route.body for route in served), *(route.returns for route in served)]
    used += [field.type for route in served for field in msgspec.structs.fields(route.query)]
    types = [each for each in dict.fromkeys(used) if each not in (None, Csv)]
    made, components = _described(types)
    schemas = dict(zip(types, made, strict=True))
    paths: dict[str, Json] = {}
    for route in served:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    bearer = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Trunkline", "version": "1"},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {name: bearer | {"description": d} for name, d in SCHEMES.items()},
        },
    }


def _described(types: list[object]) -> tuple[list[Json], dict[str, Json]]:
    """Return each type's JSON Schema, and the components that those refer to."""
    found = msgspec.json.schema_components(types, ref_template=REF + "{name}")
    text = msgspec.json.encode(found).decode()
    for own, published in NAMES.items():
        text = text.replace(f'"{REF}{own}"', f'"{REF}{published}"')
    made, components = msgspec.json.decode(text)
    for own, published in NAMES.items():  # some code generators name classes by the title
        components[published] = components.pop(own) | {"title": published}
    return made, components


def _operation(route: Route, schemas: dict[object, Json]) -> Json:
    def content(shape: object) -> Json:
        return {"content": {"application/json": {"schema": schemas[shape]}}}

    summary, _, more = (inspect.getdoc(route.handler) or "").partition("\n\n")
    failure = {"default": {"description": "An error.", **content(Failure)}}
    if route.returns is NoneType:
        success: Json = {"204": {"description": "Done."}}
    elif route.returns is Csv:
        text = {Csv.media_type: {"schema": {"type": "string"}}}
        success = {"200": {"description": "Done.", "content": text}}
    else:
        success = {"200": {"description": "Done.", **content(route.returns)}}
    words = re.findall(r"\w+", route.path.removeprefix(PREFIX))
    operation = {
        "operationId": "_".join([route.method.lower(), *words]),
        "tags": [route.topic],
        "summary": summary,
        "description": " ".join([*more.split(), f"It takes {route.audience.value}."]),
        "security": [{SCHEME_OF[route.audience]: []}],
        "parameters": _parameters(route, schemas),
        "responses": success | failure,
    }
    if route.body:
        required = any(field.required for field in msgspec.structs.fields(route.body))
        operation["requestBody"] = {"required": required, **content(route.body)}
    return operation


def _parameters(route: Route, schemas: dict[object, Json]) -> list[Json]:
    found: list[Json] = []
    for name in route.path_names:
        schema = NUMBER if route.passed.get(name) is int else TEXT
        found.append({"name": name, "in": "path", "required": True, "schema": schema})
    for field in msgspec.structs.fields(route.query):
        choices = schemas[field.type].get("anyOf", [schemas[field.type]])
        # Drop the null alternative: a query expresses null by omitting the parameter.
        (schema,) = (each for each in choices if each != {"type": "null"})
        if not field.required and field.default:
            schema = schema | {"default": field.default}
        found.append(
            {"name": field.name, "in": "query", "required": field.required, "schema": schema}
        )
    return found
