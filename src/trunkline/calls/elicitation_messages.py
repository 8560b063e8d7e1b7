"""Validate a server's elicitation requests, and a person's responses to them."""

import re
from typing import Any

from trunkline.calls.arguments import ArgumentCheck
from trunkline.errors import Problem
from trunkline.protocol import Json, encode_json

ACCEPTED = {"action": "accept"}
DECLINED = {"action": "decline"}
CANCELLED = {"action": "cancel"}
MOST_REQUESTS = 20
LONGEST_REQUEST = 100_000
WEB_ADDRESS = re.compile(r"https?://[^\s\\]+", re.I)


def from_requests(requests: Any) -> dict[str, Json]:
    """Read the elicitations in a modern server's `inputRequests`."""
    if not isinstance(requests, dict) or len(requests) > MOST_REQUESTS:
        raise _invalid_request()
    found = {}
    for key, request in requests.items():
        if not isinstance(request, dict) or request.get("method") != "elicitation/create":
            raise Problem("The server asked for sampling or roots, which Trunkline does not offer.")
        found[key] = checked_request(request.get("params"))
    return found


def from_url_error(data: Any) -> dict[str, Json]:
    """Read the elicitations in a legacy server's "URL elicitation required" error."""
    match data:
        case {"elicitations": [*asked]} if 0 < len(asked) <= MOST_REQUESTS:
            found = {f"page-{n}": checked_request(params) for n, params in enumerate(asked, 1)}
            if all(request["mode"] == "url" for request in found.values()):
                return found
    raise _invalid_request()


def checked_request(params: Any) -> Json:
    """Keep the fields of an elicitation that we know. Its URL must be safe to show as a link."""
    if len(encode_json(params)) <= LONGEST_REQUEST:
        match params:
            case {"mode": "url", "message": str(text), "url": str(url)}:
                if WEB_ADDRESS.fullmatch(url):
                    return {"mode": "url", "message": text, "url": url}
            case {"message": str(text), "requestedSchema": {"properties": dict(fields)} as schema}:
                if all(isinstance(field, dict) for field in fields.values()):
                    return {"mode": "form", "message": text, "requestedSchema": schema}
    raise _invalid_request()


def checked_responses(asked: dict[str, Json], responses: Json) -> Json:
    return {key: _checked_response(request, responses.get(key)) for key, request in asked.items()}


def _checked_response(request: Json, response: Any) -> Json:
    action = response.get("action") if isinstance(response, dict) else None
    if action not in ("accept", "decline", "cancel"):
        raise Problem("Each question needs an answer whose action is accept, decline or cancel.")
    if action != "accept" or request["mode"] == "url":
        return {"action": action}
    schema, content = request["requestedSchema"], response.get("content") or {}
    if isinstance(content, dict):
        fields = schema["properties"].items()
        defaults = {name: field["default"] for name, field in fields if "default" in field}
        content = defaults | {name: content[name] for name, _ in fields if name in content}
    if problem := ArgumentCheck(schema).problem(content):
        raise Problem(problem.replace("arguments", "answer", 1))
    return {"action": action, "content": content}


def _invalid_request() -> Problem:
    return Problem("The server asked a question that is not valid MCP. Tell whoever runs it.")
