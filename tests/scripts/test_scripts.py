"""Scripts through the pipeline, `/mcp` and the SDK, on real workers."""

import asyncio
import json
import sys

import psutil
import pytest
from mcp import types
from sqlalchemy import select

from tests.support.desk import READS, tool
from tests.support.mcp_clients import said, sdk_client, waits_as
from tests.support.mcp_servers import until
from trunkline.calls import (
    Answer,
    Call,
    NeedsApproval,
    builtins,
    clients,
    inbox,
    kept_answers,
    taint,
)
from trunkline.calls.call import Listener
from trunkline.calls.context import CallerContext
from trunkline.client import AsyncAppClient
from trunkline.clock import HOUR
from trunkline.core import open_core
from trunkline.errors import Unavailable
from trunkline.policy import Surface
from trunkline.scripts import limits, paused, runner
from trunkline.scripts.tables import scripts

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])
TWO_ROUNDS = """\
me = await call("desk__whoami")
await asyncio.gather(*[call("desk__write", {"text": me + str(n)}) for n in range(3)])
await call("desk__write", text="last")
"all done"
"""
NOTES = [{"text": text} for text in ("anyone0", "anyone1", "anyone2")]


@pytest.fixture
async def ben(world, desk):
    await world.settings(scripts=True)
    return await world.person("ben")


@pytest.fixture
def run(world, ben):
    return lambda code, who=ben: world.call(who, "run_script", {"code": code})


@pytest.fixture
def approve_all(world, ben):
    async def approve():
        ids = [card.id for card in await world.db.read(inbox.waiting, ben.id)]
        await world.db.write(inbox.approve_all, ids, ben.id)
        return len(ids)

    return approve


@pytest.fixture
def resume(world, ben):
    return lambda asked, core=world.core: core.pipeline.resume(world.caller(ben), asked.id, wait=0)


def texts(answer):
    return [block["text"] for block in answer.result["content"]]


def failure(answer):
    assert answer.result["isError"]
    return "\n".join(texts(answer))


def written(desk):
    return sorted(desk.called("write"), key=lambda arguments: arguments["text"])


async def stored(world):
    return await world.db.read(lambda tx: tx.all(select(scripts)))


@on_sqlite
async def test_a_call_gives_json_or_text_uncut_and_is_logged(world, desk, run):
    await world.settings(longest_answer=100)
    answer = await run(
        'a = await call("desk__echo", {"text": json.dumps(list(range(1000)))})\n'
        'print("half way")\n'
        '{"sum": sum(a), "b": await call("desk__echo", text="plain")}'
    )
    assert texts(answer) == ['{"sum":499500,"b":"plain"}', "Printed:\nhalf way\n"]
    assert not answer.is_builtin
    assert [row.tool for row in await world.activity()] == ["echo", "echo"]
    assert "was cut" in texts(await run('"a" * 101'))[-1]


@on_sqlite
@pytest.mark.parametrize(
    "code",
    [
        "[[[1.5] * 1000] * 1000] * 10",
        '(({"k" * 10_000: 1},) * 100,) * 100',
        '[ValueError("x" * 100_000)] * 1000',
        "class Box:\n  def __init__(self):\n    self.rows = [['x' * 1000] * 1000] * 100\n[Box()]",
        "import collections\ncollections.deque([['x' * 1000] * 1000] * 100)",
    ],
    ids=["lists", "keys", "errors", "attributes", "deque"],
)
async def test_an_answer_that_is_huge_only_as_text_is_refused(run, code):
    assert "over 16 MB" in failure(await run(code))


@on_sqlite
async def test_a_long_answer_is_cut_and_an_unwritable_one_is_explained(run):
    assert "2000001 characters" in texts(await run("[1.5] * 500_000"))[-1]
    assert "too long a number" in failure(await run("10 ** 5000"))


@on_sqlite
async def test_gathered_arguments_are_limited_together(desk, run):
    code = 'await asyncio.gather(*[call("desk__echo", text="x" * 4_000_000) for _ in range(3)])'
    assert "10 MB of arguments" in failure(await run(code))
    assert desk.calls == []


