"""Prints figures beside their targets, and keeps them as JSON."""

import os
import platform
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from bench.processes import OUTPUT


@dataclass(frozen=True)
class Target:
    side: Literal["at least", "at most", "under"]
    bound: float
    unit: str = "×"

    def is_met(self, value: float) -> bool:
        if self.side == "at least":
            return value >= self.bound
        return value <= self.bound if self.side == "at most" else value < self.bound


@dataclass
class Row:
    """A figure for each contender. `result` is what the target judges, if it could be measured."""

    title: str
    figures: dict[str, float]
    target: Target
    result: float | None
    cpu_us: dict[str, float] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        if self.result is None:
            return "not judged"
        return "met" if self.target.is_met(self.result) else "missed"


def show(rows: list[Row]) -> None:
    names = list(rows[0].figures)
    figures, cpu = _table("", *names, "Result", "Target", ""), _table("CPU µs per call", *names)
    for row in rows:
        target = row.target
        figures.add_row(
            row.title,
            *(_number(row.figures[name]) for name in names),
            "" if row.result is None else _number(row.result) + target.unit,
            f"{target.side} {target.bound:g}{target.unit}",
            {"met": "[green]met", "missed": "[red]missed"}.get(row.verdict, row.verdict),
        )
        if row.cpu_us:
            cpu.add_row(row.title, *(_number(row.cpu_us[name]) for name in names))
    Console(width=110).print(figures, cpu)


def save(name: str, rows: list[Row], **details: Any) -> None:
    machine = {"python": platform.python_version(), "cores": os.cpu_count()}
    judged = [asdict(row) | {"verdict": row.verdict} for row in rows]
    file = OUTPUT / f"{name}.json"
    record = msgspec.json.encode({"machine": machine, "rows": judged, **details}, enc_hook=str)
    file.write_bytes(msgspec.json.format(record))
    print(f"Every round is in {file}")


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
