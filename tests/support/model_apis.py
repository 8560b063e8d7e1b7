"""The wire formats of the four model APIs, as far as the scripted model needs them."""

import json
import re
import secrets
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from tests.support.model_rules import SCHEMA_FIELDS, declarations

SIGNATURE = "c2lnbmF0dXJl"
_NAME = re.compile(r"[a-zA-Z0-9_-]+")


class Call(NamedTuple):
    name: str
    arguments: str


@dataclass
class Asked:
    """One request, the same for every API. A message's role is user, assistant, call or result."""

    body: dict
    headers: dict
    instructions: str = ""
    messages: list = field(default_factory=list)  # (role, text)
    unsigned: bool = False

    @property
    def tools(self):
        """Each tool's schema, by name, in order."""
        declared = [each for tool in self.body.get("tools", []) for each in declarations(tool)]
        return {d["name"]: next(d[key] for key in SCHEMA_FIELDS if key in d) for d in declared}

    @property
    def prompt(self):
        return self.texts("user")[-1]

    @property
    def last_result(self):
        """None if the last message is not a tool's result."""
        role, text = self.messages[-1]
        return text if role == "result" else None

    def texts(self, role):
        return [text for said_by, text in self.messages if said_by == role]

    def add(self, role, content):
        if content:
            self.messages.append((role, _text(content)))

    def faults(self):
        unanswered = len(self.texts("call")) != len(self.texts("result"))
        checks = {
            "a tool call has no result": unanswered,
            "a call's name is not allowed": not all(map(_NAME.fullmatch, self.texts("call"))),
            "a thought signature was not sent back": self.unsigned,
            "the last message is the assistant's": self.messages[-1][0] == "assistant",
        }
        return [fault for fault, found in checks.items() if found]


def _text(content):
    if isinstance(content, str):
        return content
    return "".join(part if isinstance(part, str) else part.get("text", "") for part in content)


def _new_id():
    return "call_" + secrets.token_hex(6)


class ChatCompletions:
    endpoint, key_header = "/chat/completions", "Authorization"
    calls = 0

    @staticmethod
    def read(body, headers):
        asked = Asked(body, headers)
        for message in body["messages"]:
            if message["role"] in ("system", "developer"):
                asked.instructions += _text(message["content"])
                continue
            asked.add(message["role"].replace("tool", "result"), message.get("content"))
            for made in message.get("tool_calls", ()):
                asked.add("call", made["function"]["name"])
                asked.unsigned |= SIGNATURE not in json.dumps(made)
        return asked

    def start(self):
        return self._chunk({"role": "assistant"})

    def text(self, text):
        return self._chunk({"content": text})

    def call(self, call):
        made = {
            "index": self.calls,
            "id": _new_id(),
            "type": "function",
            "function": call._asdict(),
        }
        self.calls += 1
        signed = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
        return self._chunk({"tool_calls": [made | signed]})

    def end(self, early=None):
        if early == "error":
            return [{"error": {"message": "It broke.", "type": "server_error"}}]
        reason = {"length": "length", "filter": "content_filter"}.get(early, early)
        return self._chunk({}, reason or ("tool_calls" if self.calls else "stop"))

    def _chunk(self, delta, finish=None):
        about = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        return [about | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}]


