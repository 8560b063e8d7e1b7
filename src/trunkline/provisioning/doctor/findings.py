"""What each step found."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from trunkline.backends.mcp import UpstreamError
from trunkline.connections.oauth.failures import advice
from trunkline.connectors import Connector
from trunkline.errors import Problem

Status = Literal["ok", "skipped", "warning", "failed"]


class Finding(Struct, frozen=True):
    step: str
    status: Status
    detail: str  # what was seen and, unless all is well, what to do


class Halt(Exception):
    """A step failed, and those after it depend on it."""


class Report:
    def __init__(self, connector: Connector) -> None:
        self.findings: list[Finding] = []
        self._connector = connector
        self._step = ""

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """A `Problem` in the block fails the step, with the catalog's remedy where one fits."""
        self._step = name
        try:
            yield
        except UpstreamError as error:
            self.note("failed", advice(self._connector, error)[0])
            raise Halt from None
        except Problem as problem:
            self.note("failed", problem.message)
            raise Halt from None

    def note(self, status: Status, detail: str) -> None:
        self.findings.append(Finding(self._step, status, detail))

    def first(self, status: Status) -> Finding | None:
        return next((finding for finding in self.findings if finding.status == status), None)
