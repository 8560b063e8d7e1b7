"""Who gets in: a live token for this address, and never another site's page."""

from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from trunkline.calls import CallerContext
from trunkline.core import Core
from trunkline.egress.addresses import LOOPBACK_NAMES
from trunkline.gateway.exchange import Exchange, HttpError


async def admit(core: Core, exchange: Exchange, connector: str | None) -> CallerContext:
    token = exchange.bearer()
    context = await core.pipeline.authenticate(token) if token else None
    system = context.settings if context else await core.settings()
    origin = exchange.header(b"origin")
    if origin is not None and not _is_own(origin, system.public_url):
        raise HttpError(403, "Requests from other sites' pages are refused.")
    if context is None or context.caller.only_connector not in (None, connector):
        raise _unauthorized(system.public_url, exchange.scope["path"], had_token=bool(token))
    if connector:
        context.caller = replace(context.caller, only_connector=connector)
    return context


def _is_own(origin: str, public_url: str) -> bool:
    """A page that reached this node by rebinding a name of its own has that name as its origin."""
    try:
        hosts = urlsplit(origin).hostname, urlsplit(public_url).hostname
    except ValueError:
        return False
    return origin == public_url or all(host in LOOPBACK_NAMES for host in hosts)


def _unauthorized(public_url: str, path: str, *, had_token: bool) -> HttpError:
    metadata = f"{public_url}/.well-known/oauth-protected-resource{quote(path)}"
    challenge = f'Bearer resource_metadata="{metadata}"'
    message = "Sign in, or send a token from Settings › MCP clients as `Authorization: Bearer`."
    if had_token:
        challenge += ', error="invalid_token"'
        message = "The token is wrong, expired, revoked, or for another address. " + message
    return HttpError(401, message, [(b"www-authenticate", challenge.encode())])
