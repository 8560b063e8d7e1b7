"""/mcp beside FastMCP, on one core each, and beside itself at ten times the size."""

from collections.abc import Awaitable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import cycle

from bench.installation import Installation
from bench.load import Connection, Operation, Sample
from bench.peer import fastmcp
from bench.plan import Plan
from bench.processes import BenchError
from bench.report import MEMORY, Row, Target
from bench.stage import Gateway, Stage, staged
from bench.tools import LEGACY, MODERN
from bench.turns import CONNECTIONS, Load, growth, ratio, take_turns
from bench.workloads import Client

OURS, PEER = "Trunkline", "FastMCP"
CLIENTS = {"old client": LEGACY, "new client": MODERN}
SERVERS = {
    "New server": (MODERN, False, False),
    "Streamed server": (LEGACY, True, False),
    "TLS server": (LEGACY, False, True),
}


@dataclass(frozen=True)
class Job:
    tool: str | None = "short_answer"  # With none, the tools are listed.
    connections: int = CONNECTIONS
    toolset: str = "few"

    @property
    def figure(self) -> str:
        """A lone connection's rate would count the time spent checking its replies."""
        return "per_second" if self.connections > 1 else "median_ms"


CALLS, CROWD, LISTING = Job(), Job(connections=10 * CONNECTIONS), Job(None, 1, "many")
RATE = "Calls a second, 32 connections"
HEADLINE = [
    (RATE, CALLS, Target("at least", 10)),
    ("The same with 70 KB answers", Job("long_answer"), Target("at least", 7)),
    ("The same with trusted changes", Job("make_change"), Target("at least", 4)),
    ("Median latency in ms, 1 connection", Job(connections=1), Target("at most", 0.3)),
    ("Listing 1,000 tools in ms", LISTING, Target("at most", 0.1)),
]


@dataclass
class Contest:
    plan: Plan
    installation: Installation
    gateways: dict[str, Gateway]
    our_calls: int = 0

    def sample(self, entries: dict[str, tuple[str, Job, str]]) -> dict[str, Sample]:
        """Each entry is a gateway, its job and the client's revision."""
        samples = take_turns(self.plan, {name: self._load(*e) for name, e in entries.items()})
        self.our_calls += sum(
            samples[name].calls
            for name, (who, job, _) in entries.items()
            if who == OURS and job.tool
        )
        if (logged := self.installation.count("activity")) != self.our_calls:
            raise BenchError(f"{self.our_calls:,} calls left {logged:,} activity rows.")
        return samples

    def against_peer(self, title: str, job: Job, target: Target) -> Row:
        """Both are judged on the client revision that suits the peer best."""
        entries = {
            f"{who}, {client}": (who, job, revision)
            for client, revision in CLIENTS.items()
            for who in self.gateways
        }
        samples, favoured = self.sample(entries), list(self.gateways)[-1]
        figure, best = job.figure, max if job.connections > 1 else min
        client = best(CLIENTS, key=lambda client: getattr(samples[f"{favoured}, {client}"], figure))
        names = [f"{who}, {client}" for who in self.gateways]
        judged = ratio(title, {name: samples[name] for name in names}, target, figure)
        every = ratio(title, {name: samples[name] for name in [*names, *entries]}, target, figure)
        return replace(every, result=judged.result)

    def crowded(self, title: str = "Calls a second") -> Row:
        jobs = {f"{job.connections} connections": job for job in (CALLS, CROWD)}
        return self.grown(f"{title}, and the cost of one in a crowd", jobs)

    def grown(self, title: str, jobs: dict[str, Job], work: float = 1) -> Row:
        samples = self.sample({name: (OURS, job, MODERN) for name, job in jobs.items()})
        return growth(title, samples, work, next(iter(jobs.values())).figure)

    def memory(self, target: Target | None = MEMORY) -> Row:
        megabytes = {
            name: max(child.megabytes() for child, _ in gateway.values())
            for name, gateway in self.gateways.items()
        }
        return Row("Memory afterwards in MB", megabytes, target, megabytes[OURS])

    def _load(self, who: str, job: Job, revision: str) -> Load:
        child, endpoint = self.gateways[who][job.toolset]

        def workload(connection: Connection) -> Awaitable[Operation]:
            client = Client(connection, endpoint, revision)
            return client.calling(job.tool) if job.tool else client.listing(job.toolset)

        return Load(child, workload, job.connections)


@contextmanager
def contest(
    plan: Plan, stage: Stage, toolsets: Sequence[str] = ("few",), **settings: int
) -> Iterator[Contest]:
    with plan.installation(stage) as installation, ExitStack() as stack:
        gateways = {OURS: stack.enter_context(installation.gateway(toolsets, **settings))}
        if not plan.alone:
            gateways[PEER] = stack.enter_context(fastmcp(stage, toolsets))
        yield Contest(plan, installation, gateways)


def headline(plan: Plan) -> Iterator[Row]:
    with staged() as stage, contest(plan, stage, ["few", "many"]) as running:
        for scenario in HEADLINE:
            yield running.against_peer(*scenario)
        yield running.memory()


def on_postgres(plan: Plan) -> Iterator[Row]:
    with staged() as stage, contest(replace(plan, postgres=True), stage) as running:
        yield running.against_peer(RATE, CALLS, Target("at least", 5))
        yield running.memory()
        yield running.crowded()


def other_servers(plan: Plan) -> Iterator[Row]:
    for name, server in SERVERS.items():
        with staged(*server) as stage, contest(plan, stage) as running:
            yield running.against_peer(f"{name}: calls a second", CALLS, Target("at least", 6))
            yield running.crowded(f"{name}: calls a second")


def tenfold(plan: Plan) -> Iterator[Row]:
    answers = {"70 KB": Job("long_answer"), "700 KB": Job("huge_answer")}
    lists = {"1,000 tools": LISTING, "5,000 tools": replace(LISTING, toolset="most")}
    alone, toolsets = replace(plan, alone=True), ["few", "many", "most"]
    with staged() as stage, contest(alone, stage, toolsets, longest_answer=1_000_000) as running:
        yield running.crowded()
        yield running.grown("Calls a second, and the cost of a KB", answers, work=10)
        yield running.grown("Listing in ms, and the cost of a tool", lists, work=5)
        yield running.memory(target=None)


def with_rules(plan: Plan) -> Iterator[Row]:
    """Two nodes alike, one of which has twenty rules, none of which stops the call."""
    tests = [{"one_of": ["1", "5"]}, {"at_most": 50}, {"matches": r"order \d+"}, {"at_most": 9}]
    cases = {"spread over the connector's tools": 4, "all on the called tool": 20}
    with staged() as stage, contest(alone := replace(plan, alone=True), stage) as plain:
        for title, on_tool in cases.items():
            rules = [
                {
                    "name": f"Rule {n}",
                    "tools": ["short_answer" if n < on_tool else "make_change"],
                    "unless": [{"arguments": ["query" if "matches" in test else "limit"], **test}],
                    "then": "refuse",
                }
                for n, test in zip(range(20), cycle(tests), strict=False)
            ]
            with contest(alone, stage) as ruled:
                ruled.installation.apply({"connectors": [{"id": "few", "rules": rules}]})
                loads = {
                    name: each._load(OURS, CALLS, MODERN)
                    for name, each in {"twenty rules": ruled, "none": plain}.items()
                }
                samples = take_turns(plan, loads)
                yield ratio(f"Calls a second with rules {title}", samples, Target("at least", 0.95))
