"""Scripts: the tokens and turns that they save, and the cost of a call inside one."""

from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

import msgspec

from bench.plan import Plan
from bench.processes import BenchError
from bench.report import Row, Target
from bench.scripts import call_cost
from bench.scripts.conversation import Conversation, compact, costs, tokens
from bench.scripts.jobs import LARGE, SMALL, Job
from bench.scripts.services import CHANGES, SERVICES
from bench.stage import Stage, staged
from trunkline.calls.builtins import SCRIPT_TOOL
from trunkline.client import PersonClient

TARGETS = {"tokens": Target("at least", 20), "turns": Target("at least", 5), "resent": None}
MEMBER = "ana@example.com"


def run(plan: Plan) -> Iterator[Row]:
    yield from savings(plan)
    yield from call_cost.run(plan)


def savings(plan: Plan) -> Iterator[Row]:
    jobs, conversations = [*LARGE, *SMALL], []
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
            for scripted in (False, True):
                installation.apply({"settings": {"scripts": scripted}})
                for job in jobs:
                    client = changer if job.changes else reader
                    conversations.append(solve(stage, client, job, scripted))
    spent = costs(conversations)
    pairs = list(zip(spent[: len(jobs)], spent[len(jobs) :], strict=True))
    for job, (direct, by_script) in zip(jobs, pairs, strict=True):
        figures: dict[str, float] = {}
        for unit in ("tokens", "turns"):
            figures |= {f"direct {unit}": direct[unit], f"scripted {unit}": by_script[unit]}
        yield Row(job.request, figures)
    for unit, target in TARGETS.items():
        ratios = [direct[unit] / by_script[unit] for direct, by_script in pairs[: len(LARGE)]]
        totals = [sum(pair[side][unit] for pair in pairs[: len(LARGE)]) for side in (0, 1)]
        figures = {"direct": totals[0], "scripted": totals[1], "least ratio": min(ratios)}
        title = f"The {len(LARGE)} large jobs together: {unit}"
        yield Row(title, figures, target, totals[0] / totals[1])
    [taught] = tokens([str(SCRIPT_TOOL["description"])])
    yield Row("run_script's description", {"tokens": taught}, Target("under", 300, ""), taught)


def solve(stage: Stage, client: PersonClient, job: Job, scripted: bool) -> Conversation:
    """Search, run one of the job's solutions, and check its answer and its changes."""
    conversation = Conversation(client, job.request)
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
    connectors = {name: stage.connector(name) | more for name in SERVICES}
    connectors["tickets"]["tools"] = {
        name: {"enabled": True, "ask_first": False} for name in CHANGES
    }
    settings = {"internal_hosts": [stage.host_port], "calls_per_minute": 10_000}
    return {
        "settings": settings | {"tool_search_above": 0},
        "people": [{"email": "admin@example.com", "role": "admin"}, {"email": MEMBER}],
        "connectors": list(connectors.values()),
    }
