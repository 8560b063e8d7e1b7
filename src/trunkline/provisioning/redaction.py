"""Stands a `${NAME}` in for each secret, so that a setup can be shown, shared and applied again."""

import itertools
import re

from msgspec.structs import replace

from trunkline.connectors import Auth
from trunkline.egress.urls import is_key

HIDDEN = "…"
URL = re.compile(r"(\w+://)?(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(\??)(.*)", re.S)


class Placeholder(str):
    """Text in which `${` is meant to be expanded."""


class Placeholders:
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
        scheme, login, host, path, mark, query = parts.groups("")
        if login:
            user, colon, _ = login.partition(":")
            login = f"{user}:{self.new(owner, 'password')}@" if colon else self.new(owner) + "@"
        path = "/".join(self.if_secret(owner, "path", segment) for segment in path.split("/"))
        pairs = (pair.partition("=") for pair in query.split("&"))
        query = "&".join(
            self.if_secret(owner, "query", name) + sign + self.if_secret(owner, name, value)
            for name, sign, value in pairs
        )
        return Placeholder(scheme + login + host + path + mark + query)


def escaped(text: str) -> str:
    return str(text) if isinstance(text, Placeholder) else text.replace("${", "$${")


def shown_url(url: str) -> str:
    """For a listing: the address, with … for whatever in it may be a secret."""
    return re.sub(r"\$\{\w+\}", HIDDEN, Placeholders().in_url(url, "url"))


def shown_auth(auth: Auth) -> Auth:
    """Likewise for a stored `Auth`, whose extra OAuth parameters are all that may hold a key."""

    def shown(given: dict[str, str] | None) -> dict[str, str] | None:
        return given and {k: HIDDEN if is_key(k, v) else v for k, v in given.items()}

    return replace(
        auth, authorize_params=shown(auth.authorize_params), token_params=shown(auth.token_params)
    )
