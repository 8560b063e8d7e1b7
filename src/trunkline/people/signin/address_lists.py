"""Reads a list of people as it is pasted from a mail program, a spreadsheet or a document."""

import re
from typing import NamedTuple

from trunkline.errors import Problem
from trunkline.people.names import clean_email, clean_name

MOST_PEOPLE = 500
LONGEST_LIST = 200_000
# A quoted name, an address in brackets, or a run of anything but separators.
PIECE = re.compile(r'"[^"@]*"|[^\s,;|<>()\[\]"]+')
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c\u2060"))
BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
HEADING = re.compile(r"\be-?mails?\b", re.IGNORECASE)


class Addressee(NamedTuple):
    email: str
    name: str


def parse(text: str) -> list[Addressee]:
    """Each address once, in order. A line that holds none is an error, so nobody is left out."""
    if len(text) > LONGEST_LIST:
        raise Problem(f"That list is too long. Invite at most {MOST_PEOPLE} people at a time.")
    found: dict[str, Addressee] = {}
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if re.search(r"\w", line)]
    if lines and "@" not in lines[0][1] and HEADING.search(lines[0][1]):
        del lines[0]
    for number, line in lines:
        try:
            for addressee in _on_line(BULLET.sub("", line.translate(INVISIBLE))):
                found.setdefault(addressee.email, addressee)
        except Problem as problem:
            raise Problem(f"Line {number}: {problem.message}") from None
    if not found:
        raise Problem("Enter at least one email address.")
    if len(found) > MOST_PEOPLE:
        raise Problem(f"That is {len(found):,} people. Invite at most {MOST_PEOPLE} at a time.")
    return list(found.values())


def _on_line(line: str) -> list[Addressee]:
    """The words before an address are its name; on a line with one address, so are those after."""
    found: list[Addressee] = []
    words: list[str] = []
    for piece in PIECE.findall(line):
        if "@" in piece:
            found.append(Addressee(_email(piece), clean_name(" ".join(words), required=False)))
            words = []
        elif re.search(r"\w\.[a-z]{2,}$", piece):
            raise Problem(f"{piece[:100]!r} has no @, so it is not an email address.")
        elif not (found and not words and piece in ("and", "&")):
            words.append(piece.strip('"'))
    if not found:
        raise Problem(f"there is no email address in {line.strip()[:100]!r}.")
    if len(found) == 1 and not found[0].name:
        return [Addressee(found[0].email, clean_name(" ".join(words), required=False))]
    return found


def _email(piece: str) -> str:
    email = clean_email(piece.strip("'‘’“”.:").lower().removeprefix("mailto:"))
    if "." not in email.partition("@")[2]:
        raise Problem(f"{email!r} lacks the end of its domain, such as .com.")
    return email
