"""Argon2id, off the event loop."""

import asyncio
import unicodedata
from concurrent.futures import ThreadPoolExecutor

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from trunkline.errors import Problem

SHORTEST = 10
LONGEST = 256

# OWASP's 19 MiB profile on two threads, so a burst of sign-ins cannot take more than 38 MiB.
_hasher = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_threads = ThreadPoolExecutor(2, "passwords")


async def hash_new(password: str) -> str:
    if not SHORTEST <= len(password) <= LONGEST:
        bound = f"at least {SHORTEST}" if len(password) < SHORTEST else f"at most {LONGEST}"
        raise Problem(f"Use {bound} characters.", field="password")
    if len(set(password)) < 4:
        raise Problem("That is too easy to guess. Try a few unrelated words.", field="password")
    return await asyncio.wrap_future(_threads.submit(_hasher.hash, _normal(password)))


async def matches(password: str, password_hash: str | None) -> bool:
    return len(password) <= LONGEST and await asyncio.wrap_future(
        _threads.submit(_matches, _normal(password), password_hash)
    )


def _matches(password: str, password_hash: str | None) -> bool:
    if password_hash is None:
        _hasher.hash(password)  # the same work, so the time taken does not tell who has an account
        return False
    try:
        return _hasher.verify(password_hash, password)
    except VerifyMismatchError:
        return False


def _normal(password: str) -> str:
    """Keyboards differ in how they encode the same accented letter."""
    return unicodedata.normalize("NFKC", password)
