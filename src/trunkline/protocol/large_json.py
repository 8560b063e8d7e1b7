"""Parse and encode large JSON a piece at a time, and hold it to the limits on untrusted JSON.

A parser cannot be interrupted, and millions of values would take it most of a second. So the text
is cut at commas outside strings. Each piece is made valid by itself: brackets that are open at its
start are opened again around a placeholder, and those open at its end are closed after a marker.
Its members are then added to the containers that the earlier pieces left open.
"""

import gc
from collections.abc import Callable, Iterator
from itertools import islice
from operator import length_hint
from secrets import token_hex
from typing import Any

from msgspec.json import encode

from trunkline.errors import Problem

MAX_NESTING = 128
# Three bytes of JSON can take seventy in memory, so its size alone is no bound.
MAX_CONTAINERS = 2_000_000
SLICE = 128 << 10
VALUES_A_PIECE = 10_000
_MEMBERS_A_PIECE, _WEIGHT_OF_A_PIECE = 200, 20_000

_START, _END = token_hex(8), token_hex(8)  # random markers, so that no input can forge them
_REOPEN = {ord("["): b"[", ord("{"): f'{{"{_START}":'.encode()}
_MARK = {ord("["): f',"{_END}"'.encode(), ord("{"): f',"{_END}":"{_END}"'.encode()}
_CLOSE = bytes.maketrans(b"[{", b"]}")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class PastLimit(Problem):
    """The JSON may be valid, but it is past one of the limits."""


class NumberTooLarge(PastLimit):
    def __init__(self) -> None:
        super().__init__("A number in the JSON is too large.")


class TooDeep(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"The JSON is nested more than {MAX_NESTING} levels deep.")


class TooManyContainers(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"The JSON holds more than {MAX_CONTAINERS:,} objects and arrays.")


class NotJson(Problem):
    def __init__(self) -> None:
        super().__init__("The text is not valid JSON.")


class Parser:
    """Parses JSON incrementally. Each of `steps()` takes a few ms, and the last sets `value`."""

    def __init__(self, data: bytes, parse: Callable[[bytes], Any]) -> None:
        self.value: Any = None
        self.pieces = 0
        self._data, self._parse = data, parse
        self._open: list[Any] = []  # the unfinished containers, outermost first
        self._start, self._brackets = 0, b""  # where the next piece starts, and what is open there

    def steps(self) -> Iterator[None]:
        brackets, containers, values = b"", 0, 0
        for offset, structure in _without_strings(self._data):
            before, comma, after = structure.rpartition(b",")
            early, late = (part.translate(None, _NOT_BRACKETS) for part in (before, after))
            containers += sum(part.count(opening) for part in (early, late) for opening in b"[{")
            if containers > MAX_CONTAINERS:
                raise TooManyContainers
            brackets, values = _still_open(brackets + early), values + structure.count(b",")
            if comma and values >= VALUES_A_PIECE:
                if not brackets:
                    raise NotJson
                self._add_piece(offset + len(before), brackets)
                values = 0
            brackets = _still_open(brackets + late)
            yield
        self._add_piece(len(self._data), b"")

    def _add_piece(self, end: int, open_at_end: bytes) -> None:
        text = self._data[self._start : end]
        if self._brackets:
            text = b"".join((*map(_REOPEN.__getitem__, self._brackets), b"0", text))
        if open_at_end:
            text += _MARK[open_at_end[-1]] + open_at_end.translate(_CLOSE)[::-1]
        node = piece = self._parse(text)
        left_open = _path_to_marker(piece, len(open_at_end)) if open_at_end else []
        for depth, container in enumerate(self._open):
            if depth < len(left_open) and left_open[depth] is node:
                left_open[depth] = container
            if isinstance(node, list):
                container.extend(node[1:])
                node = node[0]
            else:
                inner = node.pop(_START)
                container.update(node)
                node = inner
        if not self._open:
            self.value = piece
        self._open, self._start, self._brackets = left_open, end, open_at_end
        self.pieces += 1


def _without_strings(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each slice with its offset, and with the contents of its strings blanked out."""
    in_string, escape = 0, b""
    for start in range(0, len(data), SLICE):
        offset, text, escape = start - len(escape), escape + data[start : start + SLICE], b""
        if b"\\" in text:
            text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            escape = b"\\" if text.endswith(b"\\") else b""
        if in_string and b'"' not in text:
            yield offset, b""
            continue
        parts = text.split(b'"')
        parts[1 - in_string :: 2] = map(bytes, map(len, parts[1 - in_string :: 2]))
        in_string = (in_string + len(parts) - 1) % 2
        yield offset, b'"'.join(parts)


def _still_open(brackets: bytes) -> bytes:
    """Cancel the matching pairs in a run of brackets, and return the opening ones that remain."""
    for _ in range(MAX_NESTING + 1):
        brackets, before = brackets.replace(b"[]", b"").replace(b"{}", b""), brackets
        if brackets == before and brackets.strip(b"[{"):
            raise NotJson
        if brackets == before and len(brackets) <= MAX_NESTING:
            return brackets
    raise TooDeep


def _path_to_marker(node: Any, depth: int) -> list[Any]:
    """Remove the marker at the end of a piece, and return the containers that led to it.

    The marker is nearly always under an object's last key. Earlier keys are searched too, because a
    duplicate key keeps the position of its first occurrence.
    """
    if isinstance(node, list) and node:
        if depth == 1:
            return [node] if node[-1] == _END and node.pop() else []
        members = node[-1:]
    elif isinstance(node, dict):
        if depth == 1:
            return [node] if node.pop(_END, None) else []
        members = list(node.values())
    else:
        return []
    for member in reversed(members):
        if path := _path_to_marker(member, depth - 1):
            return [node, *path]
    return []


def encode_in_pieces(value: Any) -> bytearray:
    """Encode parsed JSON in many short steps, so that a thread can do it without stalling the loop.

    The encoder keeps the interpreter's lock, and millions of decimals take it half a second.
    """
    output = bytearray()
    _append(value, output)
    return output


def _append(value: Any, output: bytearray) -> None:
    if not isinstance(value, (dict, list)) or _is_light(value):
        output += encode(value)
        return
    is_object = isinstance(value, dict)
    members = iter(value.items() if isinstance(value, dict) else value)
    output += b"{" if is_object else b"["
    while group := list(islice(members, _MEMBERS_A_PIECE)):
        if _is_light(piece := dict(group) if is_object else group):
            output += encode(piece)[1:-1] + b","
            continue
        for member in group:
            if is_object:
                output += encode(member[0]) + b":"
            _append(member[1] if is_object else member, output)
            output += b","
    output[-1:] = b"}" if is_object else b"]"


def _is_light(value: Any) -> bool:
    """Tell whether a value has few members and characters in all, and stop early if it has not."""
    room, level = _WEIGHT_OF_A_PIECE, [value]
    while level:
        if (room := room - sum(map(length_hint, level))) < 0:
            return False
        level = gc.get_referents(*level)
    return True
