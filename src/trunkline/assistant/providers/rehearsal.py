"""One request that is answered from memory, and so reaches no provider.

The clients build validators and resolve type hints during their first request. Rehearsed in the
thread that loads them, that work neither stalls the event loop nor delays anyone's first message.
"""

import asyncio

import httpx2

from trunkline.assistant.model import Prompt
from trunkline.assistant.model_choice import ModelChoice
from trunkline.assistant.providers.client import Client
from trunkline.assistant.schemas import Api
from trunkline.protocol import Json, encode_json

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
    stream = b"".join(map(_event, _STREAMS[choice.api]))
    headers = {"content-type": "text/event-stream"}
    in_memory = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=stream, headers=headers)
    )
    client = Client(choice, httpx2.AsyncClient(transport=in_memory, trust_env=False))
    return asyncio.run(client.respond(prompt, lambda _: None)).text


def _event(data: Json) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return b"%sdata: %s\n\n" % (name.encode(), encode_json(data))
