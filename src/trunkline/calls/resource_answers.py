"""Check and cut a server's lists, resources, prompts and completions, as is done for tools."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple, Required, TypedDict

import msgspec

from trunkline.calls.answers import checked, cut, cut_contents, unforged
from trunkline.errors import Problem
from trunkline.protocol import Json, encode_json

MOST_COMPLETIONS = 100


class _Named(TypedDict, total=False):
    name: Required[str]
    title: str
    description: str


class _Hints(TypedDict, total=False):
    audience: list[Literal["user", "assistant"]]
    priority: float
    lastModified: str


class _Readable(_Named, total=False):
    mimeType: str
    annotations: _Hints
    _meta: Json


class _Resource(_Readable, total=False):
    uri: Required[str]
    size: int


class _Template(_Readable):
    uriTemplate: str


class _Argument(_Named, total=False):
    required: bool


class _Prompt(_Named, total=False):
    arguments: list[_Argument]


class _Message(TypedDict):
    role: Literal["user", "assistant"]
    content: Json


class _FilledPrompt(TypedDict, total=False):
    description: str
    messages: Required[list[_Message]]


class _Completion(TypedDict, total=False):
    values: Required[list[str]]
    total: int
    hasMore: bool


class Listed(NamedTuple):
    key: str
    shape: type


LISTS = {
    "resources/list": Listed("resources", _Resource),
    "resources/templates/list": Listed("resourceTemplates", _Template),
    "prompts/list": Listed("prompts", _Prompt),
}


def shaped(method: str, result: Json, longest: int) -> Json:
    if method == "resources/read":
        return {"contents": cut_contents(result, longest)["contents"]}
    if method == "prompts/get":
        return _prompt(result, longest)
    if method == "completion/complete":
        return {"completion": _completion(result.get("completion"), longest)}
    key, shape = LISTS[method]
    return {key: _entries(result[key], shape, longest)}


def _entries(entries: list[Json], shape: type, longest: int) -> list[Json]:
    """Keep the well-formed entries of a list.

    One malformed entry would make a client refuse the whole list, other servers' part too.
    """
    kept = []
    for entry in entries:
        with suppress(Problem):
            if len(encode_json(known := unforged(_known(entry, shape)))) <= longest:
                kept.append(known)
    return kept


def _prompt(result: Json, longest: int) -> Json:
    prompt = _known(result, _FilledPrompt)
    # Cutting can drop or add blocks, so store each message's role in its block meanwhile.
    blocks = [message["content"] | {"role": message["role"]} for message in prompt["messages"]]
    kept = cut(checked({"content": blocks}), longest, has_output_schema=False)
    prompt["messages"] = [{"role": b.pop("role", "user"), "content": b} for b in kept["content"]]
    if "description" in prompt:
        prompt["description"] = prompt["description"][:longest]
    return prompt


def _completion(offered: Any, room: int) -> Json:
    completion = _known(offered, _Completion)
    values = completion["values"]
    kept = [value for value in values[:MOST_COMPLETIONS] if (room := room - len(value)) >= 0]
    return completion if kept == values else completion | {"values": kept, "hasMore": True}


def _known(value: Any, shape: type) -> Json:
    """Keep only the fields that `shape` names. A null counts as a field that was left out."""
    try:
        known: Json = msgspec.convert(_without_nulls(value), shape)
    except msgspec.ValidationError:
        raise Problem("The server's answer is not valid MCP. Tell whoever runs it.") from None
    return known


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
