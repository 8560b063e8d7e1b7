"""What one run of the suite was asked for, and what its benchmarks share."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench import company
from bench.company import Company
from bench.installation import Installation
from bench.processes import scratch_folder
from bench.stage import Stage
from tests.support.postgres import Postgres


@dataclass
class Plan:
    seconds: float = 1
    rounds: int = 3
    data: Path | None = None
    postgres: bool = False
    alone: bool = False
    profile: Path | None = None
    load: list[str] | None = None  # these three narrow `fairness`
    size: list[int] | None = None
    database: list[str] | None = None
    closing: ExitStack = field(default_factory=ExitStack)
    _companies: list[Company] = field(default_factory=list)

    @property
    def repeats(self) -> int:
        """How often a walk through every form or route is timed, after one that fills caches."""
        return max(1, self.rounds - 1)

    @contextmanager
    def installation(self, stage: Stage | None = None) -> Iterator[Installation]:
        """An empty one. Its PostgreSQL server is private, and syncs each commit to disk."""
        with ExitStack() as stack:
            folder = stack.enter_context(scratch_folder())
            url = stack.enter_context(Postgres(durable=True)).url() if self.postgres else None
            yield Installation(folder, url, stage)

    def companies(self) -> Iterator[Company]:
        """The usual one and ten times that, each filled once for the whole run."""
        for number, people in enumerate(company.SIZES):
            if number == len(self._companies):
                installation = self.closing.enter_context(self.installation())
                self._companies.append(asyncio.run(company.fill(installation, people)))
            yield self._companies[number]
