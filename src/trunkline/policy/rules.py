"""An admin's rules on arguments, and the pure function that applies them to one call.

A test of a value has three results: it passes, it fails, or it cannot be judged, because a server
might read the value differently from us. A value that cannot be judged never helps the call: a
rule that refuses or asks then applies, and a rule that allows does not.
"""

import math
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jsonschema_rs
from msgspec import Struct

Effect = Literal["refuse", "ask", "allow"]
Result = bool | None  # None: it cannot be judged
TESTS = ("one_of", "domain", "host", "under", "matches", "at_most")
STRICTNESS: dict[Effect | None, int] = {"refuse": 3, "ask": 2, "allow": 1, None: 0}

_LINEAR_TIME = jsonschema_rs.RegexOptions(size_limit=100_000, dfa_size_limit=200_000)
_ADDRESS = r"(?:mailto:)?[\w.#$&*+=^~/'-]{1,64}@([\w.-]{1,253})"
_NAME = r'(?:"[^"@\\\x00-\x1f]{0,200}"[ ]?|[^"<>@,;:\\()\x00-\x1f]{0,200})'
_MAILBOX = re.compile(
    rf"""(?:(?:{_NAME}|"?(?P<same>[^\s"<>]{{1,320}})"?[ ]?(?=<(?P=same)>))<{_ADDRESS}>|{_ADDRESS})
    (?:[ ]\([^()@\\\x00-\x1f]{{0,200}}\))?(?:[\s,;]+|\Z)""",
    re.I | re.X,
)
_URL = re.compile(
    r"(?:https?://)?([\w.-]{1,253}|\[[\da-f:]{2,39}\])(?::(\d{1,5}))?(?:[/?#][^\\\s]*)?", re.I
)
_NUMERIC_HOST = re.compile(r"(?:.*\.)?(?:\d+|0x[\da-f]*)")
_IPV4 = re.compile(r"(?:(?:0|[1-9]\d{0,2})\.){3}(?:0|[1-9]\d{0,2})")
_ODD_PATH = re.compile(r"[\\\x00-\x1f]|%(?:2e|2f|5c|25|00)|^~|^[a-z][a-z\d+.-]*:|\.\.[ ;.]", re.I)
# Stands for a value that cannot be judged: its key is spelled differently, as in another letter
# case, or its path leads into a string or other scalar.
_UNREADABLE = object()


class Condition(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Holds if the named arguments have at least one value, and every value passes the one test."""

    arguments: tuple[str, ...]  # dotted paths, which look into lists
    one_of: tuple[str, ...] | None = None
    domain: tuple[str, ...] | None = None
    host: tuple[str, ...] | None = None
    under: tuple[str, ...] | None = None
    matches: str | None = None
    at_most: float | None = None


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True, cache_hash=True):
    name: str
    tools: tuple[str, ...]  # the server's own names, where * stands for any text
    subjects: frozenset[str] | None = None  # the ids of the people and groups that it is for
    when: tuple[Condition, ...] = ()
    unless: tuple[Condition, ...] = ()
    then: Effect
    even_with_private_content: bool = False

    @cached_property
    def checks(self) -> tuple[tuple[tuple[str, ...], Callable[[Any], Result]], ...]:
        return tuple((each.arguments, compile_test(each)) for each in self.when or self.unless)

    def names_tool(self, name: str) -> bool:
        return any(matches_name(pattern, name) for pattern in self.tools)


class Ruling(NamedTuple):
    """What the strictest of the rules that apply to a call says."""

    effect: Effect | None = None
    name: str = ""
    lifts_private_content: bool = False


NO_RULING = Ruling()


def matches_name(pattern: str, name: str) -> bool:
    return fnmatchcase(name.casefold(), pattern.casefold().replace("[", "[[]"))


def for_tool(rules: Iterable[Rule], name: str) -> tuple[Rule, ...]:
    """Select a tool's rules, in an order that depends only on what they say: strictest first."""
    found = (rule for rule in rules if rule.names_tool(name))
    return tuple(
        sorted(found, key=lambda r: (-STRICTNESS[r.then], not r.even_with_private_content, r.name))
    )


def apply(rules: tuple[Rule, ...], arguments: dict[str, Any] | None) -> Ruling:
    """Find the strictest rule that applies, among those that `for_tool` returned.

    With None for `arguments`, as when tools are listed, only rules without conditions apply.
    """
    if arguments is None:
        return apply(tuple(rule for rule in rules if not rule.checks), {})
    found: dict[tuple[str, ...], list[Any]] = {}
    for rule in rules:
        holds: Result = True
        for paths, test in rule.checks:
            if (values := found.get(paths)) is None:
                values = found[paths] = values_at(arguments, paths)
            result = test(values[0]) if len(values) == 1 else _all_pass(map(test, values))
            if not result:
                holds = result
                if result is False:
                    break
        if rule.then != "allow" if holds is None else holds is (not rule.unless):
            return Ruling(rule.then, rule.name, rule.even_with_private_content)
    return NO_RULING


def values_at(arguments: dict[str, Any], paths: Iterable[str]) -> list[Any]:
    """Collect the values at dotted paths. A null or an empty string counts as no value."""
    values: list[Any] = []
    for path in paths:
        _collect(arguments, path, values)
    return values


def _collect(node: Any, path: str, values: list[Any]) -> None:
    if isinstance(node, list):
        for item in node:
            _collect(item, path, values)
    elif node is None or node == "":
        pass
    elif not path:
        values.append(node)
    elif not isinstance(node, dict):
        values.append(_UNREADABLE)
    else:
        dotted = path + "."
        folded = dotted.casefold()
        for key, inner in node.items():
            if key == path or dotted.startswith(key + "."):
                _collect(inner, path[len(key) + 1 :], values)
                continue
            # Go's JSON decoder, among others, matches names in any letter case. PHP and Rails read
            # a form's `to[]` as `to`, and its `ticket[project]` as `ticket.project`.
            name = (key.replace("[", ".").replace("]", "") if "[" in key else key).casefold()
            if folded.startswith(name + ".") or name.startswith(folded):
                values.append(_UNREADABLE)


def _all_pass(results: Iterable[Result]) -> Result:
    found = set(results)
    return None if None in found else found == {True}


def compile_test(condition: Condition) -> Callable[[Any], Result]:
    """Build the function that tests one value. Raises `ValueError` for an unusable pattern."""
    if condition.at_most is not None:
        return _at_most(Decimal(str(condition.at_most)))
    if condition.one_of is not None:
        test = _one_of(condition.one_of)
    elif condition.domain is not None:
        test = _domain(condition.domain)
    elif condition.host is not None:
        test = _host(condition.host)
    elif condition.under is not None:
        test = _under(condition.under)
    else:
        test = _matches(condition.matches or "")

    def test_value(value: Any) -> Result:
        if type(value) is str:
            return test(value)
        if type(value) is int:
            return test(str(value))
        is_scalar = type(value) in (float, bool)
        return test(str(value).lower().removesuffix(".0")) if is_scalar else None

    return test_value


def _one_of(listed: tuple[str, ...]) -> Callable[[str], Result]:
    exact, loose = frozenset(listed), frozenset(map(_loosely, listed))

    def test(text: str) -> Result:
        if text in exact:
            return True
        if text.isalpha() and text.isascii():
            return None if text.lower() in loose else False
        # Several values in one string, such as "a, b", are a list to some servers.
        return False if loose.isdisjoint(map(_loosely, {text, *re.split("[,;\n]", text)})) else None

    return test


def _loosely(text: str) -> object:
    """Reduce text to what a forgiving server might take it for: `#General ` is `general`."""
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text)
    plain = "".join(filter(str.isprintable, plain)).casefold().strip(" #@/\"'")
    number = _number(plain)
    return plain if number is None else number


