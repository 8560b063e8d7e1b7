"""Send one streamed request to a model's provider, and translate its answer or its error.

This is the only module that imports pydantic-ai, so it is itself imported on first use.
"""

import asyncio
import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import get_args

import httpx2
from pydantic import BaseModel, TypeAdapter
from pydantic_ai import exceptions as ai_errors
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from trunkline.assistant.entra import EntraToken
from trunkline.assistant.events import Answered, Request
from trunkline.assistant.model_choice import ASK_AN_ADMIN, ModelChoice
from trunkline.assistant.prompts import ModelFailed, Prompt, Rejected, Result, TooLong
from trunkline.assistant.schemas import Api
from trunkline.errors import Problem
from trunkline.protocol import Json, decode_json, encode_json
from trunkline.store import new_id
from trunkline.wording import counted

os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"


SILENCE_SECONDS = 300  # a local model can read a long prompt for minutes before its first word
_HEADERS = {"host", "accept", "content-type", "content-length", "user-agent"}
_HEADERS |= {"anthropic-version", "anthropic-beta"}
_KEY_HEADER = {"anthropic": "x-api-key", "gemini": "x-goog-api-key", "azure": "api-key"}
_UNUSED = "unused"  # a dummy API key, or the SDKs would look for one in the environment


LONGEST_ANSWER = 200_000
LONGEST_UNSHOWN = 1_000_000  # reasoning and tool calls
_TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_OTHER_WORDS_FOR_STOP = ("eos", "eos_token")  # of some OpenAI-compatible servers, such as Together
_RESPONSE = TypeAdapter(ai.ModelResponse)
WITHHELD = "The model's provider withheld the answer. Reword the message, or start a new chat."
BROKE_OFF = "The model's answer broke off or could not be read. Try again."
NO_ROOM = "The model used up the longest answer that it can write. Ask for less at once."
# Local servers answer 500 to an image that their model cannot take.
_REJECTIONS = (ai_errors.ModelRequestRejectedError, ai_errors.ModelServerError)
# How servers say that a prompt does not fit, where pydantic-ai does not recognise it.
_OVERFLOW = re.compile(
    r"exceed_context_size|exceeds the available context|context size has been exceeded"  # llama.cpp
    r"|ContextWindowExceeded"  # LiteLLM
    r"|input token count.{0,40}exceeds the maximum"  # Gemini
    r"|maximum (context|model) length|context length of only"  # vLLM, Mistral, LM Studio
    r"|(input|prompt) is too long",  # Bedrock
    re.I,
)
_OPENAI_NAME = re.compile(r"gpt-\d|o\d|chatgpt-")  # pydantic-ai knows which of these reason
_NO_ANSWER = "[No answer was given to this.]"


