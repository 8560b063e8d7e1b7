"""How a tool's arguments become an HTTP request.

The plan is stored in the tool's definition, under `execution`, which assistants are not shown. So
a changed path or method is reviewed like a changed description, and until then calls follow the
plan that was accepted.
"""

from typing import Literal

from msgspec import Struct

Location = Literal["path", "query", "header", "cookie", "form"]
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
BODY = "body"


class Parameter(Struct, frozen=True, omit_defaults=True):
    """A parameter, or one field of a form."""

    name: str
    location: Location
    style: str = "form"
    explode: bool = True
    media_type: str = ""  # for a value that is sent as a document, and so has no style


class Body(Struct, frozen=True, omit_defaults=True):
    media_type: str
    is_file: bool = False
    files: tuple[str, ...] = ()  # the fields of a multipart form that are files
    fields: dict[str, Parameter] = {}  # the form fields that have a non-default encoding
    names: tuple[str, ...] = ()  # all the fields that a form declares


class Plan(Struct, frozen=True, omit_defaults=True):
    operation: str
    method: str
    path: str
    parameters: dict[str, Parameter] = {}  # by argument
    body: Body | None = None
    accept: str = "*/*"
    credentials: tuple[str, ...] = ()  # query parameters and cookies that no argument may set
    tags: list[str] = []


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def is_text(media_type: str) -> bool:
    endings = ("xml", "yaml", "json", "jsonl", "javascript", "graphql", "sql", "urlencoded")
    return media_type.startswith("text/") or media_type.endswith(endings)


def essence(content_type: str) -> str:
    """Return a media type without its parameters, in lower case."""
    return content_type.partition(";")[0].strip().lower()
