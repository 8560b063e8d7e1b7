"""Validate names and email addresses, and parse pasted lists of them.

A list may come from a mail program, a spreadsheet or a document. An invitation lets its holder in,
so an ambiguous line is an error that names the line: nobody is silently left out or given another
person's name.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from trunkline.errors import Problem

LONGEST_NAME = 200
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
EMAIL = re.compile(r'[^\s@<>,;:"()\\]{1,64}@[^\s@<>,;:"()\\/]{1,253}')


MOST_PEOPLE = 500
LONGEST_LIST = 200_000
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c\u2060"))
SEPARATORS = "\t|;,"

# In free text: a quoted name, a comment, a separator, or a word or an address.
PIECE = re.compile(r'"[^"]*"|\([^()@]*\)|[\t|;,]|[^\s,;|<>()\[\]"]+')
QUOTED = re.compile(r'"([^"]*)"( *<)?')
LEAD = re.compile(r"^\s*(?:\d+[.)]|to:|b?cc:)\s+", re.IGNORECASE)

# Headings are matched in lower case, with one space between their words.
OWN = r"(?:(?:employee|user|member|staff|student|person|contact|invitee|your)(?: s)? ?)?"
EMAIL_HEADING = r"(?:\be )?mails?(?: ?(?:address(?:es)?|adresse|id))?"
ANY_EMAIL = re.compile(r"\be ?mail|email|^mail( address)?$")
WORK = r"(?:(?:work|business|company|office|primary) ?)?"
# The headings of a person's own address, best first.
OWN_EMAIL = (
    re.compile(rf"e?{EMAIL_HEADING}"),
    re.compile(rf"{OWN}{WORK}e?{EMAIL_HEADING}(?: work| 1| 1 value| required)?"),
)
FULL_NAME = re.compile(rf"{OWN}(?:full|display)? ?names?|employee|person")
NAME_PARTS = (
    re.compile(rf"{OWN}(?:(?:first|given|fore) ?name|first|given)"),
    re.compile(rf"{OWN}(?:(?:last|family|sur) ?name|last|family)"),
)


class Addressee(NamedTuple):
    email: str
    name: str


def clean_email(text: str) -> str:
    email = unicodedata.normalize("NFC", text).strip().lower()
    if not (EMAIL.fullmatch(email) and email.isprintable()):
        raise Problem(f"{text[:100]!r} is not an email address.", field="email")
    return email


def complete_email(text: str) -> str:
    """Clean an address that someone typed for a new person, whose domain must be a whole one.

    An address that is already stored, or that a sign-in provider gives, needs only `clean_email`.
    """
    email = clean_email(text)
    domain = email.partition("@")[2]
    if domain != "localhost" and "." not in domain.rstrip("."):
        raise Problem(f"{email!r} lacks the end of its domain, such as .com.", field="email")
    if "" in domain.split("."):
        raise Problem(f"{email!r} has a dot too many in its domain.", field="email")
    return email


def clean_name(text: str, *, field: str = "name", required: bool = True) -> str:
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if required and not name:
        raise Problem("Enter a name.", field=field)
    if len(name) > LONGEST_NAME:
        raise Problem(f"A name can have at most {LONGEST_NAME} characters.", field=field)
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise Problem("A name cannot hold control characters.", field=field)
    return name


def parse_address_list(text: str) -> list[Addressee]:
    """Return each address once, in order, with its name if the text gives one."""
    if len(text) > LONGEST_LIST:
        raise Problem(f"That list is too long. Enter at most {MOST_PEOPLE} people at a time.")
    lines = unicodedata.normalize("NFC", text).translate(INVISIBLE).splitlines()
    heading = _find_heading(lines)
    if heading is not None and any(char in lines[heading] for char in SEPARATORS):
        listed = _read_table(lines, heading)
    else:
        listed = _read_lines(lines, heading)
    names: dict[str, str] = {}
    for email, name in listed:
        names[email] = names.get(email) or name
    if not names:
        raise Problem("Enter at least one email address.")
    if len(names) > MOST_PEOPLE:
        raise Problem(f"That is {len(names):,} people. Enter at most {MOST_PEOPLE} at a time.")
    return [Addressee(*entry) for entry in names.items()]


def _find_heading(lines: list[str]) -> int | None:
    """Return the index of the last heading row that comes before any address, or None."""
    found = None
    for index, line in enumerate(lines):
        if "@" in line:
            break
        if _is_heading(line):
            found = index
    return found


def _is_heading(line: str) -> bool:
    """Tell whether a line is a heading row.

    "ana.email.com" and "Ben (no email yet)" are not: they are people, and must be reported as
    errors.
    """
    cells = [_plain(cell) for cell in re.split(f"[{SEPARATORS}]", line) if not _lacks_at(cell)]
    about_email = [cell for cell in cells if ANY_EMAIL.search(cell)]
    if any(pattern.fullmatch(cell) for cell in about_email for pattern in OWN_EMAIL):
        return True
    return bool(about_email and re.search(r"\bname\b|:\s*$", line, re.IGNORECASE))


def _plain(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", heading.lower()))


@contextmanager
def _at_line(number: int) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        raise Problem(f"Line {number}: {problem.message}") from None


def _read_table(lines: list[str], heading: int) -> Iterator[Addressee]:
    """Yield each row's own name and address, ignoring columns such as the manager's."""
    rows = _rows(lines, heading)
    _, titles = next(rows)
    with _at_line(heading + 1):
        email_column = _email_column(titles)
    name_columns = _name_columns(titles)
    seen: dict[str, str] = {}
    for number, cells in rows:
        if cells == titles or not re.search(r"\w", "".join(cells)):
            continue
        with _at_line(number):
            email, name = _in_row(titles, cells, email_column, name_columns)
            if name and seen.setdefault(email, name).casefold() != name.casefold():
                raise Problem(f"{email} is given for both {seen[email]} and {name}.")
        yield Addressee(email, name)


def _rows(lines: list[str], heading: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of its first line. A quoted cell can span lines."""
    unquoted = QUOTED.sub("", lines[heading])
    separator = next((char for char in SEPARATORS if char in unquoted), ",")
    source = io.StringIO("\n".join(lines[heading:]))
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    number = heading + 1
    try:
        for cells in reader:
            if any("@" in cell.partition("\n")[2] for cell in cells):
                raise Problem(f"Line {number}: a quotation mark takes in the lines after it.")
            yield number, [cell.strip() for cell in cells]
            number = heading + reader.line_num + 1
    except csv.Error:
        raise Problem(f"Line {number}: a cell is too long.") from None


