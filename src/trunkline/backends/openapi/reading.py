"""Fetch a connector's document and the files that it refers to, and convert it in a thread."""

import asyncio
import hashlib
from collections import OrderedDict

import msgspec

from trunkline.backends import errors
from trunkline.backends.interface import Target
from trunkline.backends.openapi.conversion import Conversion, convert
from trunkline.backends.openapi.document import Document
from trunkline.backends.openapi.requests import Request, with_credential
from trunkline.backends.openapi_source import LARGEST_DOCUMENT, OpenApiSource
from trunkline.egress import Egress, Reach, TooLarge, origin
from trunkline.errors import Problem
from trunkline.protocol import encode_json

MOST_FILES = 200
_REMEMBERED = 4
_ACCEPT = "application/json, application/yaml, */*;q=0.1"


class BadDocument(errors.UpstreamError):
    cause = "bad_answer"
    may_have_run = False

    def __init__(self, message: str) -> None:
        super().__init__(message, field="openapi")


# The latest conversions, as JSON, by the hash of all that went into them. Every account fetches
# the document for itself, and nearly all get the same one.
_remembered: OrderedDict[bytes, bytes] = OrderedDict()


class Reader:
    def __init__(self, egress: Egress) -> None:
        self._egress = egress

    async def read(self, target: Target) -> Conversion:
        """Read the target's document. Raises `BadDocument`, or the refusal of a credential."""
        try:
            async with asyncio.timeout(target.timeout):
                return await self._read(target, target.openapi or OpenApiSource())
        except TimeoutError:
            raise BadDocument("The document took too long to read. Try again later.") from None
        except errors.UpstreamError:
            raise
        except Problem as problem:
            raise BadDocument(problem.message) from None

    async def _read(self, target: Target, source: OpenApiSource) -> Conversion:
        if source.address:
            content, address = await self._fetch(target, source.address, target.reach)
        elif source.upload:
            content, address = await asyncio.to_thread(source.uploaded), ""
        else:
            raise Problem("Give the address of the API's OpenAPI document, or upload it.")
        key = await asyncio.to_thread(_digest, content, encode_json([address, source.operations]))
        if known := _remembered.get(key):
            return await asyncio.to_thread(msgspec.json.decode, known, type=Conversion)
        document = await asyncio.to_thread(Document, content, address)
        await self._add_files(target, document, LARGEST_DOCUMENT - len(content))
        conversion = await asyncio.to_thread(convert, document, source.operations)
        if len(document.files) == 1:
            _remembered[key] = await asyncio.to_thread(encode_json, conversion)
            if len(_remembered) > _REMEMBERED:
                _remembered.popitem(last=False)
        return conversion

    async def _add_files(self, target: Target, document: Document, room: int) -> None:
        """Fetch what the document refers to. A failure stops only the operations that need it."""
        # A document may refer to an internal host only if it came from an internal host itself.
        named_by = document.address or target.url
        reach = self._egress.reach_named_by(named_by, target.reach) if named_by else Reach.PUBLIC
        reaches = dict.fromkeys(document.missing, reach)
        while missing := document.missing:
            if len(document.files) > MOST_FILES + 1:
                raise Problem(f"The document refers to over {MOST_FILES} files. Bundle them.")
            address = missing[0]
            try:
                content, source = await self._fetch(target, address, reaches[address])
                room -= len(content)
                await asyncio.to_thread(document.add, address, content)
            except Problem as problem:
                document.files[address] = problem
                continue
            if room < 0:
                raise Problem(f"The document and its files are over {LARGEST_DOCUMENT >> 20} MB.")
            onward = self._egress.reach_named_by(source, reaches[address])
            reaches = dict.fromkeys(document.missing, onward) | reaches

    async def _fetch(self, target: Target, address: str, reach: Reach) -> tuple[bytes, str]:
        """Return a file and the address that it came from. Only the API gets the credential."""
        request = Request(address, {"Accept": _ACCEPT})
        is_own = bool(target.url) and origin(address) == origin(target.url)
        if is_own:
            request = with_credential(target, address, request.headers, [])
        try:
            fetched = await self._egress.fetch(
                "GET",
                request.url,
                reach=reach,
                headers=request.headers,
                timeout=target.timeout,
                max_bytes=LARGEST_DOCUMENT,
            )
        except TooLarge:
            limit = LARGEST_DOCUMENT >> 20
            raise Problem(f"The document is over {limit} MB, the most that is read.") from None
        if fetched.status in (401, 403) and is_own:
            raise errors.Unauthorized() if fetched.status == 401 else errors.Denied()
        if fetched.status != 200:
            needs_sign_in = fetched.status in (401, 403)
            advice = "Download it, and upload the file." if needs_sign_in else "Check the address."
            raise Problem(f"The document's address answers HTTP {fetched.status}. {advice}")
        # The query may now hold the credential, and references must not inherit that.
        return fetched.body, fetched.url.partition("?")[0]


def _digest(*parts: bytes) -> bytes:
    return b"".join(hashlib.sha256(part).digest() for part in parts)
