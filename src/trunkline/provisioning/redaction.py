"""Replace secrets with `${NAME}` in an exported setup, and with … in pages and listings."""

import itertools
import re

from msgspec.structs import replace

from trunkline.connectors import Auth
from trunkline.egress.urls import is_key

HIDDEN = "…"
URL = re.compile(r"(\w+://)?(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(\??)(.*)", re.S)


class Placeholder(str):
    """A string whose `${NAME}` references are real placeholders, and must not be escaped."""


class Placeholders:
    """Hands out a unique variable name for each secret."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}

    def new(self, *words: str) -> Placeholder:
        stem = re.sub(r"[^A-Z0-9]+", "_", "_".join(words).upper()).strip("_")
        stem = f"_{stem}" if stem[:1].isdigit() else stem
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([stem], numbered) if name not in self.names)
        self.names[name] = None
        return Placeholder(f"${{{name}}}")

    def if_secret(self, owner: str, name: str, value: str) -> str:
        return self.new(owner, name) if is_key(name, value) else value

    def in_url(self, url: str, owner: str) -> Placeholder:
        parts = URL.match(escaped(url))
        assert parts  # every part is optional
        scheme, login, host, path, separator, query = parts.groups("")
        if login:
            user, colon, _ = login.partition(":")
            login = f"{user}:{self.new(owner, 'password')}@" if colon else self.new(owner) + "@"
        path = "/".join(self.if_secret(owner, "path", segment) for segment in path.split("/"))
        pairs = (pair.partition("=") for pair in query.split("&"))
        query = "&".join(
            self.if_secret(owner, "query", name) + sign + self.if_secret(owner, name, value)
            for name, sign, value in pairs
        )
        return Placeholder(scheme + login + host + path + separator + query)


def escaped(text: str) -> str:
    return str(text) if isinstance(text, Placeholder) else text.replace("${", "$${")


def shown_url(url: str) -> str:
    """Return the URL with … for each part that may be a secret."""
    return re.sub(r"\$\{\w+\}", HIDDEN, Placeholders().in_url(url, "url"))


def shown_auth(auth: Auth) -> Auth:
    """Return a stored `Auth` with … for each extra OAuth parameter that may be a key."""

    def shown(given: dict[str, str] | None) -> dict[str, str] | None:
        return given and {k: HIDDEN if is_key(k, v) else v for k, v in given.items()}

    return replace(
        auth, authorize_params=shown(auth.authorize_params), token_params=shown(auth.token_params)
    )
