"""AES-256-GCM, with each value bound to the column and row that hold it."""

import hashlib
import hmac
import os
from collections.abc import Sequence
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


class WrongKey(Problem):
    pass


class Vault:
    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers: dict[bytes, AESGCM] = {}
        self.adopt(keys)
        # The database's own takes its place, so that fingerprints outlast a change of key.
        self.fingerprint_key = os.urandom(32)

    def adopt(self, keys: Sequence[str]) -> None:
        """The first key seals from now on. Earlier ones still open what this process holds."""
        ciphers = {_derive(key, b"id")[:KEY_ID_SIZE]: AESGCM(_derive(key, b"seal")) for key in keys}
        self._ciphers |= ciphers
        self._sealing = next(iter(ciphers.items()))
        self.key_ids = [key_id.hex() for key_id in ciphers]

    def seal(self, column: Column[Any], row: str, value: object) -> bytes:
        """`row` is the row's primary key; the parts of a composite key are joined by `/`."""
        (key_id, cipher), nonce = self._sealing, os.urandom(NONCE_SIZE)
        return (
            key_id + nonce + cipher.encrypt(nonce, msgspec.json.encode(value), _place(column, row))
        )

    def reseal(self, column: Column[Any], row: str, sealed: bytes) -> bytes:
        return self.seal(column, row, self.open(column, row, sealed, msgspec.Raw))

    def open(self, column: Column[Any], row: str, sealed: bytes, shape: type[T]) -> T:
        try:
            cipher = self._ciphers[sealed[:KEY_ID_SIZE]]
            nonce = sealed[KEY_ID_SIZE:HEADER_SIZE]
            plain = cipher.decrypt(nonce, sealed[HEADER_SIZE:], _place(column, row))
        except (KeyError, InvalidTag):
            raise WrongKey(
                "The secret key does not open what this database holds. Set TRUNKLINE_SECRET_KEY "
                "to the key that it was made with, or put back its secret.key file."
            ) from None
        return msgspec.json.decode(plain, type=shape)

    def fingerprint(self, value: object) -> str:
        """Equal for equal values. It is keyed, so a short value cannot be guessed from it."""
        canonical = msgspec.json.encode(value, order="sorted")
        return hmac.new(self.fingerprint_key, canonical, hashlib.sha256).hexdigest()


def _derive(key: str, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=b"trunkline", info=purpose).derive(key.encode())


def _place(column: Column[Any], row: str) -> bytes:
    return f"{column.table.name}.{column.name}/{row}".encode()