@on_sqlite
async def test_scripts_share_the_memory_for_their_calls_and_give_it_back(
    world, desk, run, monkeypatch
):
    pool = world.core.pipeline.run_script.__self__._shares.memory
    monkeypatch.setattr(pool, "free", 100_000)
    echo = 'call("desk__echo", text="x" * 10_000)'
    one_by_one = f"n = 0\nfor _ in range(9):\n  n += len(await {echo})\nn"
    assert texts(await run(one_by_one)) == ["90000"]
    for count in (4, 9):  # the results are too many, and then the arguments already are
        gathered = f"len(await asyncio.gather(*[{echo} for _ in range({count})]))"
        assert "too much data" in failure(await run(gathered))
    assert (len(desk.calls), pool.free, pool.held) == (9 + 4, 100_000, {})


@on_sqlite
async def test_a_gathered_calls_parsed_answer_is_not_kept(world, desk, run, monkeypatch):
    def count_answers(name, outcome):
        answers.append(outcome)
        held.append(sys.getrefcount(answers[0]))
        return as_result(name, outcome)

    answers, held, as_result = [], [], runner._result
    monkeypatch.setattr(runner, "_result", count_answers)
    monkeypatch.setattr(limits, "CALLS_AT_ONCE", 1)
    await run('await asyncio.gather(*[call("desk__whoami") for _ in range(3)])')
    assert held[-1] == 2  # by this test's list, and by the count itself


@on_sqlite
async def test_few_scripts_compute_at_once_and_one_person_leaves_room(world, ben, run):
    steps = world.core.pipeline.run_script.__self__._workers._steps
    ana, cy = await world.person("ana"), await world.person("cy")
    endless = [asyncio.create_task(run("while True: pass" + "\n" * n)) for n in range(2)]
    await until(lambda: steps.held == {ben.id: 2})
    assert texts(await run("1 + 1", cy)) == ["2"]
    endless.append(asyncio.create_task(run("while True: pass", ana)))
    await until(lambda: not steps.free)
    waiting = asyncio.create_task(run("2 + 2", cy))
    await until(lambda: cy.id in steps.waiting)
    for each in endless:
        each.cancel()
    assert texts(await waiting) == ["4"]
    await asyncio.wait(endless)
    assert steps.held == {}


@on_sqlite
async def test_it_is_offered_and_runs_only_when_on(world, desk, ben, run):
    long = {"text": "a" * 101}
    await world.settings(longest_answer=100)
    assert "run_script" in texts(await world.call(ben, "desk__echo", long))[-1]
    await world.settings(scripts=False)
    assert "run_script" not in texts(await world.call(ben, "desk__echo", long))[-1]
    assert (await run('await call("desk__whoami")')).reason == "no_access"
    assert desk.called("whoami") == []
    assert len(builtins.SCRIPT_TOOL["description"]) < 1000  # under 300 tokens


async def test_it_pauses_twice_and_goes_on_after_a_restart_elsewhere(
    world, desk, run, approve_all, resume, environment, clock
):
    asked = await run(TWO_ROUNDS)
    assert (type(asked), desk.called("write")) == (NeedsApproval, [])
    assert b"anyone" not in (await stored(world))[0].state
    assert (await resume(asked)).id == asked.id
    assert await approve_all() == 3
    async with open_core(environment, clock) as other:
        asked = await resume(asked, other)
    assert (written(desk), await approve_all()) == (NOTES, 1)
    assert texts(await run(TWO_ROUNDS)) == [
        "all done",
        "The script made 4 changes: desk__write (4).",
    ]
    assert (len(desk.calls), await stored(world)) == (5, [])
    assert (await resume(asked)).reason == "approval_used"


async def test_two_requests_resume_it_once(desk, run, approve_all, resume):
    asked = await run('await call("desk__write", text="a")\nawait call("desk__whoami")')
    await approve_all()
    outcomes = await asyncio.gather(resume(asked), resume(asked))
    ran = [each for each in outcomes if isinstance(each, Answer) and not each.replayed]
    assert (len(ran), len(desk.calls)) == (1, 2)


