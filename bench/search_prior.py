"""Simulate ranking tools by how often a company calls them, which Trunkline does not do.

Servers, and the tools of each, get Zipf-distributed shares of the calls in a random order. The
prior reorders a query's twenty results by the logarithm of a sample of those calls.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import log, log1p
from random import Random
from statistics import mean

from bench.report import Row

COMPANIES, CALLS = 30, 5000
STRENGTHS = {"none": 0, "mild": 1.5, "strong": 2.5}


def rows(title: str, servers: list[str], gold: list[set[int]], found: list[list[int]]) -> list[Row]:
    """`servers` has each tool's server. `gold` and `found` have each query's tools, by position."""
    usual: dict[str, list[float]] = defaultdict(list)
    rare: dict[str, list[float]] = defaultdict(list)
    for random in map(Random, range(COMPANIES)):
        shares = dict(_shares(servers, random))
        calls = Counter(random.choices(list(shares), list(shares.values()), k=CALLS))
        asked = [mean(shares[tool] for tool in right) for right in gold]
        is_rare = [all(calls[tool] <= 1 for tool in right) for right in gold]
        for name, strength in STRENGTHS.items():
            weight = strength / log1p(max(calls.values()))
            hits = [
                not right.isdisjoint(_first_five(ranked, calls, weight))
                for right, ranked in zip(gold, found, strict=True)
            ]
            usual[name].append(
                sum(a for a, hit in zip(asked, hits, strict=True) if hit) / sum(asked)
            )
            rare[name] += [hit for hit, counts in zip(hits, is_rare, strict=True) if counts]
    return [
        Row(
            f"{title}: hit@5 % by prior, {what}", {k: 100 * mean(v) for k, v in scores.items() if v}
        )
        for what, scores in (("skewed queries", usual), ("rare tools", rare))
    ]


def _shares(servers: list[str], random: Random) -> Iterator[tuple[int, float]]:
    tools_of = defaultdict(list)
    for tool, server in enumerate(servers):
        tools_of[server].append(tool)
    for server_rank, tools in enumerate(random.sample(list(tools_of.values()), len(tools_of)), 1):
        for rank, tool in enumerate(random.sample(tools, len(tools)), 1):
            yield tool, 1 / server_rank / rank


def _first_five(ranked: list[int], calls: Counter[int], weight: float) -> list[int]:
    costs = {tool: log(rank) - weight * log1p(calls[tool]) for rank, tool in enumerate(ranked, 1)}
    return sorted(costs, key=costs.__getitem__)[:5]