class Client:
    def __init__(
        self, choice: ModelChoice, http: httpx2.AsyncClient, token: EntraToken | None = None
    ) -> None:
        self._choice, self._token = choice, token
        _send_own_headers_only(choice, http, token)
        self._model = _build_model(choice, http)
        # A custom deployment name does not reveal whether the model reasons. Ask for encrypted
        # reasoning, and fall back to `_without_reasoning` if the API rejects that.
        self._without_reasoning: Model | None = None
        if choice.api in ("openai", "azure") and not _OPENAI_NAME.match(choice.name):
            self._without_reasoning = self._model
            self._model = _responses(choice, http, replay_reasoning=True)

    async def respond(self, prompt: Prompt, on_text: Callable[[str], None]) -> Answered:
        """Stream one answer. Raises `ModelFailed` unless it has text or whole tool calls."""
        if self._token:
            await self._token.refresh_if_due()
        secret = self._token.value if self._token else self._choice.key
        try:
            response = await self._stream(prompt, on_text)
            for call in response.tool_calls:
                # An API refuses every later request whose history holds a name like `a.b`.
                if not _TOOL_NAME.fullmatch(call.tool_name):
                    call.tool_name = "misnamed_tool"
            original = _RESPONSE.dump_json(response).decode()
        except ModelFailed:
            raise
        except Exception as error:
            if self._token and _refuses_credential(error):
                self._token.expire()
            raise _as_model_failure(error, self._choice, secret) from None
        text = "".join(part.content for part in response.parts if isinstance(part, ai.TextPart))
        match _ending(response):
            case "content_filter":
                raise ModelFailed(WITHHELD)
            case "error" | None:
                raise ModelFailed(BROKE_OFF)
            case "length" if text.strip():  # drop the tool calls, which may be truncated
                return Answered(text, cut_short=True)
            case "length":
                raise ModelFailed(NO_ROOM)
        requests = tuple(_request(call, prompt) for call in response.tool_calls)
        if not (text.strip() or requests):
            raise ModelFailed("The model gave an empty answer. Try again.")
        return Answered(text, requests, original)

    async def _stream(self, prompt: Prompt, on_text: Callable[[str], None]) -> ai.ModelResponse:
        try:
            return await self._stream_from(self._model, prompt, on_text)
        except ai_errors.ModelHTTPError as error:
            cannot_reason = re.search("encrypted.content", str(error.body), re.I)
            if not (self._without_reasoning and error.status_code == 400 and cannot_reason):
                raise
        response = await self._stream_from(self._without_reasoning, prompt, on_text)
        if not any(isinstance(part, ai.ThinkingPart) for part in response.parts):
            self._model = self._without_reasoning
        return response

    async def _stream_from(
        self, model: Model, prompt: Prompt, on_text: Callable[[str], None]
    ) -> ai.ModelResponse:
        tools = [
            ToolDefinition(
                name=name,
                description=tool.description,
                parameters_json_schema=tool.adapted.schema,
                strict=False,
            )
            for name, tool in prompt.tools.items()
        ]
        parameters = ModelRequestParameters(
            function_tools=tools, instruction_parts=[ai.InstructionPart(prompt.instructions)]
        )
        async with model_request_stream(
            model, _history(prompt), model_request_parameters=parameters, instrument=False
        ) as stream:
            shown = unshown = 0
            async for event in stream:
                if text := _text_of(event):
                    on_text(text.encode(errors="replace").decode())  # replaces lone surrogates
                shown, unshown = shown + len(text), unshown + _unshown_length(event)
                if shown > LONGEST_ANSWER or unshown > LONGEST_UNSHOWN:
                    raise ModelFailed(
                        f"The model was stopped after {shown + unshown:,} characters."
                    )
            return stream.get()


def _ending(response: ai.ModelResponse) -> ai.FinishReason | None:
    as_sent = (response.provider_details or {}).get("finish_reason")
    return "stop" if as_sent in _OTHER_WORDS_FOR_STOP else response.finish_reason


def _text_of(event: ai.ModelResponseStreamEvent) -> str:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            return text
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return text
    return ""


def _unshown_length(event: ai.ModelResponseStreamEvent) -> int:
    match event:
        case (
            ai.PartStartEvent(part=ai.ToolCallPart(args=more) | ai.ThinkingPart(content=more))
            | ai.PartDeltaEvent(delta=ai.ToolCallPartDelta(args_delta=more))
            | ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=more))
        ):
            return len(str(more))
    return 0


def _history(prompt: Prompt) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    for message in prompt.messages:
        if isinstance(message, Answered):
            history.append(
                _RESPONSE.validate_json(message.original)
                if message.original
                else ai.ModelResponse([ai.TextPart(message.text)])
            )
            continue
        part: ai.ModelRequestPart
        if isinstance(message, Result):
            images = [
                ai.BinaryContent(each.data, media_type=each.media_type) for each in message.images
            ]
            content = [message.text, *images] if images else message.text
            part = ai.ToolReturnPart(message.request.name, content, message.request.id)
        else:
            part = ai.UserPromptPart(message)
            if history and isinstance(history[-1], ai.ModelRequest):
                # The turn before was stopped or failed. Mistral's templates demand alternation.
                history.append(ai.ModelResponse([ai.TextPart(_NO_ANSWER)]))
        if history and isinstance(history[-1], ai.ModelRequest):
            history[-1].parts = [*history[-1].parts, part]
        else:
            history.append(ai.ModelRequest([part]))
    return history


