"""What one more call adds to a script, in Trunkline and in FastMCP's code mode.

It is the difference between a script of 50 calls and a script of one, so that neither the request
nor the start of a sandbox counts.
"""

from collections.abc import Awaitable, Iterator
from contextlib import ExitStack
from functools import partial

from bench.gateway import OURS, PEER
from bench.load import Connection, Operation
from bench.peer import fastmcp
from bench.plan import Plan
from bench.processes import BenchError
from bench.report import Row, Target
from bench.stage import staged
from bench.tools import ANSWERS, LEGACY
from bench.turns import Load, take_turns
from bench.workloads import ANSWER, Client, Endpoint, request_ids

TEXT = ANSWERS["short_answer"]
CALLS = 50  # the most that FastMCP allows by default
NAMES = {OURS: ("run_script", "call"), PEER: ("execute", "call_tool")}
ONE, IN_TURN, GATHERED = "one", "one after another", "gathered"


class ScriptClient(Client):
    async def scripting(self, who: str, shape: str) -> Operation:
        """The script counts the answers that are its own calls', and that count is checked."""
        await self._greet()
        (tool, function), calls = NAMES[who], 1 if shape == ONE else CALLS
        head = self._head({})
        one = f'{function}("{self.endpoint.tool_prefix}short_answer", {{"query": q}})'
        every = f"[await {one} for q in queries]"
        if shape == GATHERED:
            every = f"await asyncio.gather(*[{one} for q in queries])"

        async def run_script() -> None:
            code = (
                "import asyncio\n"
                f'queries = [f"order {next(request_ids)} {{n}}" for n in range({calls})]\n'
                f"answers = {every}\n"
                f"len([q for q, a in zip(queries, answers) if a == q + {TEXT!r}])"
            )
            params = {"name": tool, "arguments": {"code": code}}
            answer, response = await self._request(head, "tools/call", params, ANSWER)
            if answer.is_error or [block.get("text") for block in answer.content[:1]] != [
                str(calls)
            ]:
                raise BenchError(f"This is not the script's answer: {response.body[:500]!r}")

        return run_script


def _workload(endpoint: Endpoint, who: str, shape: str, to: Connection) -> Awaitable[Operation]:
    return ScriptClient(to, endpoint, LEGACY).scripting(who, shape)


def run(plan: Plan) -> Iterator[Row]:
    with staged() as stage, plan.installation(stage) as installation, ExitStack() as stack:
        gateways = {OURS: stack.enter_context(installation.gateway(scripts=True))["few"]}
        if not plan.alone:
            gateways[PEER] = stack.enter_context(fastmcp(stage, ["few"], "--code-mode"))["few"]
        loads = {
            f"{who} {shape}": Load(child, partial(_workload, endpoint, who, shape), connections=1)
            for shape in (ONE, IN_TURN, GATHERED)
            for who, (child, endpoint) in gateways.items()
        }
        samples = take_turns(plan, loads)
    alone = {who: samples[f"{who} {ONE}"].median_ms for who in gateways}
    yield Row("A script of one call, in ms", alone)
    for shape in (IN_TURN, GATHERED):
        ms = {
            who: (samples[f"{who} {shape}"].median_ms - alone[who]) / (CALLS - 1) for who in alone
        }
        result = ms[OURS] / ms[PEER] if PEER in ms else None
        yield Row(f"Each further call in ms, {shape}", ms, Target("at most", 0.5), result)