@on_sqlite
async def test_a_denial_is_raised_and_the_changes_are_listed(world, desk, ben, run, resume):
    asked = await run(TWO_ROUNDS)
    first, second, third = await world.db.read(inbox.waiting, ben.id)
    await world.db.write(inbox.approve, first.id, ben.id, edited={"text": "mine"})
    await world.db.write(inbox.deny, second.id, ben.id, "Not that one")
    assert (await resume(asked)).id == third.id
    await world.db.write(inbox.deny, third.id, ben.id)
    told = failure(await resume(asked))
    assert "denied" in told
    assert told.endswith('them:\n- desk__write {"text":"mine"} (as the person edited it)')
    assert desk.called("write") == [{"text": "mine"}]


@on_sqlite
async def test_an_allowance_covers_the_rest_of_a_loop(world, desk, ben, run, resume):
    asked = await run('for n in range(20):\n    await call("desk__write", text=str(n))')
    await world.db.write(inbox.approve, asked.id, ben.id, allow=True)
    assert isinstance(await resume(asked), Answer)
    assert [each["text"] for each in desk.called("write")] == list(map(str, range(20)))


@on_sqlite
async def test_rules_and_the_rate_limit_apply_to_each_call(world, desk, ben, run):
    when = [{"arguments": ["text"], "one_of": ["secret"]}]
    await world.rules("desk", {"name": "No", "tools": ["write"], "when": when, "then": "refuse"})
    await world.trust(ben, "desk", "write")
    await world.settings(calls_per_minute=3)  # the script itself counts as one
    answer = await run(
        'said = []\nfor text in ["plain", "secret", "late"]:\n    try:\n'
        '        said.append(await call("desk__write", text=text))\n'
        '    except RuntimeError as error:\n        said.append(str(error).split(": ")[1])\nsaid'
    )
    assert json.loads(texts(answer)[0]) == ["plain", "rule", "rate_limited"]
    assert desk.called("write") == [{"text": "plain"}]


@on_sqlite
async def test_structured_content_comes_before_text(run):
    code = '(await call("search_tools", query="desk__echo"))["tools"][0]["signature"]'
    assert texts(await run(code)) == ["desk__echo({text: str})"]


@on_sqlite
async def test_identical_changes_each_need_their_own_approval(desk, run, approve_all, resume):
    outcome = await run('await asyncio.gather(*[call("desk__write", text="a") for _ in "12"])')
    for made in (1, 2):
        assert await approve_all() == 1
        outcome = await resume(outcome)
        assert len(desk.called("write")) == made
    assert "isError" not in outcome.result


@on_sqlite
async def test_more_changes_than_can_wait_at_once_take_two_batches(desk, run, approve_all, resume):
    outcome = await run(
        'await asyncio.gather(*[call("desk__write", text=str(n)) for n in range(105)])'
    )
    while isinstance(outcome, NeedsApproval):
        await approve_all()
        outcome = await resume(outcome)
    assert len(desk.called("write")) == 105


@on_sqlite
async def test_what_it_read_taints_its_later_calls_even_if_cleared(
    world, desk, ben, run, resume, start_desk
):
    await world.connector("files", (await start_desk()).url)
    await world.trust(ben, "desk", "write")
    code = (
        'x = await call("files__whoami")\nfor n in "12":\n    await call("desk__write", text=x + n)'
    )
    asked = await run(code)
    assert asked.reason == "private_content"
    await world.db.write(taint.clear, ben.id, world.caller(ben).context)
    await world.db.write(inbox.approve, asked.id, ben.id)
    assert (await resume(asked)).reason == "private_content"
    assert desk.called("write") == [{"text": "anyone1"}]


