import pytest

from trunkline.errors import Problem
from trunkline.people.signin.address_lists import parse

ANA, BEN = "ana@example.com", "ben@example.com"


@pytest.mark.parametrize(
    "text",
    [
        f"{ANA}\n{BEN}",
        f"\ufeff {ANA.upper()} ;\r\n\r\n,,\r\n{BEN},{ANA},",
        f"{ANA} {BEN}",
        f"{ANA} and {BEN}.",
        f"- mailto:{ANA}\n2) <{BEN}>",
        f'["{ANA}", "{BEN}"]',
        f"'{ANA}'\u00a0'{BEN}'\u200b",
        f"E-mail\n{ANA}\n{BEN}",
        f"To: {ANA}\nCc: {BEN}",
        f"| {ANA} |\n|---|\n[{BEN}](mailto:{BEN})",
    ],
)
def test_bare_addresses_read_the_same_however_they_are_pasted(text):
    assert parse(text) == [(ANA, ""), (BEN, "")]


@pytest.mark.parametrize(
    "text",
    [
        f"Ana Silva <{ANA}>, Ben O'Neil <{BEN}>",
        f'"Ana Silva" <{ANA}>; "Ben O\'Neil" <{BEN}>;',
        f"Name\tEmail\nAna Silva\t{ANA}\nBen O'Neil\t{BEN}",
        f"first,last,email\nAna,Silva,{ANA}\nBen,O'Neil,{BEN}",
        f'"{ANA}";"Ana Silva"\n"{BEN}";"Ben O\'Neil"',
        f"{ANA} (Ana Silva)\nBen O'Neil - {BEN}",
        f"{ANA} (Ana Silva), {BEN} (Ben O'Neil)",
        f"Email,Team,Full name\n{ANA},Sales,Ana Silva\n{BEN},,Ben O'Neil",
    ],
)
def test_names_come_along(text):
    assert parse(text) == [(ANA, "Ana Silva"), (BEN, "Ben O'Neil")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "at least one"),
        (f"{ANA}\n\nBen Okafor", "Line 3: there is no email address in 'Ben Okafor'"),
        (f"{ANA}, ben.example.com", "'ben.example.com' has no @"),
        ("ben@example", "lacks the end of its domain"),
        ("ben@@example.com", "not an email address"),
        ("\n".join(f"p{n}@example.com" for n in range(501)), "501 people"),
        ("a" * 200_001, "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_nobody_is_left_out_in_silence(text, message):
    with pytest.raises(Problem, match=message):
        parse(text)