def _email_column(titles: list[str]) -> int:
    for pattern in OWN_EMAIL:
        found = [index for index, title in enumerate(titles) if pattern.fullmatch(_plain(title))]
        if len(found) == 1:
            return found[0]
        if found:
            break
    raise Problem(
        "it is not clear which column holds each person's own address. "
        "Head that column, and no other, “Email”."
    )


def _name_columns(titles: list[str]) -> list[int]:
    def column(pattern: re.Pattern[str]) -> list[int]:
        return [index for index, title in enumerate(titles) if pattern.fullmatch(_plain(title))][:1]

    full, (first, last) = column(FULL_NAME), map(column, NAME_PARTS)
    if first and last:
        return first + last
    # Next to only "Surname" or only "First name", a "Name" column holds the rest of the name.
    if full and _plain(titles[full[0]]) != "name":
        return full
    return first + full + last


def _in_row(
    titles: list[str], cells: list[str], email_column: int, name_columns: list[int]
) -> Addressee:
    if len(cells) == 1 and re.fullmatch(r"[^\s,;|]+@[^\s,;|]+", cells[0]):
        return Addressee(_email(cells[0]), "")  # an address that was added below the table
    # An extra separator moves the cells after it, which can put another's address under Email.
    if any(cells[len(titles) :]) or (len(cells) > len(titles) > 2):
        raise Problem(
            f"it has {len(cells)} cells under {len(titles)} headings. "
            "Put a name that holds a comma in quotation marks."
        )
    cells = cells + [""] * (len(titles) - len(cells))
    if not cells[email_column]:
        raise Problem(f"its {titles[email_column]} cell is empty. Fill it in or remove that line.")
    found = _in_text(cells[email_column])
    if len({addressee.email for addressee in found}) > 1:
        raise Problem(f"its {titles[email_column]} cell holds several addresses. Keep one.")
    name = " ".join(cells[index] for index in name_columns if "@" not in cells[index])
    return Addressee(found[0].email, clean_name(name, required=False) or found[0].name)