@on_sqlite
@pytest.mark.parametrize("surface", [Surface.TASK, Surface.NOTEBOOK])
async def test_where_nobody_can_be_asked_it_only_reads(world, desk, ben, run, surface):
    await world.trust(ben, "desk", "write")
    assert "read_only" in failure(await run(TWO_ROUNDS, world.caller(ben, surface)))
    assert [name for _, name, _ in desk.calls] == ["whoami"]


@on_sqlite
@pytest.mark.parametrize("why", ["unloadable", "turned off", "lost the connector"])
async def test_a_paused_script_that_cannot_go_on_says_what_it_changed(
    world, desk, ben, run, approve_all, resume, why
):
    asked = await run(TWO_ROUNDS)
    await approve_all()
    asked = await resume(asked)
    await approve_all()

    def from_another_version(tx):
        state = paused.claim(tx, world.caller(ben), tx.scalar(select(scripts.c.id))).state
        state.dump = b"\xff" * 8 + state.dump[8:]
        paused.save(tx, world.caller(ben), state)

    if why == "unloadable":
        await world.db.write(from_another_version)
    else:
        await (
            world.settings(scripts=False)
            if why == "turned off"
            else world.grant("desk", everyone=False)
        )
    assert failure(await resume(asked)).count("- desk__write") == 3
    assert (written(desk), await stored(world)) == (NOTES, [])
    assert await world.db.read(inbox.state, asked.id, ben.id) == "cancelled"


async def test_it_is_only_its_own_clients_and_ends_with_it(world, desk, ben, run, approve_all):
    asked = await run(TWO_ROUNDS)
    await approve_all()
    for other in (world.caller(ben, client_id="other"), world.caller(await world.person("cleo"))):
        assert (await world.core.pipeline.resume(other, asked.id)).reason == "no_such_approval"
    await world.db.write(clients.revoke, ben.id, "client")
    assert (await stored(world), desk.called("write")) == ([], [])
    again = Call("run_script", {"code": TWO_ROUNDS}, resumes=asked.id)
    assert (await world.core.pipeline.call(world.caller(ben), again)).reason == "no_such_approval"


@on_sqlite
async def test_a_script_whose_node_died_is_not_resumed_again(
    world, desk, ben, run, approve_all, resume, clock, monkeypatch
):
    monkeypatch.setattr(kept_answers, "WAIT_SECONDS", 0)
    asked = await run(TWO_ROUNDS)
    await approve_all()
    await world.db.write(paused.claim, world.caller(ben), (await stored(world))[0].id)
    assert ((await resume(asked)).reason, len(await stored(world))) == ("unknown_outcome", 1)
    clock.advance(paused.LEASE_SECONDS + 1)
    assert ((await resume(asked)).reason, desk.called("write")) == ("unknown_outcome", [])
    assert await stored(world) == []


@on_sqlite
async def test_a_cancelled_script_reports_its_changes_to_the_same_code(world, desk, ben, run):
    await world.trust(ben, "desk", "write")
    code = 'await call("desk__write", text="a")\nawait call("desk__write", text="wait")'
    running = asyncio.create_task(run(code))
    await until(lambda: len(desk.calls) == 2)
    running.cancel()
    await asyncio.wait([running])
    told = failure(await run(code))
    assert '{"text":"a"}\n- desk__write {"text":"wait"} (it is unknown' in told
    assert len(desk.calls) == 2


@on_sqlite
async def test_a_script_cannot_repeat_a_change_whose_outcome_is_unknown(world, desk, ben, run):
    await world.trust(ben, "desk", "write")
    await world.edit("desk", timeout=1)
    answer = await run(
        'for _ in range(3):\n    try:\n        await call("desk__write", text="wait")\n'
        "    except RuntimeError as error:\n        last = str(error)\nlast"
    )
    assert ("repeated" in texts(answer)[0], len(desk.calls)) == (True, 1)
    assert "unknown" in texts(answer)[1]


@on_sqlite
async def test_a_change_is_reported_though_it_first_needed_a_connection(
    world, ben, run, start_desk
):
    notes = await start_desk({"his": "ben"})
    await world.connector("notes", notes.url, auth={"kind": "token"})
    code = 'await call("notes__write", text="a")\n1 / 0'
    assert (await run(code)).reason == "not_connected"
    await world.core.linker.connect_token(ben.id, "notes", "his")
    await world.trust(ben, "notes", "write")
    assert failure(await run(code)).endswith('- notes__write {"text":"a"}')


