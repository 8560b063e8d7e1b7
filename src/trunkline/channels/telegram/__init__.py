"""Telegram's Bot API."""

from trunkline.channels.telegram.bot import Telegram

__all__ = ["Telegram"]