def _read_lines(lines: list[str], heading: int | None) -> Iterator[Addressee]:
    start = 0 if heading is None else heading + 1
    if heading is not None and re.search(r"mail.*mail|manager", lines[heading], re.IGNORECASE):
        raise Problem(f"Line {start}: separate the columns with tabs, commas or semicolons.")
    for number, line in enumerate(lines[start:], start + 1):
        if re.search(r"\w", line):
            with _at_line(number):
                found = _in_text(line)
            yield from found


def _in_text(line: str) -> list[Addressee]:
    """Read free text, in which a name stands before or after its address."""
    emails: list[str] = []
    gaps: list[list[str]] = [[]]  # the pieces before, between and after the addresses
    for piece in PIECE.findall(QUOTED.sub(_unquote_address, LEAD.sub("", line))):
        if "@" in piece:
            emails.append(_email(piece))
            gaps.append([])
        elif _lacks_at(piece):
            raise Problem(f"{piece[:100]!r} has no @, so it is not an email address.")
        elif piece in SEPARATORS or (re.search(r"\w", piece) and piece != "and"):
            gaps[-1].append(piece)
    if not emails:
        shown = line.strip()[:100]
        raise Problem(f"there is no email address in {shown!r}. Correct or remove that line.")
    if len(set(emails)) == 1:
        return [Addressee(emails[0], next(filter(None, map(_name, gaps)), ""))]
    return list(map(Addressee, emails, _pair_names(gaps)))


def _pair_names(gaps: list[list[str]]) -> list[str]:
    """Return a name for each address in a line. Separators and brackets decide the pairing."""
    count = len(gaps) - 1
    before, after = [""] * (count + 1), [""] * (count + 1)  # by gap
    loose = [""] * (count + 1)
    for index, gap in enumerate(gaps):
        if index and gap and gap[0].startswith("("):
            after[index], gap = _name(gap[:1]), gap[1:]
        cuts = [at for at, piece in enumerate(gap) if piece in SEPARATORS]
        if index and (cuts or index == count):
            end = cuts[0] if cuts else len(gap)
            after[index], gap = after[index] or _name(gap[:end]), gap[end:]
        elif index and not _name(gaps[0]) and _name(gaps[-1]) and not after[index]:
            after[index], gap = _name(gap), []  # names follow their addresses
        # Text directly before the next address is its name, even with a comma: "Lee, Ed".
        touches_next = index < count and gap and gap[-1] not in SEPARATORS
        (before if touches_next else loose)[index] = _name(gap)
    names = [before[index] or after[index + 1] for index in range(count)]
    if not any(loose):
        return names
    # Names in cells of their own can be paired only if they alternate with the addresses.
    for cells, spare in ((loose[:-1], loose[-1]), (loose[1:], loose[0])):
        if not spare and all(bool(a) != bool(b) for a, b in zip(names, cells, strict=True)):
            return [name or cell for name, cell in zip(names, cells, strict=True)]
    raise Problem(
        "it is not clear which address goes with which name. Put each person on a line of their "
        "own, or add a heading row such as “Name, Email, Manager”."
    )


def _unquote_address(quoted: re.Match[str]) -> str:
    """Unquote a quoted address, or drop it if it is only the display name of another address."""
    if "@" not in quoted[1]:
        return quoted[0]
    return " <" if quoted[2] else f" {quoted[1]} "


def _name(pieces: list[str]) -> str:
    words = (piece.strip('"()') for piece in pieces if piece not in SEPARATORS)
    return clean_name(" ".join(words), required=False)


def _lacks_at(piece: str) -> bool:
    return re.search(r"\w\.[a-z]{2,}$", piece) is not None


def _email(piece: str) -> str:
    return complete_email(piece.strip("'‘’“”.:<>").lower().removeprefix("mailto:"))
