"""An OpenAPI connector's document: where it is, what it offers, and what an admin chose."""

import re
import zlib
from typing import Any

from msgspec import Struct

from trunkline.errors import Problem

LARGEST_DOCUMENT = 20 << 20
LARGEST_COMPRESSED = 2 << 20  # small, since an upload is loaded along with its connector
LONGEST_NAME = 128


class OperationEdit(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """An admin's changes to one operation. Parameters are named as the tool's arguments are."""

    name: str = ""
    description: str = ""
    hide: tuple[str, ...] = ()
    fixed: dict[str, str] = {}


class Operations(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Which operations become tools: those with one of these tags or names, or else all."""

    tags: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    edits: dict[str, OperationEdit] = {}

    def picks(self, name: str, tags: list[str]) -> bool:
        if not (self.tags or self.names) or name in self.names:
            return True
        return any(tag.casefold() == wanted.casefold() for tag in tags for wanted in self.tags)


class OpenApiSource(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A document, by its address or as uploaded, and the operations chosen from it."""

    address: str = ""
    upload: bytes = b""  # compressed
    operations: Operations = Operations()

    def __repr__(self) -> str:
        return "OpenApiSource(...)"  # The address may hold a key.

    def uploaded(self) -> bytes:
        try:
            return zlib.decompressobj().decompress(self.upload, LARGEST_DOCUMENT + 1)
        except zlib.error:
            raise Problem("The uploaded document is damaged. Upload it again.") from None


class Operation(Struct, kw_only=True):
    """One operation of a document. `problem` says why it cannot be used."""

    name: str
    method: str
    path: str
    summary: str = ""
    tags: list[str] = []
    picked: bool = False
    parameters: list[str] = []  # by the names of their arguments
    problem: str | None = None


class Survey(Struct, kw_only=True):
    """What a document offers. `urls` and `auth` are proposals."""

    title: str
    urls: list[str]
    auth: dict[str, Any]
    operations: list[Operation]


def compressed(document: bytes) -> bytes:
    """Compress an uploaded document for storing, or refuse one that is too large."""
    check_size(document)
    if len(packed := zlib.compress(document)) > LARGEST_COMPRESSED:
        raise Problem(
            f"The document is over {LARGEST_COMPRESSED >> 20} MB even when compressed, which is "
            "the most that is stored. Give its address instead."
        )
    return packed


def check_size(document: bytes) -> None:
    if len(document) > LARGEST_DOCUMENT:
        raise Problem(f"The document is over {LARGEST_DOCUMENT >> 20} MB, the most that is read.")


def operation_name(text: str) -> str:
    """Return the name that an `operationId` has here: `issues/create` is `issues_create`."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text[:1000]).strip("_")[:LONGEST_NAME]