class Responses:
    endpoint, key_header = "/responses", "Authorization"
    response: ClassVar = {"id": "resp", "object": "response", "created_at": 1, "model": "scripted"}

    def __init__(self):
        self.output, self.message = [], None

    @staticmethod
    def read(body, headers):
        asked = Asked(body, headers, body.get("instructions") or "")
        for item in body["input"]:
            if item.get("type") == "function_call":
                asked.add("call", item["name"])
            elif item.get("type") == "function_call_output":
                asked.add("result", item["output"])
            elif item.get("type") == "reasoning":
                asked.add("reasoning", item.get("encrypted_content"))
            elif item["role"] in ("system", "developer"):
                asked.instructions += _text(item["content"])
            else:
                asked.add(item["role"], item["content"])
        return asked

    def start(self):
        return [self._whole("created", "in_progress")]

    def text(self, text):
        events = []
        if not self.message:
            self.message = {"type": "message", "id": "msg_" + _new_id(), "role": "assistant"}
            events += self._added(self.message | {"content": [], "status": "in_progress"})
        place = {"item_id": self.message["id"], "output_index": 0, "content_index": 0}
        return [*events, {"type": "response.output_text.delta", "delta": text, **place}]

    def call(self, call):
        ids = {"id": "fc_" + _new_id(), "call_id": _new_id()}
        return self._added({"type": "function_call", **ids, **call._asdict()})

    def reasoning(self, encrypted):
        item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": encrypted}
        (added,) = self._added(item)
        return [added, added | {"type": "response.output_item.done"}]

    def end(self, early=None):
        if reason := {"length": "max_output_tokens", "filter": "content_filter"}.get(early):
            return [self._whole("incomplete", "incomplete", incomplete_details={"reason": reason})]
        return [self._whole("failed", "failed") if early else self._whole("completed", "completed")]

    def _added(self, item):
        self.output.append(item)
        place = len(self.output) - 1
        return [{"type": "response.output_item.added", "output_index": place, "item": item}]

    def _whole(self, event, status, **more):
        response = self.response | {"status": status, "output": self.output, **more}
        return {"type": f"response.{event}", "response": response}


class Messages:
    endpoint, key_header = "/v1/messages", "x-api-key"
    index, called = -1, False

    @staticmethod
    def read(body, headers):
        asked = Asked(body, headers, _text(body.get("system", "")))
        for message in body["messages"]:
            for block in message["content"]:
                if block["type"] == "tool_use":
                    asked.add("call", block["name"])
                    asked.unsigned |= message["content"][0].get("signature") != SIGNATURE
                elif block["type"] == "tool_result":
                    asked.add("result", block["content"])
                else:
                    asked.add(message["role"], block.get("text"))
        return asked

    def start(self):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "m", "type": "message", "role": "assistant", "model": "scripted"}
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": ""}
        return [
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            *self._block(thinking, {"type": "signature_delta", "signature": SIGNATURE}),
        ]

    def text(self, text):
        return self._block({"type": "text", "text": ""}, {"type": "text_delta", "text": text})

    def call(self, call):
        self.called = True
        block = {"type": "tool_use", "id": _new_id(), "name": call.name, "input": {}}
        return self._block(block, {"type": "input_json_delta", "partial_json": call.arguments})

    def end(self, early=None):
        if early == "error":
            return [{"type": "error", "error": {"type": "api_error", "message": "It broke."}}]
        reason = {"length": "max_tokens", "filter": "refusal"}.get(early)
        delta = {"stop_reason": reason or ("tool_use" if self.called else "end_turn")}
        ending = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 1}}
        return [ending, {"type": "message_stop"}]

    def _block(self, block, delta):
        self.index += 1
        return [
            {"type": "content_block_start", "index": self.index, "content_block": block},
            {"type": "content_block_delta", "index": self.index, "delta": delta},
            {"type": "content_block_stop", "index": self.index},
        ]


class GenerateContent:
    endpoint, key_header = ":streamGenerateContent", "x-goog-api-key"

    @staticmethod
    def read(body, headers):
        asked = Asked(body, headers, _text(body.get("systemInstruction", {}).get("parts", "")))
        for content in body["contents"]:
            for part in content["parts"]:
                if "functionCall" in part:
                    asked.add("call", part["functionCall"]["name"])
                    asked.unsigned |= part.get("thoughtSignature") != SIGNATURE
                elif "functionResponse" in part:
                    asked.add("result", *part["functionResponse"]["response"].values())
                else:
                    asked.add(content["role"].replace("model", "assistant"), part.get("text"))
        return asked

    def start(self):
        return []

    def text(self, text):
        return self._chunk({"text": text})

    def call(self, call):
        made = {"name": call.name, "args": json.loads(call.arguments)}
        return self._chunk({"functionCall": made, "thoughtSignature": SIGNATURE})

    def end(self, early=None):
        reasons = {"length": "MAX_TOKENS", "filter": "SAFETY", "error": "MALFORMED_FUNCTION_CALL"}
        return self._chunk({"text": ""}, finishReason=reasons.get(early, "STOP"))

    def _chunk(self, part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, **more}
        return [{"candidates": [candidate], "modelVersion": "scripted"}]


DIALECTS = {
    "compatible": ChatCompletions,
    "openai": Responses,
    "anthropic": Messages,
    "gemini": GenerateContent,
}
