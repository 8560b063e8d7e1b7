"""Trunkline's own random secrets, which it stores only as digests."""

import hashlib
import secrets


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    """A fast hash is enough, because the input is 256 random bits and not a password."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
