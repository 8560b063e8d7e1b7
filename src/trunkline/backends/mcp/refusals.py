"""What an HTTP status other than success means, and whether the request may have run."""

import re
from contextlib import suppress

from trunkline import protocol
from trunkline.backends.mcp import errors
from trunkline.backends.mcp.replies import rpc_error
from trunkline.backends.mcp.target import Target, of_type
from trunkline.egress import Response, origin, resolve_link, retry_after
from trunkline.errors import Problem
from trunkline.protocol import decode_json

_ERROR_BODY_BYTES = 256 * 1024
_ABOUT_SESSION = re.compile(
    r"session.?id|(unknown|invalid|expired|no valid) session|not initiali[sz]ed"
    r"|session (not found|(has )?expired|(has been )?terminated)",
    re.IGNORECASE,
)
_ABOUT_DIALECT = re.compile(r"protocol.?version|_meta", re.IGNORECASE)
_SCOPE = re.compile(r'(?:^|[\s,])scope\s*=\s*(?:"([^"]*)"|([^\s,]+))', re.IGNORECASE)

_OF_ANOTHER_DIALECT = (400, 404, 405, 406, 415)
# Only these show that nothing ran. A host in front of a server can send others, such as 408, 424
# or 499, when that server fails in mid-call.
_ADVICE = {
    status: advice
    for statuses, advice in {
        _OF_ANOTHER_DIALECT: "Check the address: an MCP server's often ends in /mcp or /sse.",
        (402,): "Check the account's plan and billing at the provider.",
        (410,): "The provider has retired this address. Enter its new one.",
        (413, 414, 431): "The request is too large for it. Send less.",
        (421,): "It does not answer to this host name. Add the name to its allowed hosts.",
        (422, 426, 451): "Check that the address is that of an MCP server.",
    }.items()
    for status in statuses
}


async def refusal(response: Response, target: Target, *, in_session: bool) -> errors.UpstreamError:
    status = response.status
    if status < 400:
        return errors.Redirected(status, _advice_on_redirect(response, target.url))
    if error := _refusal_by_headers(response):
        return error
    body, message = b"", {}
    with suppress(Problem):
        body = await response.read(_ERROR_BODY_BYTES)
        message = of_type(dict, decode_json(body))
    refused = rpc_error(message, target)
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
    if status not in _ADVICE:
        return errors.ServerFailed(status)
    kind = errors.Misunderstood if status in _OF_ANOTHER_DIALECT else errors.Rejected
    return kind(f"The server turned the request away (HTTP {status}). {_ADVICE[status]}", status)


def _refusal_by_headers(response: Response) -> errors.UpstreamError | None:
    status, headers = response.status, response.headers
    challenge = ", ".join(headers.getall("WWW-Authenticate", ()))
    if status == 401:
        return errors.Unauthorized()
    if status == 403 and "insufficient_scope" in challenge:
        scope = _SCOPE.search(challenge)
        return errors.NeedsScope((scope[1] or scope[2] or "") if scope else "")
    if status == 403:
        return errors.Denied()
    if status == 407:
        return errors.Rejected("The proxy did not accept its user name and password.", status)
    if status == 429:
        return errors.RateLimited(retry_after(headers))
    return None


def _advice_on_redirect(response: Response, url: str) -> str:
    """It names an origin at most, since a path may hold a key."""
    with suppress(Problem):
        moved = resolve_link(response.url, response.headers.get("Location", ""))
        # A server behind a TLS proxy often names itself with http:// in such a redirect.
        old, new = (each.partition("://")[2].partition("?")[0] for each in (url, moved))
        if new == old + "/":
            return "Add a / to the end of the address's path."
        if old == new + "/":
            return "Take the / off the end of the address's path."
        if origin(moved) != origin(url):
            return (
                f"It leads to {origin(moved)}, where credentials do not follow. "
                "If it has moved, enter its new address."
            )
    return "If it has moved, enter its new address."


def suggests_another_dialect(error: errors.UpstreamError) -> bool:
    if isinstance(error, errors.ServerRefused):
        return error.code == protocol.UNSUPPORTED_VERSION or (
            not error.may_have_run and bool(_ABOUT_DIALECT.search(error.detail))
        )
    return isinstance(error, errors.Misunderstood)
