"""Figures beside their targets: one table, on the terminal and in a file."""

import os
import platform
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

HEADINGS = ("Benchmark", "What", "Figures", "Result", "Target", "Verdict")
COLOURS = {"met": "green", "missed": "red", "failed": "red"}


@dataclass(frozen=True)
class Target:
    side: Literal["at least", "at most", "under"]
    bound: float
    unit: str = "×"

    def is_met(self, value: float) -> bool:
        if self.side == "at least":
            return value >= self.bound
        return value <= self.bound if self.side == "at most" else value < self.bound


MEMORY = Target("under", 150, " MB")
# Cost may grow no faster than the job. The quarter on top allows for noise between rounds.
NO_DEARER = Target("at most", 1.25)


@dataclass
class Row:
    """`result` is what the target judges, if there is a target and it could be measured."""

    title: str
    figures: dict[str, float]
    target: Target | None = None
    result: float | None = None
    cpu_us: dict[str, float] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        if self.result is None:
            return "not measured"
        return "met" if self.target.is_met(self.result) else "missed"


@dataclass
class Outcome:
    name: str
    rows: list[Row] = field(default_factory=list)
    failure: str | None = None


def line(row: Row) -> str:
    return " | ".join(filter(None, _cells(row)))


def show(outcomes: list[Outcome]) -> None:
    table = Table(*HEADINGS, box=box.SIMPLE_HEAD, caption=_tally(outcomes))
    for *cells, verdict in _lines(outcomes):
        table.add_row(*map(Text, cells), Text(verdict, COLOURS.get(verdict, "")))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def save(outcomes: list[Outcome], folder: Path, name: str = "summary") -> None:
    lines = [HEADINGS, ("---",) * len(HEADINGS), *_lines(outcomes)]
    table = "".join(f"| {' | '.join(c.replace('|', '/') for c in cells)} |\n" for cells in lines)
    machine = f"Python {platform.python_version()}, {os.cpu_count()} cores."
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.md").write_text(f"{table}\n{_tally(outcomes)} {machine}\n", "utf-8")


def _lines(outcomes: list[Outcome]) -> list[tuple[str, ...]]:
    lines: list[tuple[str, ...]] = []
    for outcome in outcomes:
        lines += [(outcome.name, *_cells(row)) for row in outcome.rows]
        if outcome.failure:
            lines.append((outcome.name, outcome.failure.splitlines()[0], "", "", "", "failed"))
    return lines


def _cells(row: Row) -> tuple[str, ...]:
    figures = "; ".join(
        f"{name}: {_number(value)}"
        + (f" ({_number(row.cpu_us[name])} µs CPU)" if name in row.cpu_us else "")
        for name, value in row.figures.items()
    )
    if (target := row.target) is None:
        return row.title, figures, "", "", ""
    result = "" if row.result is None else _number(row.result) + target.unit
    return row.title, figures, result, f"{target.side} {target.bound:g}{target.unit}", row.verdict


def _tally(outcomes: list[Outcome]) -> str:
    verdicts = Counter(cells[-1] for cells in _lines(outcomes) if cells[-1])
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()) + "."


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
