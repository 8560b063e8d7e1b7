"""Encrypt stored values, generate secrets, and load the secret keys.

Sealing is AES-256-GCM. Each value is bound to its table, column and row, so a ciphertext that is
copied elsewhere in the database does not open.
"""

import base64
import contextlib
import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Column

from trunkline.errors import Problem

T = TypeVar("T")

# A sealed value is: key id, nonce, ciphertext with its tag.
KEY_ID_SIZE = 4
NONCE_SIZE = 12
HEADER_SIZE = KEY_ID_SIZE + NONCE_SIZE


SHORTEST_KEY = 32


class WrongKey(Problem):
    """None of the secret keys opens a sealed value."""


class Vault:
    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers: dict[bytes, AESGCM] = {}
        self.adopt(keys)
        # Replaced at startup by a key stored in the database, so that fingerprints survive key
        # rotation.
        self.fingerprint_key = os.urandom(32)

    def adopt(self, keys: Sequence[str]) -> None:
        """Seal with the first of these keys from now on. Keys adopted earlier can still open."""
        ciphers = {_derive(key, b"id")[:KEY_ID_SIZE]: AESGCM(_derive(key, b"seal")) for key in keys}
        self._ciphers |= ciphers
        self._sealing = next(iter(ciphers.items()))
        self.key_ids = [key_id.hex() for key_id in ciphers]

    def seal(self, column: Column[Any], row: str, value: object) -> bytes:
        """Encrypt a value as JSON. `row` is the primary key; join a composite one with `/`."""
        (key_id, cipher), nonce = self._sealing, os.urandom(NONCE_SIZE)
        plain = msgspec.json.encode(value)
        return key_id + nonce + cipher.encrypt(nonce, plain, _associated_data(column, row))

    def reseal(self, column: Column[Any], row: str, sealed: bytes) -> bytes:
        return self.seal(column, row, self.open(column, row, sealed, msgspec.Raw))

    def open(self, column: Column[Any], row: str, sealed: bytes, shape: type[T]) -> T:
        try:
            cipher = self._ciphers[sealed[:KEY_ID_SIZE]]
            nonce = sealed[KEY_ID_SIZE:HEADER_SIZE]
            plain = cipher.decrypt(
                nonce, memoryview(sealed)[HEADER_SIZE:], _associated_data(column, row)
            )
        except (KeyError, InvalidTag):
            raise WrongKey(
                "The secret key does not open what this database holds. Set TRUNKLINE_SECRET_KEY "
                "to the key that it was made with, or put back its secret.key file."
            ) from None
        return msgspec.json.decode(plain, type=shape)

    def seal_as_text(self, column: Column[Any], binding: str, value: object) -> str:
        """Seal a value that travels in a form. `binding` stands in for the row."""
        return base64.urlsafe_b64encode(self.seal(column, binding, value)).decode()

    def open_text(self, column: Column[Any], binding: str, text: str, shape: type[T]) -> T | None:
        """Open what `seal_as_text` made. Returns None if it was altered, or has another binding."""
        with contextlib.suppress(WrongKey, ValueError):
            return self.open(column, binding, base64.b64decode(text, b"-_", validate=True), shape)
        return None

    def fingerprint(self, value: object) -> str:
        """Return an HMAC of a value. It is keyed, so a short value cannot be guessed from it."""
        canonical = msgspec.json.encode(value, order="sorted")
        return hmac.new(self.fingerprint_key, canonical, hashlib.sha256).hexdigest()


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    """Hash a secret for storage. SHA-256 is enough for 256 random bits, unlike for a password."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def generate_key() -> str:
    return secrets.token_hex(32)


def load_keys(configured: str | None, key_file: Path) -> list[str]:
    """Return the keys from the environment, or else from the key file, which is made if missing.

    The first key seals and all of them open, so that a key can be rotated in steps.
    """
    if configured is not None:
        return _parse(configured, "TRUNKLINE_SECRET_KEY")
    if not key_file.exists():
        # Hard-link a complete file into place. If two processes start at once, one link fails and
        # both read the same key.
        with contextlib.suppress(FileExistsError):
            _put(key_file, [generate_key()], os.link)
    return read_key_file(key_file)


def read_key_file(key_file: Path) -> list[str]:
    return _parse(key_file.read_text("utf-8-sig"), str(key_file))


def write_key_file(key_file: Path, keys: Sequence[str]) -> None:
    _put(key_file, keys, os.replace)


def _derive(key: str, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=b"trunkline", info=purpose).derive(key.encode())


def _associated_data(column: Column[Any], row: str) -> bytes:
    return f"{column.table.name}.{column.name}/{row}".encode()


def _parse(text: str, source: str) -> list[str]:
    keys = text.replace(",", " ").split()
    if not keys or any(len(key) < SHORTEST_KEY for key in keys):
        raise Problem(
            f"{source} must hold a key of at least {SHORTEST_KEY} characters, with no spaces. "
            "Make one with `trunkline key generate`."
        )
    return keys


def _put(key_file: Path, keys: Sequence[str], place: Callable[[Path, Path], None]) -> None:
    """Write the key file atomically and durably. `place` moves the finished draft into position."""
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
