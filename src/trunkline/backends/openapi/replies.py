"""Turn an HTTP response into a tool result: JSON as structured content, and a file as a file."""

import base64
import re
from contextlib import suppress
from email.message import Message

from trunkline.backends import errors
from trunkline.backends.interface import IDENTITY_HEADER, IN_QUERY, Target
from trunkline.backends.openapi.plan import essence, is_json, is_text
from trunkline.egress import Response, resolve_link, retry_after
from trunkline.egress.urls import SECRET_NAME
from trunkline.errors import Problem
from trunkline.fairness import FREE_ANSWER, take_turn
from trunkline.protocol import IMAGE_TYPES, Json, decode_in_turns
from trunkline.wording import counted

LONGEST_ERROR = 4000
_NEXT_PAGE = re.compile(r'<([^<>]*)>[^<]*?;\s*rel\s*=\s*"?(?:[\w-]+ )*next\b', re.IGNORECASE)
_TELLING_HEADERS = ("Content-Type", "Content-Length", "Last-Modified", "ETag", "X-Total-Count")


def refusal(response: Response, target: Target) -> errors.UpstreamError | None:
    """Return the error for a refused credential, which a refresh or a new sign-in can cure."""
    if response.status == 401 and target.headers:
        return errors.Unauthorized()
    return errors.scope_demand(response)


async def result(response: Response, body: bytes, target: Target, *, changes: bool) -> Json:
    status, headers = response.status, response.headers
    if len(body) > FREE_ANSWER:
        await take_turn()
    if status >= 400:
        return _error(response, body, target, changes)
    if status >= 300:
        words = f"The service answered HTTP {status}, and the redirect was not followed."
        links = _link(response, target, headers.get("Location"), "Redirect")
        # For a change, only a 303 shows that the request succeeded.
        return {"content": [_text(words), *links], "isError": changes and status != 303}
    found = await _content(response, body, target)
    if next_page := _NEXT_PAGE.search(", ".join(headers.getall("Link", ()))[:8000]):
        found["content"] += _link(response, target, next_page[1], "Next page")
    if status in (201, 202):
        found["content"] += _link(response, target, headers.get("Location"), "Location")
    return found


async def _content(response: Response, body: bytes, target: Target) -> Json:
    headers = response.headers
    if not body:
        told = (
            f"{name}: {_printable(headers[name])}" for name in _TELLING_HEADERS if name in headers
        )
        return {"content": [_text("\n".join((f"HTTP {response.status}, with no body.", *told)))]}
    kind = _printable(essence(headers.get("Content-Type", ""))) or "application/octet-stream"
    is_file = "Content-Disposition" in headers
    words = _decoded(response, body) if is_text(kind) or "Content-Type" not in headers else None
    if words is not None:
        words = errors.redact(words, _keys(target))
        if is_json(kind):
            with suppress(Problem):
                value = await decode_in_turns(words.encode())
                structured = value if isinstance(value, dict) else {"result": value}
                return {"content": [_text(words)], "structuredContent": structured}
        if not is_file:
            return {"content": [_text(words)]}
    if words is None and (kind in IMAGE_TYPES or kind.startswith("audio/")):
        block = {"type": kind.partition("/")[0], "data": _base64(body), "mimeType": kind}
        return {"content": [block]}
    uri = errors.redact(response.url.partition("?")[0], errors.secrets_of(target))
    contents = {"blob": _base64(body)} if words is None else {"text": words}
    file = {"type": "resource", "resource": {"uri": uri, "mimeType": kind, **contents}}
    name = _header(response, "Content-Disposition").get_filename() or uri.rpartition("/")[2]
    about = f"The file {_printable(name)} ({kind}, {counted(len(body), 'byte')})."
    return {"content": [_text(about), file]}


def _error(response: Response, body: bytes, target: Target, changes: bool) -> Json:
    said = _decoded(response, body) or body.decode(errors="replace")
    said = errors.redact(said, errors.secrets_of(target)).strip()[:LONGEST_ERROR]
    lines = [f"HTTP {response.status}: {said}" if said else f"HTTP {response.status}"]
    if wait := retry_after(response.headers):
        lines.append(f"The service asks for a wait of {counted(wait, 'second')}.")
    if changes and response.status >= 500:
        lines.append("Check in the service whether anything changed before repeating this.")
    return {"content": [_text("\n".join(lines))], "isError": True}


def _link(response: Response, target: Target, link: str | None, name: str) -> list[Json]:
    """Return a link as a block of its own, which survives the cutting of a long answer."""
    with suppress(Problem):
        if link:
            uri = errors.redact(
                resolve_link(response.url, _printable(link, 8000)), errors.secrets_of(target)
            )
            return [{"type": "resource_link", "name": name, "uri": uri}]
    return []


def _decoded(response: Response, body: bytes) -> str | None:
    charset = None
    if ";" in response.headers.get("Content-Type", ""):
        charset = _header(response, "Content-Type").get_content_charset()
    try:
        words = body.decode(charset or "utf-8").removeprefix("\ufeff")
        words.encode()  # rejects lone surrogates, which some charsets can produce
    except (ValueError, LookupError):
        return None
    return words


def _header(response: Response, name: str) -> Message:
    message = Message()
    message[name] = _printable(response.headers.get(name, ""), 1000)
    return message


def _keys(target: Target) -> list[str]:
    """Return the secrets to redact from successful responses.

    Other fixed headers, such as a tenant id, may be real data in a response, so they are left out.
    """
    return [
        value.rpartition(" ")[2]
        for name, value in target.headers.items()
        if name.startswith(IN_QUERY) or name == IDENTITY_HEADER or SECRET_NAME.search(name)
    ]


def _printable(value: str, longest: int = 200) -> str:
    return "".join(filter(str.isprintable, value[:longest]))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _text(words: str) -> Json:
    return {"type": "text", "text": words}
