"""Where the secret keys come from: the environment, or a file in the data folder."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from trunkline.errors import Problem

SHORTEST_KEY = 32


def generate_key() -> str:
    return secrets.token_hex(32)


def load_keys(configured: str | None, key_file: Path) -> list[str]:
    """The first key seals, and all of them open, so that a key can be replaced in steps."""
    if configured is not None:
        return _parse(configured, "TRUNKLINE_SECRET_KEY")
    if not key_file.exists():
        # Linking a finished file means that of two processes starting at once, one key wins whole.
        with contextlib.suppress(FileExistsError):
            _put(key_file, [generate_key()], os.link)
    return read_key_file(key_file)


def read_key_file(key_file: Path) -> list[str]:
    return _parse(key_file.read_text("utf-8-sig"), str(key_file))


def write_key_file(key_file: Path, keys: Sequence[str]) -> None:
    _put(key_file, keys, os.replace)


def _parse(text: str, source: str) -> list[str]:
    keys = text.replace(",", " ").split()
    if not keys or any(len(key) < SHORTEST_KEY for key in keys):
        raise Problem(
            f"{source} must hold a key of at least {SHORTEST_KEY} characters, with no spaces. "
            "Make one with `trunkline key generate`."
        )
    return keys


def _put(key_file: Path, keys: Sequence[str], place: Callable[[Path, Path], None]) -> None:
    with tempfile.TemporaryDirectory(dir=key_file.parent) as folder:
        draft = Path(folder, "keys")
        draft.touch(0o600)
        draft.write_text("".join(key + "\n" for key in keys))
        _flush(draft)
        place(draft, key_file)
    _flush(key_file.parent)  # a key lost to a power cut would take the data with it


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
