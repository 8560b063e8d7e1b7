"""Restate the parts of a Swagger 2.0 document as OpenAPI 3 has them."""

from typing import Any

from trunkline.backends.openapi.document import items, mapping, text
from trunkline.backends.openapi.plan import FORM, MULTIPART
from trunkline.protocol import Json

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_FLOWS = {"accessCode": "authorizationCode", "application": "clientCredentials"}


def operation(root: Json, old: Json, parameters: list[Json]) -> Json:
    """Return an operation with `parameters`, `requestBody` and `responses` in the newer form."""
    consumes, produces = (
        [text(each) for each in items(old.get(key, root.get(key)))]
        for key in ("consumes", "produces")
    )
    new: Json = old | {"responses": {"200": {"content": dict.fromkeys(produces)}}, "parameters": []}
    fields = {}
    for parameter in parameters:
        if parameter.get("in") == "body":
            media = {"schema": parameter.get("schema")}
            content = dict.fromkeys(consumes or ["application/json"], media)
            new["requestBody"] = parameter | {"content": content}
        elif parameter.get("in") == "formData":
            fields[text(parameter.get("name"))] = parameter
        else:
            new["parameters"].append(parameter | _style(parameter) | {"schema": _schema(parameter)})
    if fields:
        new["requestBody"] = _form(fields, consumes)
    return new


def servers(root: Json) -> list[Json]:
    base, host = text(root.get("basePath")) or "/", text(root.get("host"))
    if not host:
        return [{"url": base}]
    schemes = items(root.get("schemes"))
    scheme = "http" if "http" in schemes and "https" not in schemes else "https"
    return [{"url": f"{scheme}://{host}{base}"}]


def security_scheme(old: Any) -> Json:
    scheme = mapping(old)
    if scheme.get("type") == "basic":
        return {"type": "http", "scheme": "basic"}
    return scheme | {"flows": {_FLOWS.get(text(scheme.get("flow")), "other"): scheme}}


def _form(fields: dict[str, Json], consumes: list[str]) -> Json:
    has_file = any(field.get("type") == "file" for field in fields.values())
    is_multipart = has_file or (MULTIPART in consumes and FORM not in consumes)
    required = [name for name, field in fields.items() if field.get("required") is True]
    properties = {name: _schema(field) for name, field in fields.items()}
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {name: _style(field) for name, field in fields.items()},
    }
    return {"required": bool(required), "content": {MULTIPART if is_multipart else FORM: media}}


def _schema(parameter: Json) -> Json:
    if parameter.get("type") == "file":
        return parameter | {"type": "string", "format": "binary"}
    return mapping(parameter.get("schema")) or parameter


def _style(parameter: Json) -> Json:
    if parameter.get("type") != "array":
        return {}
    spelling = text(parameter.get("collectionFormat"))
    style = {"style": _STYLES[spelling]} if spelling in _STYLES else {}
    return style | {"explode": spelling == "multi"}
