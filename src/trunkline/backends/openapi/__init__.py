"""The OpenAPI backend: list a REST API's operations as tools, and call them over HTTP.

`reading` fetches a document, `conversion` makes a tool of each operation, `requests` turns a
call into a request, and `replies` turns the response into a result.
"""

import asyncio
import re
from time import monotonic

import msgspec

from trunkline.backends import errors
from trunkline.backends.interface import (
    OPENAPI,
    RequestOptions,
    ServerDescription,
    Target,
    ToolCall,
)
from trunkline.backends.mcp import MAX_LISTED
from trunkline.backends.openapi import replies, requests
from trunkline.backends.openapi.conversion import Conversion
from trunkline.backends.openapi.plan import Plan
from trunkline.backends.openapi.reading import BadDocument, Reader
from trunkline.backends.openapi_source import Operations
from trunkline.egress import MAX_ANSWER_BYTES, Egress, EgressError
from trunkline.protocol import METHOD_NOT_FOUND, Json

# Paths that return the current user. A GET of such a path tests a credential without side effects.
_WHO_AM_I = re.compile(r"(/api)?(/v?[\d.]+)?/(user|whoami|myself|(users?/)?me)/?")


class OpenApiBackend:
    """Implements `Backend` for REST APIs that have an OpenAPI document."""

    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._reader = Reader(egress)
        self._described: tuple[Target, Conversion] | None = None  # for the `list` that follows

    async def describe(self, target: Target) -> ServerDescription:
        """Read the document, and check that the API itself answers."""
        conversion = await self._read(target)
        await self._try_api(target, conversion.tools)
        self._described = target, conversion
        return ServerDescription(OPENAPI, title=conversion.survey.title, capabilities={"tools": {}})

    async def _try_api(self, target: Target, tools: list[Json]) -> None:
        """Check with one GET that the API is reachable.

        Any response passes, except a 401 from a current-user path, which shows a bad credential.
        """
        for tool in tools if target.headers else ():
            plan = tool["execution"]["http"]
            takes_nothing = plan["method"] == "GET" and not tool["inputSchema"]["required"]
            if takes_nothing and _WHO_AM_I.fullmatch(plan["path"]):
                probe = Plan("", "GET", plan["path"])
                break
        else:
            probe = Plan("", "GET", "/")
        request = requests.build(target, probe, {}, None)
        try:
            async with asyncio.timeout(target.timeout):
                response = await self._egress.send(
                    "GET", request.url, target.reach, request.headers, follow_redirects=False
                )
        except (EgressError, TimeoutError) as error:
            raise _explained(error, target, sent=False) from None
        response.close(nearly_over=True)
        if response.status == 401 and probe.path != "/":
            raise errors.Unauthorized()

    async def _read(self, target: Target) -> Conversion:
        conversion = await self._reader.read(target)
        if len(conversion.tools) > MAX_LISTED:
            raise BadDocument(f"That is more than {MAX_LISTED:,} operations. Pick fewer.")
        return conversion

    async def list(self, target: Target, kind: str) -> list[Json]:
        if kind != "tools":
            return []
        described, self._described = self._described, None
        if described and described[0] is target:
            return described[1].tools
        return (await self._read(target)).tools

    async def call(self, target: Target, tool: ToolCall, options: RequestOptions) -> Json:
        if (plan := tool.cache.get(Plan)) is None:
            plan = tool.cache[Plan] = msgspec.convert(tool.definition["execution"]["http"], Plan)
        # An admin's choices apply at once, though an account's list may not be read again yet.
        chosen = target.openapi.operations if target.openapi else Operations()
        if not chosen.picks(plan.operation, plan.tags):
            raise errors.Rejected("An admin has taken this operation out of the connector.", 404)
        edit = chosen.edits.get(plan.operation)
        url, headers, body = requests.build(target, plan, tool.arguments, edit)
        delivery, repeatable = options.delivery, options.repeatable
        if options.confirm and monotonic() > options.confirm.due:
            await options.confirm.check()
        try:
            async with asyncio.timeout(target.timeout - options.time_spent):
                response = await self._egress.send(
                    plan.method, url, target.reach, headers, body, repeatable, delivery.mark_sent
                )
                with response:
                    if refusal := replies.refusal(response, target):
                        delivery.sent = False
                        raise refusal
                    content = await response.read(MAX_ANSWER_BYTES)
        except (EgressError, TimeoutError) as error:
            explained = _explained(error, target, sent=delivery.sent)
            if delivery.sent and not repeatable:
                explained.drop_advice()
            raise explained from None
        delivery.sent, delivery.answered = False, True
        return await replies.result(response, content, target, changes=not repeatable)

    async def read(
        self, target: Target, method: str, params: Json, options: RequestOptions
    ) -> Json:
        raise errors.ServerRefused(METHOD_NOT_FOUND, "A REST API has no resources or prompts.")

    def may_elicit(self, connector_id: str) -> bool:
        return False

    async def forget(self, connector_id: str, session_key: str | None = None) -> None:
        """There are no sessions to end."""

    async def close(self) -> None:
        self._described = None


def _explained(error: Exception, target: Target, *, sent: bool) -> errors.UpstreamError:
    explained: errors.UpstreamError
    if isinstance(error, EgressError):
        explained = errors.NetworkFailed(error)
    else:
        explained = errors.TimedOut(target.timeout, sent=sent)
    explained.may_have_run = sent
    return explained
