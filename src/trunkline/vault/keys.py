"""Where the secret keys come from: the environment, or a file in the data folder."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from trunkline.errors import Problem

SHORTEST_KEY = 32


def generate_key() -> str:
    return secrets.token_hex(32)


def load_keys(configured: str | None, key_file: Path) -> list[str]:
    """The first key seals, and all of them open, so that a key can be replaced in steps."""
    if configured is None and not key_file.exists():
        _create(key_file)
    source = "TRUNKLINE_SECRET_KEY" if configured is not None else str(key_file)
    keys = (configured or key_file.read_text("utf-8-sig")).replace(",", " ").split()
    if not keys or any(len(key) < SHORTEST_KEY for key in keys):
        raise Problem(
            f"{source} must hold a key of at least {SHORTEST_KEY} characters, with no spaces. "
            "Make one with `trunkline key generate`."
        )
    return keys


def _create(key_file: Path) -> None:
    # Linking a finished file means that of two processes starting at once, one key wins whole.
    with tempfile.NamedTemporaryFile("w", dir=key_file.parent) as draft:
        draft.write(generate_key() + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, key_file)
