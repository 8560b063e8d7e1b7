"""Format application logs as text or JSON, leaving out anything that a call carried."""

import json
import logging
import traceback
from typing import Any

from trunkline.clock import iso
from trunkline.errors import Problem


class TextFormatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """Show the traceback and type, but not the text, which may quote an argument."""
        return "".join(traceback.format_tb(ei[2])) + type(ei[1]).__qualname__

    def formatMessage(self, record: logging.LogRecord) -> str:
        # Messages include untrusted names, so escape control characters that could forge a line.
        text = record.message.strip()
        shown = text if text.isprintable() else repr(text)
        return f"{_time(record)} {record.levelname} {record.name}: {shown}"


class JsonFormatter(TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage().strip(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(log_format: str) -> None:
    formatters = {"text": TextFormatter, "json": JsonFormatter}
    if log_format not in formatters:
        raise Problem("TRUNKLINE_LOG_FORMAT must be text or json.")
    handler = logging.StreamHandler()
    handler.setFormatter(formatters[log_format]())
    handler.addFilter(_without_task_reprs)
    # Libraries say too much below WARNING: HTTP clients log addresses, and some hold a secret.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("trunkline").setLevel(logging.INFO)


def _without_task_reprs(record: logging.LogRecord) -> bool:
    """Keep only the first line of asyncio's reports: the rest quotes the exception."""
    if record.name == "asyncio":
        record.msg, record.args = record.getMessage().partition("\n")[0], None
    return True


def _time(record: logging.LogRecord) -> str:
    return iso(record.created)
