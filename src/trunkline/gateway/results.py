"""A pipeline outcome as an MCP result."""

from msgspec.structs import replace

from trunkline.calls import Answer, Failed, NeedsConnection, answers
from trunkline.calls.outcomes import Cause, NoAnswer, Waiting
from trunkline.gateway.requests import Request
from trunkline.policy import Reason
from trunkline.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    RESOURCE_NOT_FOUND,
    Json,
    RpcError,
    downgrade_result,
)

REASON, APPROVAL = "trunkline/reason", "trunkline/approval"
_NOT_FOUND = (INVALID_PARAMS, RESOURCE_NOT_FOUND)
_CALLERS_MISTAKES = (Reason.NO_ACCESS, Cause.INVALID_ARGUMENTS)


def text(words: str) -> Json:
    return {"content": [{"type": "text", "text": words}]}


def of_answer(request: Request, answer: Answer) -> Json:
    result = downgrade_result(answer.result, request.client.revision)
    return answers.with_notice(result, answer.connector_name)


def as_tool_answer(answer: Answer) -> Answer:
    """`resume_call` is a tool, though what waited may be the reading of a resource or a prompt."""
    result = answer.result
    if "content" in result:
        return answer
    blocks = [{"type": "resource", "resource": part} for part in result.get("contents", ())]
    blocks += [message["content"] for message in result.get("messages", ())]
    return replace(answer, result={"content": blocks})


def without_answer(outcome: NoAnswer) -> Json:
    result = text(sentence(outcome))
    if isinstance(outcome, Failed) and outcome.server_error:
        result["content"] += text(outcome.server_error["message"])["content"]
        result = answers.with_notice(result, outcome.connector_name)
    return result | {"isError": True, "_meta": meta(outcome)}


def error(outcome: NoAnswer) -> RpcError:
    """The same, for a method whose result has no way to say that it failed."""
    theirs = outcome.server_error if isinstance(outcome, Failed) else None
    is_unknown = theirs["code"] in _NOT_FOUND if theirs else outcome.reason in _CALLERS_MISTAKES
    message = " ".join(block["text"] for block in without_answer(outcome)["content"])
    code = INVALID_PARAMS if is_unknown else INTERNAL_ERROR
    return RpcError(code, message, {"_meta": meta(outcome)})


def meta(outcome: NoAnswer) -> Json:
    waits = {APPROVAL: outcome.id} if isinstance(outcome, Waiting) else {}
    return {REASON: outcome.reason, **waits}


def sentence(outcome: NoAnswer) -> str:
    """The outcome's message, with the link and the next step where there are some."""
    if isinstance(outcome, NeedsConnection) and outcome.url:
        return f"{outcome.message} Give the person this link: {outcome.url}"
    if isinstance(outcome, Waiting):
        link = f" Give them this link: {outcome.url} ." if outcome.url else ""
        step = f'Then call resume_call with id "{outcome.id}", or repeat this call unchanged.'
        return f"{outcome.message}{link} {step}"
    return outcome.message
