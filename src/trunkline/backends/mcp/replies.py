"""Reading what a server sent back: a result, or the error that it amounts to."""

from typing import Any

from trunkline import protocol
from trunkline.backends.mcp import errors
from trunkline.backends.mcp.target import Target, of_type
from trunkline.egress.url_keys import keys_in
from trunkline.errors import Problem
from trunkline.protocol import Json, decode_json


def messages_in(data: bytes) -> list[Json]:
    try:
        value = decode_json(data)
    except (protocol.TooDeep, protocol.TooManyContainers) as limit:
        raise errors.TooLarge(f"{limit.message} Ask the server for less.") from None
    except Problem:
        raise errors.Nonsense("sent something that is not JSON") from None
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
    raise rpc_error(message, target) or errors.Nonsense("sent neither a result nor an error")


def rpc_error(message: Json, target: Target) -> errors.ServerRefused | None:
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
