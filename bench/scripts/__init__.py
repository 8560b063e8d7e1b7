"""Scripts: the tokens and turns that they save, and the cost of a call inside one."""

from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from itertools import product
from typing import Any, NamedTuple

import msgspec

from bench.plan import Plan
from bench.processes import BenchError
from bench.report import Row, Target
from bench.scripts import call_cost
from bench.scripts.conversation import Conversation, compact, costs, tokens, tools_in
from bench.scripts.jobs import LARGE, SMALL, Job
from bench.scripts.services import CHANGES, SERVICES
from bench.stage import Stage, staged
from trunkline.calls.builtins import SCRIPT_TOOL
from trunkline.client import PersonClient
from trunkline.settings import Settings

TARGETS = {"tokens": Target("at least", 20), "turns": Target("at least", 5), "resent": None}
MEMBER = "ana@example.com"
OTHERS = "some"  # 500 more tools to search among, many of them about tickets, messages and invoices


class SetUp(NamedTuple):
    """How the model comes by its tools. Direct and scripted solutions get the same."""

    title: str
    search_above: int
    names_services: bool = False
    shares_message: bool = True


SET_UPS = [
    SetUp("Tools are searched for", 0),
    SetUp("The same, and Trunkline does not see the message", 0, shares_message=False),
    SetUp("Search is on, and the message names the services", 0, names_services=True),
    SetUp("Tools are few enough to list", Settings().tool_search_above),
]


def run(plan: Plan) -> Iterator[Row]:
    yield from savings(plan)
    yield from call_cost.run(plan)


def savings(plan: Plan) -> Iterator[Row]:
    jobs = [*LARGE, *SMALL]
    solved: dict[tuple[SetUp, bool], list[Conversation]] = {}
    with staged(server="scripts.services") as stage, plan.installation(stage) as installation:
        installation.apply(_setup(stage))
        installation.trust_changes()
        # Changes get a client of their own, since one that has read mail would have to ask.
        reading, changing = (installation.run("token", "create", MEMBER) for _ in range(2))
        with (
            installation.just_started() as node,
            PersonClient(f"http://127.0.0.1:{node.port}", reading) as reader,
            PersonClient(f"http://127.0.0.1:{node.port}", changing) as changer,
        ):
            for set_up, scripted in product(SET_UPS, (False, True)):
                settings = {"scripts": scripted, "tool_search_above": set_up.search_above}
                others = {"id": OTHERS, "enabled": not set_up.search_above}
                installation.apply({"settings": settings, "connectors": [others]})
                solved[set_up, scripted] = [
                    solve(stage, changer if job.changes else reader, job, set_up, scripted)
                    for job in jobs
                ]
    for set_up in SET_UPS:
        pairs = list(zip(costs(solved[set_up, False]), costs(solved[set_up, True]), strict=True))
        for job, (direct, by_script) in zip(jobs, pairs, strict=True):
            figures: dict[str, float] = {}
            for unit in ("tokens", "turns"):
                figures |= {f"direct {unit}": direct[unit], f"scripted {unit}": by_script[unit]}
            yield Row(f"{set_up.title}: {job.request}", figures)
        for unit, target in TARGETS.items():
            ratios = [direct[unit] / by_script[unit] for direct, by_script in pairs[: len(LARGE)]]
            totals = [sum(pair[side][unit] for pair in pairs[: len(LARGE)]) for side in (0, 1)]
            figures = {"direct": totals[0], "scripted": totals[1], "least ratio": min(ratios)}
            title = f"{set_up.title}: the {len(LARGE)} large jobs together, {unit}"
            yield Row(title, figures, target, totals[0] / totals[1])
    [taught] = tokens([str(SCRIPT_TOOL["description"])])
    yield Row("run_script's description", {"tokens": taught}, Target("under", 300, ""), taught)


def solve(
    stage: Stage, client: PersonClient, job: Job, set_up: SetUp, scripted: bool
) -> Conversation:
    """Search if need be, run one of the job's solutions, and check its answer and its changes."""
    needed = tools_in(job.script)
    services = {name.partition("__")[0] for name in needed} if set_up.names_services else ()
    request = " @".join([job.request, *sorted(services)])
    conversation = Conversation(client, request, is_shared=set_up.shares_message)
    if not conversation.has(needed):
        conversation.search(job.queries)
    answer = conversation.script(job.script) if scripted else job.direct(conversation)
    with closing(HTTPConnection(stage.host_port, timeout=30)) as server:
        server.request("GET", "/changes")
        changes = msgspec.json.decode(server.getresponse().read())
    if answer != job.answer or sorted(changes, key=compact) != sorted(job.changes, key=compact):
        how = "by script" if scripted else "directly"
        raise BenchError(f"“{job.request}”, {how}, gave {answer} and changed {changes}.")
    return conversation


def _setup(stage: Stage) -> dict[str, Any]:
    """Nothing asks, since nobody is there to approve. In the chat, approving adds no turn."""
    more = {"access": {"people": [MEMBER]}}
    connectors = {name: stage.connector(name) | more for name in (*SERVICES, OTHERS)}
    connectors["tickets"]["tools"] = {
        name: {"enabled": True, "ask_first": False} for name in CHANGES
    }
    settings = {"internal_hosts": [stage.host_port], "calls_per_minute": 10_000}
    return {
        "settings": settings,
        "people": [{"email": "admin@example.com", "role": "admin"}, {"email": MEMBER}],
        "connectors": list(connectors.values()),
    }
