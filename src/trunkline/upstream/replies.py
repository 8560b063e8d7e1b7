"""Reading what a server sent back: a result, or the error that it amounts to."""

import re
from contextlib import suppress
from typing import Any

from trunkline import protocol
from trunkline.egress import Response
from trunkline.egress.url_keys import keys_in
from trunkline.errors import Problem
from trunkline.protocol import Json, decode_json
from trunkline.upstream import errors
from trunkline.upstream.target import Target, of_type

_ERROR_BODY_BYTES = 256 * 1024
_ABOUT_SESSION = re.compile(
    r"session.?id|(unknown|invalid|expired|no valid) session|not initiali[sz]ed"
    r"|session (not found|(has )?expired|(has been )?terminated)",
    re.IGNORECASE,
)
_ABOUT_DIALECT = re.compile(r"protocol.?version|_meta", re.IGNORECASE)
_SCOPE = re.compile(r'(?:^|[\s,])scope\s*=\s*(?:"([^"]*)"|([^\s,]+))', re.IGNORECASE)


def messages_in(data: bytes) -> list[Json]:
    try:
        value = decode_json(data)
    except protocol.TooManyContainers as problem:
        raise errors.TooLarge(f"The answer is too large. {problem.message} Ask for less.") from None
    except Problem:
        raise errors.Nonsense("sent something that is not JSON, or is nested too deep") from None
    if isinstance(value, dict):
        return [value]
    if isinstance(value, list) and all(isinstance(message, dict) for message in value):
        return value  # A batch, as 2025-03-26 allows.
    raise errors.Nonsense("sent JSON that is not an MCP message")


def answers(message: Json, request_id: int) -> bool:
    """An error without an id is about the request that it came back on."""
    if "method" in message:
        return False
    found = message.get("id")
    return found == request_id or (found is None and "error" in message)


def result_of(message: Json, target: Target) -> Json:
    result = message.get("result")
    if isinstance(result, dict) and not message.get("error"):
        return _without(_secrets(target), result) if result.get("isError") else result
    raise _rpc_error(message, target) or errors.Nonsense("sent neither a result nor an error")


def _rpc_error(message: Json, target: Target) -> errors.ServerRefused | None:
    error = message.get("error")
    if not isinstance(error, dict) or not isinstance(code := error.get("code"), int):
        return None
    secrets = _secrets(target)
    detail = _without(secrets, of_type(str, error.get("message")))
    return errors.ServerRefused(code, detail, _without(secrets, error.get("data")))


def _secrets(target: Target) -> list[str]:
    """Servers quote a key that they dislike, and a shared key is not the caller's to see."""
    words = [word for value in target.headers.values() for word in value.split()]
    return [word for word in (*words, *keys_in(target.url)) if len(word) > 7]


def _without(secrets: list[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without(secrets, inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_without(secrets, inner) for inner in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, "[hidden]")
    return value


async def refusal(response: Response, target: Target, *, in_session: bool) -> errors.UpstreamError:
    """The error for an answer whose status is not a success."""
    status = response.status
    if error := _refusal_by_status(response):
        return error
    body, message = b"", {}
    with suppress(Problem):
        body = await response.read(_ERROR_BODY_BYTES)
        message = of_type(dict, decode_json(body))
    refused = _rpc_error(message, target)
    # An error that carries the request's id comes from the handler, which may have begun its work.
    handled = refused is not None and isinstance(message.get("id"), int)
    if status >= 500:
        failure = refused if refused and handled else errors.ServerFailed(status)
        failure.may_have_run = True
        return failure
    text = refused.detail if refused else body.decode(errors="replace")
    if refused and handled and refused.may_have_run and status != 404:
        return refused
    if in_session and (
        (status == 404 and not handled) or (status in (400, 404) and _ABOUT_SESSION.search(text))
    ):
        return errors.SessionLost(status)
    if refused and (handled or refused.code == protocol.UNSUPPORTED_VERSION):
        return refused
    kind = errors.Misunderstood if status in (400, 404, 405, 406, 415) else errors.Rejected
    return kind(
        f"The server turned the request away (HTTP {status}). "
        "Check the address: an MCP server's often ends in /mcp or /sse.",
        status,
    )


def _refusal_by_status(response: Response) -> errors.UpstreamError | None:
    status, headers = response.status, response.headers
    challenge = ", ".join(headers.getall("WWW-Authenticate", ()))
    if status == 401:
        return errors.Unauthorized(challenge)
    if status == 403 and "insufficient_scope" in challenge:
        scope = _SCOPE.search(challenge)
        return errors.NeedsScope((scope[1] or scope[2] or "") if scope else "", challenge)
    if status == 403:
        return errors.Denied()
    if status == 407:
        return errors.Rejected("The proxy did not accept its user name and password.", status)
    if status == 429:
        seconds = headers.get("Retry-After", "")
        return errors.RateLimited(int(seconds) if re.fullmatch("[0-9]{1,6}", seconds) else None)
    if status < 400:
        moved = errors.Rejected(
            f"The server redirects elsewhere (HTTP {status}), where credentials do not follow. "
            "If it has moved, enter its new address.",
            status,
        )
        moved.cause = "redirected"
        moved.may_have_run = status in (302, 303)  # These also follow a change that was made.
        return moved
    return None


def suggests_another_dialect(error: errors.UpstreamError) -> bool:
    if isinstance(error, errors.ServerRefused):
        return error.code == protocol.UNSUPPORTED_VERSION or (
            not error.may_have_run and bool(_ABOUT_DIALECT.search(error.detail))
        )
    return isinstance(error, errors.Misunderstood)
