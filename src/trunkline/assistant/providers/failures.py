"""Why a model did not answer, in words that say what to do."""

import logging
import math
from collections.abc import Iterator

import httpx2
from pydantic_ai import exceptions as ai_errors

from trunkline.assistant.model import ASK_AN_ADMIN, ModelFailed, Rejected, TooLong
from trunkline.assistant.model_choice import ModelChoice
from trunkline.wording import counted

log = logging.getLogger(__name__)

WITHHELD = "The model's provider withheld the answer. Reword the message, or start a new chat."
BROKE_OFF = "The model's answer broke off or could not be read. Try again."
NO_ROOM = "The model used up the longest answer that it can write. Ask for less at once."
# Local servers answer 500 to an image that their model cannot take.
_REJECTIONS = (ai_errors.ModelRequestRejectedError, ai_errors.ModelServerError)


def explained(error: Exception, choice: ModelChoice) -> ModelFailed:
    status = error.status_code if isinstance(error, ai_errors.ModelHTTPError) else 0
    # Only the kind: a provider's text can quote the conversation.
    log.warning("The model did not answer: %s %s", type(error).__name__, status or "")
    detail = _provider_text(getattr(error, "body", None))
    detail = (detail.replace(choice.key, "…") if choice.key else detail)[:500]
    if isinstance(error, ai_errors.ModelContextWindowExceededError) or status == 413:
        return TooLong(
            "This is more than the model can take in at once. Ask for less, or start a new chat.",
            detail,
        )
    is_rejection = isinstance(error, _REJECTIONS) and not error.in_stream
    return (Rejected if is_rejection else ModelFailed)(_cause(error, status, choice), detail)


def _cause(error: Exception, status: int, choice: ModelChoice) -> str:
    if isinstance(error, ai_errors.ModelAuthenticationError) or status in (401, 403):
        return f"The model's provider did not accept the API key.{ASK_AN_ADMIN}"
    if isinstance(error, ai_errors.ModelQuotaExceededError) or status == 402:
        return "The account at the model's provider is out of credit or quota. Tell an admin."
    if isinstance(error, ai_errors.ModelNotFoundError) or status == 404:
        return f"There is no model called {choice.name} at that address.{ASK_AN_ADMIN}"
    if isinstance(error, ai_errors.ContentFilterError):
        return WITHHELD
    if isinstance(error, ai_errors.ModelRateLimitError):
        wait = counted(math.ceil((error.retry_after or 60) / 60), "minute")
        return f"The model's provider is limiting requests. Try again in {wait}."
    if status >= 500:
        return f"The model's provider is having trouble (HTTP {status}). Try again shortly."
    if status >= 400:
        return f"The model's provider refused the request (HTTP {status}).{ASK_AN_ADMIN}"
    if status >= 300:
        return f"The model's address redirects elsewhere, where the key is not sent.{ASK_AN_ADMIN}"
    for cause in _causes(error):
        if isinstance(cause, httpx2.TransportError):
            return f"The model could not be reached. {cause}"
    return BROKE_OFF


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _provider_text(body: object) -> str:
    match body:
        case {"error": inner} | {"message": inner} | [inner]:
            return _provider_text(inner)
    return body if isinstance(body, str) else ""
