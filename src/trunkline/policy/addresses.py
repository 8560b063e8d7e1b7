"""Find the email and web addresses in a call's arguments, and tell inside from outside.

A server may parse an address differently from us. So an address counts as inside only if it is
written plainly, and any odd spelling counts as outside.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import unquote

MOST_ADDRESSES = 200  # the most that are checked against people's emails, or shown

# Long text is searched a window at a time, since one search keeps every other thread waiting.
_WINDOW, _LONGEST_MATCH = 16_000, 4000
_LONGEST_HOST = 1000  # a longer host is truncated, so it always counts as outside

_LABEL = r"[^\W_](?:[\w-]{0,62})"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL}){{1,20}}"
_SCHEME = r"(?:https?|wss?|ftps?):[/\\]{0,8}"
_IN_PROSE = r"""[^\s"'`<>()\[\]{}|,;]"""
_COMMON_ENDINGS = "com|net|org|io|co|app|dev|info|biz|xyz|site|online|ru|cn|example|test"

_EMAIL = re.compile(rf"@[ \t]?(?:\([^()]{{0,64}}\))?(?P<host>{_DOMAIN}|\[[\w:.]{{2,50}}\])")
_MAILBOX = re.compile(r"""(?:"[^"]{1,64}"|[\w.!#$%&*+=^~/?'-]{1,64})[ \t]?\Z""")
_URL = re.compile(
    rf"(?:{_SCHEME}|(?<![\w:/])//(?={_DOMAIN}))"
    rf"(?P<host>\[[\w:.]{{1,{_LONGEST_HOST}}}\]|(?:(?![/?#]){_IN_PROSE}){{1,{_LONGEST_HOST}}})",
    re.I,
)
_BARE_HOST = re.compile(
    rf"(?<![\w@./\\%-])(?P<host>{_DOMAIN}(?::\d{{1,5}})?)(?![\w@-])(?=(?P<path>[/?]\S)?)"
)
_LOOKS_LIKE_A_SITE = re.compile(rf"www\..*|.*\.(?:{_COMMON_ENDINGS})(?::\d+)?", re.I)
_WHOLE_URL = re.compile(
    rf"(?:{_SCHEME}|[/\\]{{2}}|(?=[^\s/?#]*[^\W_]\.[^\W_]))(?P<host>[^/?#]+)", re.I
)
_OTHER_SCHEME = re.compile(r"(?!https?:|wss?:|ftps?:)[a-z][a-z\d+-]*:(?!\d)", re.I)
_PLAIN_HOST = re.compile(r"(?:[\w-]+\.)*[\w-]+(?::\d+)?|\[[\da-f:.]+\](?::\d+)?")
_REST_OF_URL = re.compile(rf"{_IN_PROSE}{{0,200}}")
_MAY_HOLD_ADDRESS = re.compile(r"[.:@%]|//|\\\\")
_DROPPED_BY_BROWSERS = dict.fromkeys(range(32))

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_URL_WORDS = {"url", "urls", "uri", "uris", "href", "link", "links", "endpoint", "website", "src"}
_SEARCH_WORDS = {"query", "q", "search", "keyword", "keywords", "filter", "pattern", "term", "jql"}
_FETCH_WORDS = {"fetch", "browse", "browser", "navigate", "visit", "scrape", "crawl", "http", "web"}


class Address(NamedTuple):
    text: str  # as it is shown to the person
    host: str  # in lower case, with its port unless that is a default one
    is_email: bool = False


class Perimeter(NamedTuple):
    """What counts as inside the company, for a call to one connector."""

    domains: frozenset[str]  # each includes its subdomains
    hosts: frozenset[str]  # for web addresses only: a mail service gives mailboxes to anyone

    def holds(self, address: Address) -> bool:
        if len(address.host) > 300 or not _PLAIN_HOST.fullmatch(address.host):
            return False
        if not address.is_email and address.host in self.hosts:
            return True
        name = "." + address.host.partition(":")[0]
        return any(name.endswith("." + domain) for domain in self.domains)

    def outside(self, found: Iterable[Address]) -> list[str]:
        return list(dict.fromkeys(each.text for each in found if not self.holds(each)))


def addresses_in_change(arguments: Any) -> list[Address]:
    """Find every email and web address in a change's arguments, in prose and in keys too."""
    found: dict[Address, None] = {}
    for name, text in _texts(arguments):
        if _URL_WORDS & _words(name):
            found |= dict.fromkeys(_as_url(text))
        for spelling in _spellings(text):
            found |= dict.fromkeys(chain(_emails(spelling), _urls(spelling), _bare_hosts(spelling)))
    return list(found)


def addresses_to_fetch(tool_name: str, arguments: Any) -> list[Address]:
    """Find the web addresses that a read may fetch, ignoring those that are only search terms."""
    found: dict[Address, None] = {}
    for name, text in _texts(arguments):
        words, fetches = _words(name), bool(_FETCH_WORDS & _words(tool_name))
        if _URL_WORDS & words or (fetches and _URL.match(text.strip()) and " " not in text.strip()):
            found |= dict.fromkeys(_as_url(text))
        elif _SEARCH_WORDS & words and not fetches:
            continue
        for spelling in _spellings(text):
            found |= dict.fromkeys(chain(_urls(spelling), _bare_hosts(spelling) if fetches else ()))
    return list(found)


def is_made_for_addresses(tool_name: str, argument_names: Iterable[str]) -> bool:
    """Tell whether a reading tool is likely to be given web addresses, from its names alone."""
    fetches = _FETCH_WORDS & _words(tool_name)
    return bool(fetches) or any(_URL_WORDS & _words(name) for name in argument_names)


def normal_host(text: str) -> str:
    """Write a `host` or `host:port` in the form in which hosts are compared."""
    return text.lower().removesuffix(":443").removesuffix(":80").removesuffix(".")


def _texts(arguments: Any) -> Iterator[tuple[str, str]]:
    """Yield each string that could hold an address, with the name of its argument."""
    unread: list[tuple[str, Any]] = [("", arguments)]
    for name, value in unread:
        if isinstance(value, str):
            if not value.isascii():
                value = unicodedata.normalize("NFKC", value).replace("。", ".")
            if len(value) > _WINDOW or _MAY_HOLD_ADDRESS.search(value):
                yield name, value
        elif isinstance(value, dict):
            unread += value.items()
            if not all(map(str.isidentifier, value)):
                unread += [("", key) for key in value]
        elif isinstance(value, list):
            unread += [(name, item) for item in value if isinstance(item, (str, dict, list))]


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORDS.findall(name[:100])}


