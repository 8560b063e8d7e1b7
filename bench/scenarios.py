"""The gateway benchmark's scenarios, their targets, and the order in which they are run."""

import statistics
import sys
from dataclasses import dataclass, field

from bench.load import Connection, Operation, Sample, measure
from bench.processes import BenchError
from bench.report import Row, Target
from bench.stage import Gateway
from bench.workloads import Client

OURS, PEER = "Trunkline", "FastMCP"
WARM_UP_SECONDS = 0.5


@dataclass(frozen=True)
class Scenario:
    title: str
    tool: str | None  # With none, the tools are listed.
    connections: int
    figure: str
    target: Target

    @property
    def toolset(self) -> str:
        return "few" if self.tool else "many"


SCENARIOS = {
    "calls": Scenario(
        "Calls per second, 32 connections", "short_answer", 32, "per_second", Target("at least", 6)
    ),
    "large": Scenario(
        "The same with 70 KB answers", "long_answer", 32, "per_second", Target("at least", 4)
    ),
    "changes": Scenario(
        "The same with trusted changes", "make_change", 32, "per_second", Target("at least", 4)
    ),
    "latency": Scenario(
        "Median latency in ms, 1 connection", "short_answer", 1, "median_ms", Target("at most", 0.5)
    ),
    "listing": Scenario("Listing 1,000 tools in ms", None, 1, "median_ms", Target("at most", 0.1)),
}


@dataclass
class Contest:
    gateways: dict[str, Gateway]
    rounds: int
    seconds: float
    our_calls: int = 0
    samples: dict[str, dict[str, list[Sample]]] = field(default_factory=dict)

    async def run(self, scenario: Scenario, revisions: list[str]) -> Row:
        """Gateways take turns, so that a busy spell on the machine falls on all alike."""
        runs = [(name, revision) for revision in revisions for name in self.gateways]
        samples: dict[tuple[str, str], list[Sample]] = {run: [] for run in runs}
        for name, revision in runs:
            await self._sample(name, scenario, revision, WARM_UP_SECONDS)
        for number in range(self.rounds):
            for name, revision in runs[:: -1 if number % 2 else 1]:
                sample = await self._sample(name, scenario, revision, self.seconds)
                samples[name, revision].append(sample)
        self.samples[scenario.title] = {" ".join(run): samples[run] for run in runs}

        def median(name: str, revision: str, figure: str = scenario.figure) -> float:
            return float(statistics.median(getattr(s, figure) for s in samples[name, revision]))

        # All are judged on the client revision that suits the peer best.
        favoured = PEER if PEER in self.gateways else next(iter(self.gateways))
        best = max if scenario.figure == "per_second" else min
        chosen = best(revisions, key=lambda revision: median(favoured, revision))
        print(f"{scenario.title}: client revision {chosen}", file=sys.stderr)
        figures = {name: median(name, chosen) for name in self.gateways}
        cpu_us = {name: median(name, chosen, "cpu_us") for name in self.gateways}
        ratio = figures[OURS] / figures[PEER] if {OURS, PEER} <= figures.keys() else None
        return Row(scenario.title, figures, scenario.target, ratio, cpu_us)

    async def _sample(self, name: str, scenario: Scenario, revision: str, seconds: float) -> Sample:
        child, endpoint = self.gateways[name][scenario.toolset]

        async def workload(connection: Connection) -> Operation:
            client = Client(connection, endpoint, revision)
            if scenario.tool:
                return await client.calling(scenario.tool)
            return await client.listing(scenario.toolset)

        try:
            sample = await measure(child, workload, scenario.connections, seconds)
        except (BenchError, ConnectionError) as error:
            raise BenchError(f"{name}, {revision}, {scenario.title}: {error}") from None
        if name == OURS and scenario.tool:
            self.our_calls += sample.calls
        return sample

    def memory(self) -> Row:
        megabytes = {
            name: max(child.megabytes() for child, _ in gateway.values())
            for name, gateway in self.gateways.items()
        }
        target = Target("under", 150, " MB")
        return Row("Memory after the run in MB", megabytes, target, megabytes.get(OURS))
