"""A broker outcome as an MCP result."""

from trunkline.broker import Answer, Failed, NeedsConnection, Outcome, answers
from trunkline.broker.outcomes import NoAnswer, Waiting
from trunkline.gateway.requests import Request
from trunkline.protocol import Json, downgrade_result

REASON, APPROVAL = "trunkline/reason", "trunkline/approval"


def text(words: str) -> Json:
    return {"content": [{"type": "text", "text": words}]}


def of_tool(request: Request, outcome: Outcome) -> Json:
    if isinstance(outcome, Answer):
        result = downgrade_result(outcome.result, request.client.revision)
        return answers.with_notice(result, outcome.connector_name)
    result = text(sentence(outcome))
    if isinstance(outcome, Failed) and outcome.server_error:
        result["content"] += text(outcome.server_error["message"])["content"]
        result = answers.with_notice(result, outcome.connector_name)
    return result | {"isError": True, "_meta": meta(outcome)}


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
