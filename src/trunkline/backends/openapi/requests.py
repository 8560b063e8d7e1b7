"""Build an HTTP request from a tool's arguments, in the styles and media types of OpenAPI.

Every value is escaped for its place, so no argument can change the path, the origin or a
credential.
"""

import base64
import mimetypes
import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from trunkline.backends import errors
from trunkline.backends.interface import IN_QUERY, Target
from trunkline.backends.openapi.plan import (
    BODY,
    FORM,
    MULTIPART,
    Body,
    Parameter,
    Plan,
    essence,
    is_json,
)
from trunkline.backends.openapi_source import OperationEdit
from trunkline.protocol import Json, encode_json

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
# The styles that each location allows, its default first. Swagger 2.0 has delimiters everywhere.
STYLES = {
    "path": ("simple", "label", "matrix", *_DELIMITERS),
    "query": ("form", "deepObject", *_DELIMITERS),
    "header": ("simple", *_DELIMITERS),
    "cookie": ("form",),
}
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")
_LITERAL = "/:@!$&'()*+,;=%?"
_OCTETS = "application/octet-stream"

Pairs = list[tuple[str, str]]


class BadArgument(errors.UpstreamError):
    """An argument fits the schema, but cannot be sent."""

    cause = "invalid_arguments"
    may_have_run = False