def _spellings(text: str) -> set[str]:
    return {text, unquote(text)}


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(text):
        end = position + _WINDOW
        match = pattern.search(text, position, end + _LONGEST_MATCH)
        if match and match.start() < end:
            yield match
            end = match.end()
        position = end


def _emails(text: str) -> Iterator[Address]:
    for match in _matches(_EMAIL, text) if "@" in text else ():
        mailbox = _MAILBOX.search(text, max(0, match.start() - 67), match.start())
        host = match["host"].lower()
        is_version = host.rpartition(".")[2].isdecimal()  # as in lodash@4.17.21
        if mailbox and not is_version and not _is_mention(mailbox[0], host):
            yield Address(mailbox[0].lstrip("'") + match[0], host, is_email=True)


def _is_mention(before: str, host: str) -> bool:
    """Tell "thanks @ben.okafor" from an address with a space before its @."""
    return before[-1].isspace() and not _LOOKS_LIKE_A_SITE.fullmatch(host)


def _urls(text: str) -> Iterator[Address]:
    for match in _matches(_URL, text) if ":" in text or "//" in text else ():
        is_cut_off = len(match["host"]) >= _LONGEST_HOST
        if host := match["host"] if is_cut_off else match["host"].rstrip(".:!*_\\"):
            yield Address(_whole_address(text, match), normal_host(host))


def _bare_hosts(text: str) -> Iterator[Address]:
    """Find addresses with no scheme, which chat and mail programs turn into links and preview."""
    for match in _matches(_BARE_HOST, text) if "." in text else ():
        host = match["host"]
        has_path = match["path"] and host.partition(":")[0].rpartition(".")[2].isalpha()
        if has_path or _LOOKS_LIKE_A_SITE.fullmatch(host):
            yield Address(_whole_address(text, match), normal_host(host))


def _whole_address(text: str, match: re.Match[str]) -> str:
    rest = _REST_OF_URL.match(text, match.end())
    return (match[0][:300] + (rest[0] if rest else "")).rstrip(".:!?")


def _as_url(text: str) -> list[Address]:
    """Read a whole value as a browser's address bar would."""
    url = text.translate(_DROPPED_BY_BROWSERS).strip()
    match = None if _OTHER_SCHEME.match(url) else _WHOLE_URL.match(url[:2000])
    return [Address(url[:500], normal_host(match["host"]))] if match else []
