"""The same call over REST and over /mcp, in one process."""

from collections.abc import Iterator

import msgspec

from bench.load import Connection, Operation, Workload, request_head
from bench.plan import Plan
from bench.processes import BenchError
from bench.report import Row, Target
from bench.stage import staged
from bench.tools import ANSWERS, LEGACY
from bench.turns import CONNECTIONS, Load, growth, ratio, take_turns
from bench.workloads import Answer, Client, Endpoint, request_ids

TOOL = "short_answer"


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


def run(plan: Plan) -> Iterator[Row]:
    with staged() as stage, plan.installation(stage) as scratch, scratch.gateway() as gateway:
        child, endpoint = gateway["few"]
        loads = {name: Load(child, workload) for name, workload in workloads(endpoint).items()}
        loads["crowd"] = loads["REST"]._replace(connections=10 * CONNECTIONS)
        samples = take_turns(plan, loads)
    sizes = {"32 connections": samples["REST"], "320 connections": samples.pop("crowd")}
    yield ratio("Calls a second, 32 connections", samples, Target("at least", 0.5))
    yield growth("Calls a second, and the cost of one in a crowd", sizes)