def _request(call: ai.ToolCallPart, prompt: Prompt) -> Request:
    # Avoid `args_as_dict`, which would turn truncated arguments into a valid object.
    written = call.args or {}
    try:
        arguments = decode_json(written.encode()) if isinstance(written, str) else written
    except Problem:
        arguments = None
    if not isinstance(arguments, dict):
        arguments = None
    elif tool := prompt.tools.get(call.tool_name):
        arguments = tool.adapted.restore(arguments)
    return Request(new_id(), call.tool_call_id, call.tool_name, arguments)


def _send_own_headers_only(
    choice: ModelChoice, http: httpx2.AsyncClient, token: EntraToken | None
) -> None:
    """Make the HTTP client send only the credentials that an admin entered."""

    async def own_headers_only(request: httpx2.Request) -> None:
        # The SDKs add keys, organisations and other headers from environment variables.
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if token:
            request.headers["authorization"] = f"Bearer {token.value}"
        elif header := _KEY_HEADER.get(choice.api):
            request.headers[header] = choice.key
        elif choice.key:
            request.headers["authorization"] = f"Bearer {choice.key}"

    http.event_hooks["request"].append(own_headers_only)
    http.timeout = httpx2.Timeout(SILENCE_SECONDS)


def _build_model(choice: ModelChoice, http: httpx2.AsyncClient) -> Model:
    builders = {"anthropic": _anthropic, "gemini": _gemini, "compatible": _chat_completions}
    return (
        builders[choice.wire_api](choice, http)
        if choice.wire_api in builders
        else _responses(choice, http)
    )


def _chat_completions(choice: ModelChoice, http: httpx2.AsyncClient) -> Model:
    from openai.types import chat
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    _build_validators(chat.ChatCompletionChunk)
    address = f"{choice.address}/v1" if choice.api == "bedrock" else choice.address
    provider = OpenAIProvider(address, _UNUSED, http_client=http)
    # Require a finish reason: a model gateway ends its stream cleanly even if its upstream broke.
    strict = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    return OpenAIChatModel(choice.name, provider=provider, profile=strict)


def _responses(
    choice: ModelChoice, http: httpx2.AsyncClient, *, replay_reasoning: bool = False
) -> Model:
    from openai import AsyncOpenAI
    from openai.types import responses
    from pydantic_ai.models.bedrock_mantle import BedrockMantleResponsesModel
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.azure import AzureProvider
    from pydantic_ai.providers.bedrock_mantle import BedrockMantleProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    _build_validators(
        responses.Response, responses.ResponseOutputItem, responses.ResponseStreamEvent
    )
    client = AsyncOpenAI(base_url=choice.address, api_key=_UNUSED, http_client=http)
    unstored = OpenAIResponsesModelSettings(openai_store=False)
    if choice.api == "bedrock":
        mantle = BedrockMantleProvider(openai_client=client)
        return BedrockMantleResponsesModel(choice.name, provider=mantle, settings=unstored)
    provider = (
        AzureProvider(azure_endpoint=choice.address, api_key=_UNUSED, http_client=http)
        if choice.api == "azure"
        else OpenAIProvider(openai_client=client)
    )
    profile = OpenAIModelProfile()
    if replay_reasoning:
        profile["openai_supports_encrypted_reasoning_content"] = True
    return OpenAIResponsesModel(choice.name, provider=provider, profile=profile, settings=unstored)


