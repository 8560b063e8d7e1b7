"""Present a call that got no answer, as a tool result or as a JSON-RPC error."""

from trunkline.calls import Failed, NeedsConnection, answers
from trunkline.calls.call import Cause, NoAnswer, Waiting
from trunkline.policy import Reason
from trunkline.protocol import INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND, Json, RpcError

REASON, APPROVAL = "trunkline/reason", "trunkline/approval"
_NOT_FOUND = (INVALID_PARAMS, RESOURCE_NOT_FOUND)
_CALLERS_MISTAKES = (Reason.NO_ACCESS, Cause.INVALID_ARGUMENTS)


def without_answer(outcome: NoAnswer) -> Json:
    result: Json = {"content": [{"type": "text", "text": sentence(outcome)}]}
    if isinstance(outcome, Failed) and outcome.server_error:
        result["content"].append({"type": "text", "text": outcome.server_error["message"]})
        result = answers.with_notice(result, outcome.connector_name)
    return result | {"isError": True, "_meta": meta(outcome)}


def error(outcome: NoAnswer) -> RpcError:
    """Return the outcome as an error, for the methods whose results have no `isError`."""
    theirs = outcome.server_error if isinstance(outcome, Failed) else None
    is_unknown = theirs["code"] in _NOT_FOUND if theirs else outcome.reason in _CALLERS_MISTAKES
    message = " ".join(block["text"] for block in without_answer(outcome)["content"])
    code = INVALID_PARAMS if is_unknown else INTERNAL_ERROR
    return RpcError(code, message, {"_meta": meta(outcome)})


def meta(outcome: NoAnswer) -> Json:
    waits = {APPROVAL: outcome.id} if isinstance(outcome, Waiting) else {}
    return {REASON: outcome.reason, **waits}


def sentence(outcome: NoAnswer) -> str:
    """Return the outcome's message, followed by any link and next step."""
    if isinstance(outcome, NeedsConnection) and outcome.url:
        return f"{outcome.message} Give the person this link: {outcome.url}"
    if isinstance(outcome, Waiting):
        link = f" Give them this link: {outcome.url} ." if outcome.url else ""
        step = f'Then call resume_call with id "{outcome.id}", or repeat this call unchanged.'
        return f"{outcome.message}{link} {step}"
    return outcome.message
