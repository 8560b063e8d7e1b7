"""Parse an OpenAPI document, in JSON or YAML, within limits, and follow its references."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from typing import Any

import yaml

from trunkline import protocol
from trunkline.backends.openapi_source import check_size
from trunkline.egress import resolve_link
from trunkline.errors import Problem
from trunkline.protocol import Json
from trunkline.protocol.json_schema import follow
from trunkline.protocol.large_json import MAX_NESTING, PastLimit, TooDeep

MOST_YAML_VALUES = 1_000_000  # counting those that aliases repeat
_MOST_HOPS = 32
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# YAML 1.2's core schema, as OpenAPI asks. PyYAML's own would turn `no` and dates into other types.
_CONSTANTS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")
_MAY_REFER_ELSEWHERE = re.compile(rb"""\$ref["']?\s*+:\s*+["']?+[^#]""")
_TOO_DEEP = f"The document is nested more than {MAX_NESTING} levels deep."


class Unusable(Problem):
    """One operation cannot become a tool. The others are not affected."""


def mapping(value: Any) -> Json:
    """Return a part of a document if it is an object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any, longest: int = 1000) -> str:
    return value.strip()[:longest].replace("\0", "") if isinstance(value, str) else ""


def decoded(content: bytes) -> str:
    is_wide = content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise Problem("The document is not text. Give it as JSON or YAML, in UTF-8.") from None


def parse(content: bytes) -> Any:
    check_size(content)
    content = decoded(content).encode()
    start = content[:1000].lstrip()
    if start.startswith(b"<"):
        raise Problem(
            "This is a web page or XML, not an OpenAPI document. Look on the API's page for a "
            "link to openapi.json or swagger.json."
        )
    if not start.startswith((b"{", b"[")):
        return _YamlReader(content).read()
    try:
        return protocol.decode_json(content)
    except TooDeep:
        raise Problem(_TOO_DEEP) from None
    except PastLimit:
        raise
    except Problem:
        raise Problem("The document is not valid JSON. It may have been cut short.") from None


class _YamlReader:
    """Builds JSON values from YAML's events, so that depth and aliases are bounded as it reads."""

    def __init__(self, content: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(content, _LOADER)
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # a value, its weight and its height
        self._weight = 0
        self._deepest = 0

    def read(self) -> Any:
        try:
            first = next((e for e in self._events if isinstance(e, yaml.NodeEvent)), None)
            return first and self._value(first, 0)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            raise Problem(f"The document is not JSON, and is not valid YAML{where}.") from None

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Problem(f"The YAML alias *{str(event.anchor)[:60]} names no anchor.")
            repeated, weight, height = self._anchors[event.anchor]
            self._count(weight, depth + height)
            return repeated
        weight, deepest, self._deepest = self._weight, self._deepest, depth
        self._count(1 + len(getattr(event, "value", "")) // 64, depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._members()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - weight, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _mapping(self, depth: int) -> Json:
        own = {}
        for event in self._members():
            key = self._value(event, depth)
            own[getattr(event, "value", None) or str(key)] = self._value(next(self._events), depth)
        merged = own.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            own = mapping(inherited) | own
        return own

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, weight: int, depth: int) -> None:
        self._weight += weight
        self._deepest = max(self._deepest, depth)
        if depth > MAX_NESTING:
            raise Problem(_TOO_DEEP)
        if self._weight > MOST_YAML_VALUES:
            raise Problem(f"The YAML holds more than {MOST_YAML_VALUES:,} values, with aliases.")


def _scalar(word: str) -> Any:
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if number := _NUMBER.fullmatch(word):
        return float(word) if number[1] or number[2] else int(word)
    return word


class Document:
    """An OpenAPI 3.0, 3.1 or Swagger 2.0 document, with the other files that it refers to."""

    def __init__(self, content: bytes, address: str = "") -> None:
        self.address = address
        self.root = _checked(parse(content))
        self.is_swagger = "openapi" not in self.root
        # By address: a file's contents, or the `Problem` with it. None while it is to be fetched.
        self.files: dict[str, Any] = {"": self.root}
        if _MAY_REFER_ELSEWHERE.search(content):
            self._note_references(self.root, address)

    @property
    def missing(self) -> list[str]:
        """The addresses of files that are referred to, and have not been added."""
        return [address for address, found in self.files.items() if found is None]

    def add(self, address: str, content: bytes) -> None:
        self.files[address] = parsed = parse(content) or {}
        self._note_references(parsed, address)

    def _note_references(self, parsed: Any, base: str) -> None:
        """Make each reference absolute, so that it means the same wherever it is copied to."""
        waiting, seen = [parsed], set()
        while waiting:
            part = waiting.pop()
            if id(part) in seen or not isinstance(part, dict | list):
                continue
            seen.add(id(part))
            waiting += part.values() if isinstance(part, dict) else part
            if isinstance(part, dict) and isinstance(part.get("$ref"), str):
                link, _, fragment = part["$ref"].partition("#")
                try:
                    address = resolve_link(base, link) if link else base
                except Problem:
                    continue
                address = "" if address == self.address else address
                self.files.setdefault(address, None)
                part["$ref"] = f"{address}#{fragment}"

    def target(self, reference: str) -> Any:
        """Return what a `$ref` points at."""
        address, _, fragment = reference.partition("#")
        found, name = self.files.get(address), address.partition("?")[0][-80:]
        if isinstance(found, Problem):
            raise Unusable(f"It refers to {name}, which could not be read. {found.message}")
        if found is None:
            raise Unusable(f"It refers to the file {name}. Give one bundled document instead.")
        try:
            return follow(found, fragment)
        except LookupError:
            raise Unusable(f"It refers to #{fragment[:120]}, which does not exist.") from None

    def followed(self, part: Any) -> Json:
        """Resolve an object's top-level `$ref`. Sibling keys override those of the target."""
        found = mapping(part)
        for _ in range(_MOST_HOPS):
            if not isinstance(reference := found.get("$ref"), str):
                return found
            beside = {key: value for key, value in found.items() if key != "$ref"}
            found = mapping(self.target(reference)) | beside
        raise Unusable("One of its references leads only back to itself.")


def _checked(root: Any) -> Json:
    if root is None:
        raise Problem("The document is empty.")
    found = mapping(root)
    version = str(found.get("openapi") or found.get("swagger") or found.get("swaggerVersion") or "")
    if re.match(r"3(\.[01]\b|$)" if "openapi" in found else r"2(\.0)?$", version):
        return found
    if version:
        raise Problem(
            f"The document is of version {version[:20]}. OpenAPI 3.0 and 3.1 and Swagger 2.0 work."
        )
    if "asyncapi" in found:
        raise Problem("This is an AsyncAPI document, which describes events and not a REST API.")
    if "item" in found and "info" in found:
        raise Problem("This is a Postman collection. Convert it to OpenAPI first.")
    raise Problem("This is not an OpenAPI document: it has no `openapi` or `swagger` version.")
