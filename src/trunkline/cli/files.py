"""Reads the files that a command is given."""

import sys
from pathlib import Path

from trunkline.errors import Problem
from trunkline.provisioning.documents import LARGEST_FILE


def read(path: str) -> tuple[str, bytes]:
    """Its name for messages, and enough of it to tell if it is too large. `-` is the input."""
    if path == "-":
        return "input", sys.stdin.buffer.read(LARGEST_FILE + 1)
    try:
        with Path(path).open("rb") as file:
            return path, file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Problem(f"{path} cannot be read: {error.strerror}.") from None
