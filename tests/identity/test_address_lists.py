import pytest

from trunkline.errors import Problem
from trunkline.identity.names import parse_address_list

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
    assert parse_address_list(text) == [(ANA, ""), (BEN, "")]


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
    assert parse_address_list(text) == [(ANA, "Ana Silva"), (BEN, "Ben O'Neil")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "at least one"),
        (f"{ANA}\n\nBen Okafor", "Line 3: .*no email.*'Ben Okafor'"),
        (f"{ANA}, ben.example.com", "'ben.example.com' has no @"),
        ("ben@example", "lacks.*domain"),
        ("ben@@example.com", "not an email address"),
        ("\n".join(f"p{n}@example.com" for n in range(501)), "501 people"),
        ("a" * 200_001, "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_nobody_is_left_out_in_silence(text, message):
    with pytest.raises(Problem, match=message):
        parse_address_list(text)


ED, FLO, BOSS = "ed@z.example", "flo@z.example", "boss@z.example"


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", " | "])
@pytest.mark.parametrize(
    "rows",
    [
        f"Name/Manager email/Email\nEd Lee/{BOSS}/{ED}\nFlo Ray/{BOSS}/{FLO}",
        f"Name/Email/Manager\nEd Lee/{ED}/{BOSS}\n//\nFlo Ray/{FLO}",
        f"Manager's e-mail/Employee name/Work e-mail\n{BOSS}/Ed Lee/{ED}\n/Flo Ray/{FLO}",
        f"Last name/First_Name/Personal email/EmailAddress\nLee/Ed/{BOSS}/{ED}\nRay/Flo//{FLO}",
        f"Name/First name/Last name/Mail\nEd Lee/Ed/Lee/{ED}\nFlo Ray/Flo/Ray/{FLO}",
        f"Email list for March\n\nName/Email\nEd Lee/{ED}\nName/Email\nFlo Ray/{FLO}",
        f'Name/Notes/Email\nEd Lee/"Two\nlines"/{ED}\nFlo Ray//{FLO}',
    ],
)
def test_a_table_gives_each_rows_own_name_and_address(rows, separator):
    assert parse_address_list(rows.replace("/", separator)) == [(ED, "Ed Lee"), (FLO, "Flo Ray")]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"{ED} (Ed Lee), {FLO}", ["Ed Lee", ""]),
        (f"{ED} (Ed Lee) {FLO}", ["Ed Lee", ""]),
        (f"{ED} Ed Lee; {FLO}", ["Ed Lee", ""]),
        (f"{ED}, {FLO} (Flo Ray)", ["", "Flo Ray"]),
        (f"{ED}, Flo Ray <{FLO}>", ["", "Flo Ray"]),
        (f"{ED} (Ed Lee), Flo Ray <{FLO}>", ["Ed Lee", "Flo Ray"]),
        (f"Ed Lee <{ED}>, {FLO} (Flo Ray)", ["Ed Lee", "Flo Ray"]),
        (f"Ed Lee <{ED}> (Sales), {FLO}", ["Ed Lee", ""]),
        (f"Ed Lee ({ED}) and Flo Ray ({FLO})", ["Ed Lee", "Flo Ray"]),
        (f"Lee, Ed <{ED}>; Ray, Flo <{FLO}>", ["Lee Ed", "Ray Flo"]),
        (f"Ed Lee, {ED}, Flo Ray, {FLO}", ["Ed Lee", "Flo Ray"]),
        (f"{ED} Ed Lee {FLO} Flo Ray", ["Ed Lee", "Flo Ray"]),
        (f'"{BOSS}" <{ED}>, "{FLO}"', ["", ""]),
        (f"{ED}\n{FLO}\nEd Lee <{ED}>", ["Ed Lee", ""]),
    ],
)
def test_a_name_stays_with_its_own_address(text, names):
    assert parse_address_list(text) == list(zip([ED, FLO], names, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Name, Email, Manager\nEd Lee, , {BOSS}", "Line 2: its Email cell is empty"),
        (f"Name, Email, Manager\nEd Lee, n/a, {BOSS}", "Line 2: .*no email"),
        (f"Name, Manager email, Email\nEd Lee, {BOSS}", "Line 2: its Email cell is empty"),
        (f"Name, Manager email, Email\nLee, Ed, {BOSS}, {ED}", "Line 2: it has 4 cells"),
        (f"Name, Manager email, Email\nLee, Ed, {BOSS},", "Line 2: it has 4 cells"),
        (f"Name, Manager email\nEd Lee, {BOSS}", "Line 1: .*which column"),
        (f"Name, Email, Email\nEd Lee, {BOSS}, {ED}", "Line 1: .*which column"),
        (f"Name Manager email Email\nEd Lee {BOSS} {ED}", "Line 1: separate the columns"),
        (f"Name;Email\nEd Lee;{ED}, {FLO}", "Line 2: its Email cell holds several"),
        (f"Name,Email\nEd Lee,{ED}\nFlo Ray,{ED}", "Line 3: .* both Ed Lee and Flo Ray"),
        (f'Email,Name\n{ED},"Ed\n{FLO},Flo', "Line 2: a quotation mark"),
        (f"Ed Lee\t{BOSS}\t{ED}", "Line 1: .*which address"),
        (f"Ed Lee, no email yet\n{FLO}", "Line 1: .*no email"),
        (f"ed.email.com\n{FLO}", "Line 1: .* has no @"),
        (f"Staff\nEmail\n{FLO}\nEd Lee", "Line 4: .*no email"),
    ],
)
def test_a_line_that_reads_two_ways_is_refused_by_its_number(text, message):
    with pytest.raises(Problem, match=message):
        parse_address_list(text)