@on_sqlite
async def test_a_change_that_the_server_answered_with_an_error_is_listed(world, desk, ben, run):
    await world.trust(ben, "desk", "write")
    told = failure(await run('await call("desk__write", text="reject")'))
    assert '- desk__write {"text":"reject"} (the server reported an error' in told


@on_sqlite
async def test_it_stays_paused_for_as_long_as_its_approval_can_be_used(
    world, desk, run, approve_all, clock
):
    await world.settings(approval_minutes=24 * 60)
    await run(TWO_ROUNDS)
    await approve_all()
    await run(TWO_ROUNDS)
    clock.advance(23 * HOUR)
    assert await approve_all() == 1
    clock.advance(23 * HOUR)
    assert isinstance(await run(TWO_ROUNDS), Answer)
    assert len(desk.calls) == 5


@on_sqlite
async def test_a_kept_answer_says_that_the_script_did_not_run_again(world, desk, ben):
    await world.trust(ben, "desk", "write")
    call = Call("run_script", {"code": 'await call("desk__write", text="a")'})
    context = await world.core.pipeline.open(world.caller(ben))
    context.listener = Listener(patient_until=0)
    first, second = [await world.core.pipeline.run(context, call) for _ in "12"]
    assert (first.replayed, second.replayed, len(desk.calls)) == (False, True, 1)


@on_sqlite
async def test_an_outage_among_gathered_changes_still_lists_the_earlier_ones(
    world, desk, ben, run, monkeypatch
):
    await world.trust(ben, "desk", "write")
    fresh, since_the_first = CallerContext.fresh, []

    async def fails_within_the_batch(context):
        if desk.calls and asyncio.current_task() not in since_the_first:
            raise Unavailable("The database is away.")
        since_the_first.append(asyncio.current_task())
        return await fresh(context)

    monkeypatch.setattr(CallerContext, "fresh", fails_within_the_batch)
    told = await run(
        'await call("desk__write", text="a")\n'
        'await asyncio.gather(*[call("desk__write", text=n) for n in "bc"])'
    )
    assert failure(told).endswith('them:\n- desk__write {"text":"a"}')


ERRORS = {
    "x = 1\ndef f():\n    yield 1": ("Line 3", "Build a list"),
    'a = {"x": 1}\ndel a["x"]': ("Line 2", "pop"),
    "next(x for x in [1])": ("Line 1", "[0]"),
    'await asyncio.gather(call("a"), return_exceptions=True)': ("Line 1", "try/except"),
    'import re\nre.sub("a", lambda m: "b", "a")': ("Line 2", "findall"),
    "class E(Exception):\n    pass": ("Line 1", "built-in exception"),
    "import requests": ("Line 1", "Import only"),
    'call("desk__whoami")["x"]': ("Line 1", "await call"),
    'call("desk__whoami")': ("await call",),
    "desk__whoami()": ('await call("desk__whoami"',),
    "x = (": ("Line 1", "SyntaxError"),
    'x = 1\nawait call("desk__nothing")': ("Line 2", "no_access"),
    'await call("desk__echo", {"text": 5})': ("invalid_arguments",),
    'await call("desk__echo", {"text": "reject"})': ("error: reject",),
    'await call("run_script", code="1")': ("cannot use",),
    "await call(5)": ("as a string",),
    'open("pyproject.toml").read()': ("no files",),
    'import os\nos.getenv("PATH")': ("no files",),
    '"a" * 10**9': ("128 MB",),
    'print("a" * 10**6)': ("256 KB",),
    'await asyncio.gather(*[call("desk__whoami") for _ in range(501)])': ("500 calls",),
}


