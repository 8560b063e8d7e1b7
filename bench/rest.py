"""The same call over REST and over /mcp, in one process. Exits with 1 if REST is under half."""

import argparse
import signal
import statistics
import sys

import msgspec
import uvloop

from bench import report
from bench.installation import Installation
from bench.load import Connection, Operation, Sample, Workload, measure, request_head
from bench.processes import BenchError, Child
from bench.stage import staged
from bench.tools import ANSWERS, LEGACY
from bench.workloads import Answer, Client, Endpoint, request_ids

TOOL, CONNECTIONS = "short_answer", 32


class Outcome(msgspec.Struct):
    result: Answer
    text: str


OUTCOME = msgspec.json.Decoder(Outcome)


def workloads(endpoint: Endpoint) -> dict[str, Workload]:
    async def over_rest(connection: Connection) -> Operation:
        headers = {"authorization": f"Bearer {endpoint.token}", "content-type": "application/json"}
        head = request_head("POST", "/api/v1/calls", connection.port, headers)

        async def call() -> None:
            query = f"order {next(request_ids)}"
            body = {"name": endpoint.tool_prefix + TOOL, "arguments": {"query": query, "limit": 5}}
            response = await connection.send(head, msgspec.json.encode(body))
            try:
                text = OUTCOME.decode(response.body).result.content[0]["text"]
            except msgspec.DecodeError:
                text = None
            if text != query + ANSWERS[TOOL]:
                raise BenchError(f"Wrong reply: HTTP {response.status} {response.body[:500]!r}")

        return call

    return {"REST": over_rest, "/mcp": lambda c: Client(c, endpoint, LEGACY).calling(TOOL)}


async def compare(child: Child, endpoint: Endpoint, rounds: int, seconds: float) -> report.Row:
    """The two take turns, after a round each to warm up."""
    samples: dict[str, list[Sample]] = {}
    for _ in range(rounds + 1):
        for name, workload in workloads(endpoint).items():
            sample = await measure(child, workload, CONNECTIONS, seconds)
            samples.setdefault(name, []).append(sample)
    rates, cpu = (
        {
            name: statistics.median(getattr(s, figure) for s in of[1:])
            for name, of in samples.items()
        }
        for figure in ("per_second", "cpu_us")
    )
    title, ratio = f"Calls per second, {CONNECTIONS} connections", rates["REST"] / rates["/mcp"]
    return report.Row(title, rates, report.Target("at least", 0.5), ratio, cpu)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.rest", description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="of a round (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="the median counts (default: 3)")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children are ended.
    try:
        with staged(LEGACY) as stage, Installation(stage).gateway() as gateway:
            row = uvloop.run(compare(*gateway["few"], options.rounds, options.seconds))
    except BenchError as error:
        print(error, file=sys.stderr)
        return 2
    report.show([row])
    report.save("rest", [row], options=vars(options))
    return int(row.verdict == "missed")


if __name__ == "__main__":
    sys.exit(main())
