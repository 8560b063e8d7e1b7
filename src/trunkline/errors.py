"""Errors whose message is written for the person who caused them, and is safe to show.

Code below the interfaces raises these and never formats a response. Pages show the message, REST
maps the class to a status code, and commands print it. Any other exception is a bug: its text may
hold private data, so it is neither shown nor logged.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Problem(Exception):
    """A request that cannot be carried out.

    `field` names the input to correct, if there is one, so that a form can show the message beside
    it.
    """

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field


class NotFound(Problem):
    """The resource does not exist, or this person may not know that it does."""


class Forbidden(Problem):
    """The resource exists, but this person may not perform the action on it."""


class Unavailable(Problem):
    """Something that Trunkline depends on is down. The same request may work later."""


@contextmanager
def at_field(field: str) -> Iterator[None]:
    """Report any `Problem` that is raised inside as a mistake in this input."""
    try:
        yield
    except Problem as problem:
        raise Problem(problem.message, field=field) from None


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Return "Did you mean ...?" for the choice closest to `word`, or else `otherwise`."""
    close = get_close_matches(word[:100], list(choices), 1)
    return f"Did you mean {close[0]}?" if close else otherwise
