"""Loads that take turns, so that a busy spell on the machine falls on all alike."""

from collections.abc import Mapping
from contextlib import nullcontext
from statistics import median
from typing import NamedTuple

import uvloop

from bench.load import Sample, Workload, measure
from bench.plan import Plan
from bench.processes import BenchError, Child
from bench.profiling import profiling
from bench.report import NO_DEARER, Row, Target

CONNECTIONS = 32
WARM_UP_SECONDS = 0.3


class Load(NamedTuple):
    child: Child
    workload: Workload
    connections: int = CONNECTIONS


def take_turns(plan: Plan, loads: Mapping[str, Load]) -> dict[str, Sample]:
    """Medians of the rounds after a warm-up. `calls` counts them all, for an audit."""

    def sample(name: str, seconds: float) -> Sample:
        try:
            return uvloop.run(measure(*loads[name], seconds))
        except (BenchError, ConnectionError) as error:
            raise BenchError(f"{name}: {error}") from None

    warm_ups = {name: sample(name, min(WARM_UP_SECONDS, plan.seconds)) for name in loads}
    rounds: dict[str, list[Sample]] = {name: [] for name in loads}
    first = next(iter(loads.values())).child.process.pid
    with profiling(first, plan.profile) if plan.profile else nullcontext():
        for number in range(plan.rounds):
            for name in list(loads)[:: -1 if number % 2 else 1]:
                rounds[name].append(sample(name, plan.seconds))
    return {
        name: Sample(
            warm_ups[name].calls + sum(each.calls for each in samples),
            median(each.per_second for each in samples),
            median(each.median_ms for each in samples),
            median(each.cpu_us for each in samples),
        )
        for name, samples in rounds.items()
    }


def ratio(
    title: str, samples: Mapping[str, Sample], target: Target, figure: str = "per_second"
) -> Row:
    """Judges the first sample's figure over the second's, if there is a second."""
    figures = {name: getattr(sample, figure) for name, sample in samples.items()}
    first, *others = figures.values()
    cpu_us = {name: sample.cpu_us for name, sample in samples.items()}
    return Row(title, figures, target, first / others[0] if others else None, cpu_us)


def growth(
    title: str, samples: Mapping[str, Sample], work: float = 1, figure: str = "per_second"
) -> Row:
    """A usual load and then a larger one, each of whose operations is `work` times the job."""
    row = ratio(title, samples, NO_DEARER, figure)
    usual, larger = row.figures.values()
    row.result = (usual / larger if figure == "per_second" else larger / usual) / work
    return row
