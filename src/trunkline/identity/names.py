"""Names and addresses as people type them, made fit to store and compare."""

import re
import unicodedata

from trunkline.errors import Problem

LONGEST_NAME = 200
EMAIL = re.compile(r'[^\s@<>,;:"()\\]{1,64}@[^\s@<>,;:"()\\/]{1,253}')


def clean_email(text: str) -> str:
    email = unicodedata.normalize("NFC", text).strip().lower()
    if not (EMAIL.fullmatch(email) and email.isprintable()):
        raise Problem(f"{text[:100]!r} is not an email address.", field="email")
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
