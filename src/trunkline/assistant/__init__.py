"""Conversations, and the loop in which a model answers them through the broker."""

from trunkline.assistant.assistant import Assistant
from trunkline.assistant.model import ModelFailed
from trunkline.assistant.unattended import Reply, ToolCall

__all__ = ["Assistant", "ModelFailed", "Reply", "ToolCall"]