@on_sqlite
async def test_an_error_gives_the_line_and_what_to_write(run):
    answers = {code: await run(code) for code in ERRORS}
    assert [code for code, answer in answers.items() if "isError" not in answer.result] == []
    told = {code: failure(answer) for code, answer in answers.items()}
    assert {c: told[c] for c, parts in ERRORS.items() if not all(p in told[c] for p in parts)} == {}
    assert (await run("1" * 50_001)).reason == "invalid_arguments"


@on_sqlite
async def test_allowed_imports_work(run):
    code = "import re, math, datetime, itertools\nfrom collections import Counter\nCounter('aab')"
    assert json.loads(texts(await run(code))[0]) == {"a": 2, "b": 1}


def workers():
    return [child for child in psutil.Process().children() if "monty" in child.name()]


@on_sqlite
async def test_one_persons_scripts_and_a_crash_cost_nobody_else(world, desk, ben, run, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_SECRET_KEY", "a secret")
    monkeypatch.setattr(limits, "WAIT_SECONDS", 0.2)
    held = [asyncio.create_task(run(f'await call("desk__wait")\n{n}')) for n in range(2)]
    await until(lambda: len(desk.calls) == 2)
    assert (await run("1")).reason == "rate_limited"
    assert [worker.environ() for worker in workers()] == [{}, {}]
    workers()[0].kill()
    assert texts(await run("1 + 1", await world.person("cleo"))) == ["2"]
    desk.release.set()
    ends = await asyncio.gather(*held)
    assert sorted("isError" in each.result for each in ends) == [False, True]


@on_sqlite
async def test_a_stuck_worker_is_ended_and_replaced(world, desk, ben, run, monkeypatch):
    from trunkline.scripts import sandbox

    monkeypatch.setattr(sandbox, "COMPUTE_SECONDS", 1)
    await world.trust(ben, "desk", "write")
    stuck = asyncio.create_task(run('await call("desk__write", text="wait")'))
    await until(lambda: desk.calls)
    [worker] = workers()
    worker.suspend()
    desk.release.set()
    assert texts(await run("1 + 1")) == ["2"]
    assert failure(await stuck).endswith('them:\n- desk__write {"text":"wait"}')
    await until(lambda: worker not in workers())


@on_sqlite
async def test_no_call_starts_once_its_time_is_up(desk, run, monkeypatch):
    monkeypatch.setattr(limits, "RUN_SECONDS", -1)
    assert "may run for" in failure(await run('await call("desk__whoami")'))
    assert desk.calls == []


@on_sqlite
async def test_an_endless_loop_is_stopped(run, monkeypatch):
    from trunkline.scripts import sandbox

    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.2)
    assert "may compute for" in failure(await run("while True:\n    pass"))


@on_sqlite
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_client_finds_runs_and_resumes_it(
    world, desk, ben, base_url, approve_all, mode
):
    desk.tools.append(tool("find", READS))
    token = await world.token(ben)
    async with sdk_client(base_url + "/mcp/desk", token, mode) as client:
        assert "run_script" not in [each.name for each in (await client.list_tools()).tools]
    async with sdk_client(base_url + "/mcp", token, mode) as client:
        assert "run_script" in [each.name for each in (await client.list_tools()).tools]
        result = await client.call_tool("run_script", {"code": TWO_ROUNDS})
        for cards in (3, 1):
            assert await approve_all() == cards
            result = await client.call_tool("resume_call", {"id": waits_as(result)})
    assert isinstance(result, types.CallToolResult)
    assert (said(result), len(desk.calls)) == ("all done", 5)
    assert "external data" in result.content[-1].text


@on_sqlite
async def test_an_app_runs_it_through_the_sdk(world, desk, ben, base_url, app_key):
    async with AsyncAppClient(base_url, await app_key("Notes", "desk")) as app:
        await app.put_person("ana")
        await app.set_access("desk", everyone=True)
        ana = await app.client_for("ana", "first")
        asked = await ana.call("run_script", {"code": TWO_ROUNDS})
        await app.approve("ana", asked.id, allow=True)
        assert "all done" in (await ana.resume(asked.id)).text
    assert len(desk.called("write")) == 4
