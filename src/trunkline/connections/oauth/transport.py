"""Send the SDK's OAuth requests through `egress`, so that the address guard applies to them."""

import contextlib
from typing import Any
from urllib.parse import parse_qsl

import httpx2
import msgspec

from trunkline.connections.oauth import Profile
from trunkline.egress import Egress, origin, retry_after
from trunkline.errors import Problem

LONGEST_REPLY = 256 * 1024


class EgressTransport(httpx2.AsyncBaseTransport):
    def __init__(self, egress: Egress, profile: Profile) -> None:
        self.egress = egress
        self.profile = profile

    def client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=self, trust_env=False, timeout=15)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            reach = self.profile.reach_of(self.egress, str(request.url))
        except Problem as problem:
            raise httpx2.ConnectError(problem.message) from None
        if self.profile.fixed_headers and origin(str(request.url)) == origin(self.profile.url):
            for name, value in self.profile.fixed_headers.items():
                request.headers.setdefault(name, value)  # redirects stay within the origin
        return await self.egress.httpx_client(reach).send(request, stream=True)


class TokenTransport(EgressTransport):
    """A transport that turns form-encoded and nested token replies into standard JSON."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await super().handle_async_request(request)
        content = await read(response)
        reply = json_object(content)
        if "form-urlencoded" in response.headers.get("Content-Type", "") and not reply:
            reply = dict(parse_qsl(content.decode(errors="replace")))
        nested = reply.get(self.profile.facts.token_nested_under or "authed_user")
        if isinstance(nested, dict) and not reply.get("access_token"):
            reply |= nested
        wait = retry_after(response.headers)
        headers = {"Retry-After": str(wait)} if wait else {}
        return httpx2.Response(response.status_code, headers=headers, json=reply)


async def read(response: httpx2.Response) -> bytes:
    content = b""
    async with contextlib.aclosing(response):
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > LONGEST_REPLY:
                raise httpx2.ReadError("Its answer is too long.")
    return content


def json_object(content: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(content.decode("utf-8-sig", "replace"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}