def _domain(listed: tuple[str, ...]) -> Callable[[str], Result]:
    def test(text: str) -> Result:
        text, position, results = text.strip().lstrip(",;"), 0, set()
        while position < len(text):
            if (mailbox := _MAILBOX.match(text, position)) is None:
                return None
            results.add(_name_is_listed(mailbox[2] or mailbox[3], listed))
            position = mailbox.end()
        return _all_pass(results) if results else None

    return test


def _host(listed: tuple[str, ...]) -> Callable[[str], Result]:
    def test(text: str) -> Result:
        if (url := _URL.fullmatch(text.strip())) is None:
            return None
        host = url[1].lower().removesuffix(".")
        if _NUMERIC_HOST.fullmatch(host) and not _IPV4.fullmatch(host):
            return None
        port = int(url[2] or (80 if text.strip().lower().startswith("http:") else 443))
        if f"{host}:{port}" in listed or host.removeprefix("www.") in listed:
            return True
        return None if host.startswith("[") else _name_is_listed(host, listed)

    return test


def _name_is_listed(name: str, listed: tuple[str, ...]) -> Result:
    """Look up a DNS name. A subdomain of a listed name passes only if `*.` is listed with it."""
    try:
        name = (name if name.isascii() else name.encode("idna").decode()).lower().removesuffix(".")
    except UnicodeError:
        return None
    if name in listed or any(it[:2] == "*." and name.endswith(it[1:]) for it in listed):
        return True
    return None if any(name.endswith("." + it) for it in listed) else False


def _under(folders: tuple[str, ...]) -> Callable[[str], Result]:
    prefixes = tuple(_resolved(folder) for folder in folders)
    loose = tuple(unicodedata.normalize("NFKC", prefix).casefold() for prefix in prefixes)

    def test(text: str) -> Result:
        path = _resolved(text)
        if _ODD_PATH.search(text) or path.startswith("../") or text != text.strip():
            return None
        if path.startswith(prefixes):
            return True
        # A relative path starts wherever the server stands, and many file systems ignore case.
        same_kind = all((prefix[0] == "/") == (path[0] == "/") for prefix in prefixes)
        alike = _resolved(unicodedata.normalize("NFKC", text)).casefold().startswith(loose)
        return False if same_kind and not alike else None

    return test


def _resolved(path: str) -> str:
    return re.sub("/+", "/", posixpath.normpath(path) + "/")


def _matches(pattern: str) -> Callable[[str], Result]:
    def compiled(text: str) -> Callable[[str], bool]:
        schema = {"pattern": text}
        return jsonschema_rs.validator_for(schema, pattern_options=_LINEAR_TIME).is_valid

    compiled(pattern)  # validate it alone, so that a stray `)` cannot escape the anchors below
    exact, loose = compiled(f"^(?:{pattern})$"), compiled(rf"(?is)^\s*(?:{pattern})\s*$")
    return lambda text: True if exact(text) else None if loose(text) else False


def _at_most(limit: Decimal) -> Callable[[Any], Result]:
    whole = math.floor(limit)

    def test(value: Any) -> Result:
        if type(value) is int:
            return value <= whole
        number = _number(str(value)) if type(value) in (float, str) else None
        return None if number is None else number <= limit

    return test


def _number(text: str) -> Decimal | None:
    if len(text) < 400 and text.isascii() and text[-1:].isdigit() and "_" not in text:
        with suppress(InvalidOperation):
            return number if (number := Decimal(text)).is_finite() else None
    return None
