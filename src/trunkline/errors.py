"""Errors whose message is written for the person who caused them, and is safe to show."""

from collections.abc import Iterable
from difflib import get_close_matches


class Problem(Exception):
    """What was asked cannot be done. `field` names the input to fix, where there is one."""

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field


class NotFound(Problem):
    """There is no such thing, or none that this person may know of."""


class Forbidden(Problem):
    """The thing exists, and this person may not do that to it."""


class Unavailable(Problem):
    """Something that Trunkline depends on is away; the same request may work later."""


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    close = get_close_matches(word[:100], list(choices), 1)
    return f"Did you mean {close[0]}?" if close else otherwise
