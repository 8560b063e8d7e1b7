"""Some providers put the key in the address. This tells such parts from the ordinary ones."""

import re
from urllib.parse import urlsplit

SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|auth|sig|credential|assertion|^code$", re.I)
# Words and versions do not look like this.
LOOKS_RANDOM = re.compile(r"(?=.*\d.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w=%+.~-]{20,2000}")


def is_key(name: str, value: str) -> bool:
    return bool(value and (SECRET_NAME.search(name) or LOOKS_RANDOM.fullmatch(value)))


def keys_in(url: str) -> list[str]:
    parts = urlsplit(url)
    named = [pair.partition("=")[::2] for pair in parts.query.split("&")]
    unnamed = [*parts.path.split("/"), *(name for name, _ in named)]
    return [
        value for name, value in [*named, *(("", part) for part in unnamed)] if is_key(name, value)
    ]