def _anthropic(choice: ModelChoice, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropicBedrockMantle
    from anthropic.types import beta
    from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if choice.api == "bedrock":
        address = f"{choice.address}/anthropic"
        mantle = AsyncAnthropicBedrockMantle(api_key=_UNUSED, base_url=address, http_client=http)
        provider = AnthropicProvider(anthropic_client=mantle)
    else:
        provider = AnthropicProvider(api_key=_UNUSED, base_url=choice.address, http_client=http)
    _build_validators(beta.BetaContentBlock, beta.BetaMessage, beta.BetaRawMessageStreamEvent)
    # Other providers cache by default. Per-block cache control also gets through a gateway.
    cached = AnthropicModelSettings(
        anthropic_cache_tool_definitions=True, anthropic_cache_messages=True
    )
    return AnthropicModel(choice.name, provider=provider, settings=cached)


def _gemini(choice: ModelChoice, http: httpx2.AsyncClient) -> Model:
    from google.genai import types
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    _build_validators(
        types.Content, types.Tool, types.GenerateContentConfig, types.GenerateContentResponse
    )
    like_the_others = types.HttpRetryOptions(attempts=3, initial_delay=0.5, jitter=0.1)
    provider = GoogleProvider(
        api_key=_UNUSED, base_url=choice.address, http_client=http, retry_options=like_the_others
    )
    return GoogleModel(choice.name, provider=provider)


def _build_validators(*shapes: object) -> None:
    """Build the validators that `rehearse` does not reach, while still off the event loop."""
    for shape in shapes:
        if isinstance(shape, type) and issubclass(shape, BaseModel):
            shape.model_rebuild(raise_errors=False)
        else:
            _build_validators(*get_args(shape))


log = logging.getLogger(__name__)


def _as_model_failure(error: Exception, choice: ModelChoice, secret: str) -> ModelFailed:
    """Turn a client library's exception into an error that tells the person what to do."""
    status = error.status_code if isinstance(error, ai_errors.ModelHTTPError) else 0
    # Log only the error's type and status, since a provider's text can quote the conversation.
    log.warning("The model did not answer: %s %s", type(error).__name__, status or "")
    detail = _provider_text(getattr(error, "body", None))
    detail = (detail.replace(secret, "…") if secret else detail)[:500]
    overflows = status != 429 and _OVERFLOW.search(str(getattr(error, "body", "")))
    if isinstance(error, ai_errors.ModelContextWindowExceededError) or status == 413 or overflows:
        return TooLong(
            "This is more than the model can take in at once. Ask for less, or start a new chat.",
            detail,
        )
    is_rejection = isinstance(error, _REJECTIONS) and not error.in_stream
    return (Rejected if is_rejection else ModelFailed)(_cause(error, status, choice), detail)


def _refuses_credential(error: Exception) -> bool:
    status = error.status_code if isinstance(error, ai_errors.ModelHTTPError) else 0
    return isinstance(error, ai_errors.ModelAuthenticationError) or status in (401, 403)


def _cause(error: Exception, status: int, choice: ModelChoice) -> str:
    if _refuses_credential(error):
        if choice.client_id:
            role = "the role Cognitive Services OpenAI User on the resource"
            return f"Azure did not accept Trunkline's app. An admin must give it {role}."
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


_ABOUT = {"id": "rehearsal", "model": "rehearsal", "created": 1, "created_at": 1}
_MESSAGE = {"type": "message", "id": "message", "role": "assistant", "content": []}
_USAGE = {"usage": {"input_tokens": 1, "output_tokens": 1}}
_STREAMS: dict[Api, list[Json]] = {
    "compatible": [_ABOUT | {"choices": [{"delta": {"content": "OK"}, "finish_reason": "stop"}]}],
    "openai": [
        {"type": "response.created", "response": _ABOUT | {"output": []}},
        {"type": "response.output_item.added", "item": _MESSAGE},
        {"type": "response.output_text.delta", "item_id": "message", "delta": "OK"},
        {"type": "response.completed", "response": _ABOUT | {"output": [], "status": "completed"}},
    ],
    "anthropic": [
        {"type": "message_start", "message": _ABOUT | _MESSAGE | _USAGE},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "OK"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}} | _USAGE,
        {"type": "message_stop"},
    ],
    "gemini": [{"candidates": [{"content": {"parts": [{"text": "OK"}]}, "finishReason": "STOP"}]}],
}


def rehearse(choice: ModelChoice, prompt: Prompt) -> str:
    """Warm up the client library with a request that is answered from memory.

    The libraries build validators and resolve type hints during their first request. Done in the
    loading thread, that work neither stalls the event loop nor delays anyone's first message.
    """
    stream = b"".join(map(_event, _STREAMS[choice.wire_api]))
    headers = {"content-type": "text/event-stream"}
    in_memory = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=stream, headers=headers)
    )
    client = Client(choice, httpx2.AsyncClient(transport=in_memory, trust_env=False))
    return asyncio.run(client.respond(prompt, lambda _: None)).text


def _event(data: Json) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return b"%sdata: %s\n\n" % (name.encode(), encode_json(data))