class Request(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes | None = None


def build(target: Target, plan: Plan, arguments: Json, edit: OperationEdit | None) -> Request:
    """Build a call's request. `edit` is the admin's latest, whichever definition is accepted."""
    fixed, withheld = (edit.fixed, {*edit.hide, *edit.fixed}) if edit else ({}, set())
    if not fixed.keys() <= plan.parameters.keys():
        raise BadArgument("This tool has changed. An admin must review it before it is used.")
    # A definition that was accepted before the admin's edit may still list these arguments.
    for name in sorted(withheld & arguments.keys()):
        if _word(arguments[name]) != fixed.get(name):
            raise BadArgument(f"arguments.{name}: an admin has hidden this, or fixed its value.")
    in_path, headers = {}, {"Accept": plan.accept}
    pairs: dict[str, Pairs] = {"query": [], "cookie": []}
    for argument, parameter in plan.parameters.items():
        value = fixed.get(argument) if argument in withheld else arguments.get(argument)
        if value is None:
            continue
        if is_json(parameter.media_type) and argument not in fixed:
            value = encode_json(value).decode()
        if parameter.location == "path":
            in_path[parameter.name] = _path_value(parameter, value)
        elif parameter.location == "header":
            headers[parameter.name] = _header_value(parameter, value)
        else:
            found = _pairs(parameter, value, _escaped)
            if isinstance(value, dict):  # its keys become names, which the caller has chosen
                _check_names(target, plan, argument, found)
            pairs[parameter.location] += found
    body = None
    if plan.body and BODY in arguments:
        headers["Content-Type"], body = _body(plan.body, arguments[BODY])
    if pairs["cookie"]:
        headers["Cookie"] = "; ".join(map("=".join, pairs["cookie"]))
    path, _, query = plan.path.partition("#")[0].partition("?")
    path, query = _filled(path, in_path), _filled(query, in_path)
    if climbs(path):
        raise BadArgument("A path argument cannot be . or .., or hold one as a folder.")
    base, _, base_query = target.url.partition("?")
    url = f"{base.rstrip('/')}{path}?{'&'.join(filter(None, (base_query, query)))}"
    return with_credential(target, url, headers, pairs["query"])._replace(body=body)


def with_credential(target: Target, url: str, headers: dict[str, str], query: Pairs) -> Request:
    """Add the credential, which replaces any header or query parameter of the same name."""
    url, _, own_query = url.partition("?")
    taken = {pair.partition("=")[0].lower() for pair in own_query.split("&")}
    keys = []
    for name, value in target.headers.items():
        if name.startswith(IN_QUERY):
            keys.append((_escaped(name.removeprefix(IN_QUERY)), _escaped(value)))
            taken.add(keys[-1][0].lower())
            continue
        if name.lower() == "cookie" and "Cookie" in headers:
            own = {pair.partition("=")[0].strip() for pair in value.split(";")}
            others = (c for c in headers["Cookie"].split("; ") if c.partition("=")[0] not in own)
            value = "; ".join((value, *others))
        headers = {k: v for k, v in headers.items() if k.lower() != name.lower()} | {name: value}
    kept = [pair for pair in query if pair[0].lower() not in taken]
    joined = "&".join(filter(None, (own_query, *map("=".join, kept + keys))))
    return Request(f"{url}?{joined}" if joined else url, headers)


def climbs(path: str) -> bool:
    """Tell whether a path has a dot segment, even for a server that decodes it twice."""
    return _DOT_SEGMENT.search(unquote(unquote(path))) is not None


def _check_names(target: Target, plan: Plan, argument: str, pairs: Pairs) -> None:
    """Refuse an object's key that would pose as a credential, or as another parameter."""
    reserved = {"_method", *plan.credentials}
    reserved.update(name[1:].lower() for name in target.headers if name.startswith(IN_QUERY))
    own = plan.parameters[argument]
    alike = (p for p in plan.parameters.values() if p.location == own.location and p is not own)
    reserved.update(parameter.name.lower() for parameter in alike)
    _refuse_reserved(argument, pairs, reserved)


def _refuse_reserved(argument: str, pairs: Pairs, reserved: set[str]) -> None:
    for name in (unquote(name).lower() for name, _ in pairs):
        if name in reserved or name.partition("[")[0] in reserved:
            raise BadArgument(f"arguments.{argument}: cannot set {name[:60]}.")


def _filled(template: str, values: dict[str, str]) -> str:
    parts = PLACEHOLDER.split(template)
    for name in parts[1::2]:
        if not values.get(name):
            raise BadArgument(f"arguments.{name}: is part of the path, so it cannot be empty.")
    return "".join(values[p] if i % 2 else quote(p, _LITERAL) for i, p in enumerate(parts))


def _word(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():  # 42.0 passes for an integer
        value = int(value)
    return "" if value is None else encode_json(value).decode()


def _escaped(value: Any) -> str:
    return quote(_word(value), safe="", errors="replace")


def _joined(value: Any, escape: Any, separator: str, explode: bool = False) -> str:
    if isinstance(value, dict):
        between = "=" if explode else separator
        return separator.join(f"{escape(k)}{between}{escape(v)}" for k, v in value.items())
    return separator.join(map(escape, value if isinstance(value, list) else [value]))


def _delimiter(parameter: Parameter, escape: Any) -> str:
    return escape(_DELIMITERS[parameter.style]) if parameter.style in _DELIMITERS else ","


def _path_value(parameter: Parameter, value: Any) -> str:
    if parameter.style == "matrix":
        pairs = _pairs(parameter, value, _escaped)
        return "".join(f";{name}={word}" if word else f";{name}" for name, word in pairs)
    if parameter.style == "label":
        return "." + _joined(value, _escaped, "." if parameter.explode else ",", parameter.explode)
    return _joined(value, _escaped, _delimiter(parameter, _escaped), parameter.explode)


def _header_value(parameter: Parameter, value: Any) -> str:
    joined = _joined(value, _word, _delimiter(parameter, _word), parameter.explode)
    if not joined.isprintable():
        raise BadArgument(f"arguments.{parameter.name}: a header cannot hold a line break.")
    return joined


def _pairs(parameter: Parameter, value: Any, escape: Any) -> Pairs:
    """Return the names and values that stand for one parameter in a query, cookie or form."""
    name = parameter.name
    if parameter.style == "deepObject":
        return [(escape(key), escape(inner)) for key, inner in _deep(name, value)]
    if parameter.explode and isinstance(value, dict):
        return [(escape(k), escape(v)) for k, inner in value.items() for v in _each(inner)]
    if parameter.explode:
        return [(escape(name), escape(each)) for each in _each(value)]
    return [(escape(name), _joined(value, escape, _delimiter(parameter, escape)))]


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _deep(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield `name[key]` pairs. Nesting beyond OpenAPI's one level follows Rails and Stripe."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _deep(f"{name}[{key}]", inner)
    elif value is not None:
        yield name, value


def _body(body: Body, value: Any) -> tuple[str, bytes]:
    """Return a request body's content type and its bytes."""
    if body.is_file:
        return _file(value, body.media_type, BODY)[1:]
    if is_json(essence(body.media_type)):
        return body.media_type, encode_json(value)
    if body.media_type not in (FORM, MULTIPART):
        return body.media_type, _word(value).encode()
    if not isinstance(value, dict):
        raise BadArgument("arguments.body: must be an object, with the form's fields.")
    given = {name: inner for name, inner in value.items() if inner is not None}
    if body.media_type == MULTIPART:
        boundary = secrets.token_hex(16)
        parts = (part for name, inner in given.items() for part in _parts(body, name, inner))
        content = b"".join(b"--%b\r\n%b\r\n" % (boundary.encode(), part) for part in parts)
        return f"{MULTIPART}; boundary={boundary}", content + f"--{boundary}--\r\n".encode()
    pairs = []
    for name, inner in given.items():
        field = body.fields.get(name) or Parameter(name, "form")
        sent = encode_json(inner).decode() if is_json(essence(field.media_type)) else inner
        pairs += _field_pairs(body, field, sent, _escaped)
    return FORM, "&".join(map("=".join, pairs)).encode()


def _field_pairs(body: Body, field: Parameter, value: Any, escape: Any) -> Pairs:
    """Return a form field's pairs. An object's key may not pose as a field that a rule checks."""
    pairs = _pairs(field, value, escape)
    if isinstance(value, dict):
        others = {name.lower() for name in body.names if name != field.name}
        _refuse_reserved(f"{BODY}.{field.name}", pairs, others)
    return pairs


def _parts(body: Body, name: str, value: Any) -> Iterator[bytes]:
    field = body.fields.get(name)
    declared = field.media_type if field else ""
    if name in body.files:
        for each in _each(value):
            filename, content_type, content = _file(each, declared, f"{BODY}.{name}")
            yield _part(name, content, content_type, filename)
    elif field and not declared:
        for key, word in _field_pairs(body, field, value, _word):
            yield _part(key, word.encode())
    elif is_json(essence(declared)):
        yield _part(name, encode_json(value), declared)
    else:
        for each in _each(value):
            default = "application/json" if isinstance(each, dict | list) else ""
            yield _part(name, _word(each).encode(), declared or default)


def _part(name: str, content: bytes, content_type: str = "", filename: str = "") -> bytes:
    def quoted(words: str) -> str:
        return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: quote(found[0]), words) + '"'

    head = f"Content-Disposition: form-data; name={quoted(name)}"
    head += f"; filename={quoted(filename)}" if filename else ""
    head += f"\r\nContent-Type: {content_type}" if content_type else ""
    return f"{head}\r\n\r\n".encode() + content


def _file(given: Any, declared: str, place: str) -> tuple[str, str, bytes]:
    """Return the name, content type and bytes of a file argument."""
    if not isinstance(given, dict) or ("text" in given) == ("base64" in given):
        raise BadArgument(f"arguments.{place}: give a file as either text or base64.")
    try:
        packed = "".join(_word(given.get("base64")).split())
        content = _word(given.get("text")).encode() or base64.b64decode(packed, validate=True)
    except ValueError:
        raise BadArgument(f"arguments.{place}: is not valid base64.") from None
    filename = _word(given.get("filename")) or "file"
    declared = "" if "*" in declared else declared
    content_type = _word(given.get("content_type")) or declared or mimetypes.guess_type(filename)[0]
    if content_type and not (content_type.isascii() and content_type.isprintable()):
        raise BadArgument(f"arguments.{place}: content_type is not a media type.")
    return filename, content_type or _OCTETS, content
