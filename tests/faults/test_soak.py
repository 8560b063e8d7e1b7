import asyncio
import sys
import time
from functools import partial

import aiohttp
import psutil
import psycopg
import pytest
from msgspec.structs import replace

from bench.processes import ROOT
from soak import checks, service
from soak.client import call_tool
from soak.cluster import prepared
from soak.company import Company
from soak.records import (
    Activity,
    Arrived,
    Call,
    Disturbance,
    Issued,
    Loss,
    Records,
    Revocation,
    answer_text,
)
from trunkline.server.node import open_node


def faultless():
    """Ana reads, makes a change, and denies another. Later she is revoked, and loses her tokens."""
    return Records(
        journal=[
            Arrived(11, "read", "ana", "ana"),
            Arrived(12, "read", "ana", "ana", fate="cut"),
            Arrived(21, "change", "ana", "ana", ran=False),
            Arrived(22, "change", "ana", "ana", fate="stalled"),
            Issued(50, "family", 1, "ana"),
        ],
        calls=[
            Call("read", "ana", False, 10, answers=[answer_text("ana", "read")]),
            Call("change", "ana", True, 20, approved=19, answers=[answer_text("ana", "change")]),
            Call("denied", "ana", True, 25),
            Call("refused", "ana", False, 31, reasons=["no_access"]),
        ],
        revocations=[Revocation("ana", "grant", 30, 35)],
        disturbances=[
            Disturbance(50.1, "node", {"anas": 49.9}),
            Disturbance(60, "database"),
            Disturbance(70, "server"),
            Disturbance(80, "failover"),
            Disturbance(90, "disk", noticed=91, ended=95),
        ],
        losses=[Loss("ana", "anas", "family", 0)],
        activity=[Activity("read", "ana", "answer"), Activity("change", "ana", "unknown")],
        megabytes=[80, 100, 101, 100, 102],
    )


def added(name, *items):
    return lambda records: getattr(records, name).extend(items)


def edited(name, index, **changes):
    def edit(records):
        items = getattr(records, name)
        items[index] = replace(items[index], **changes)

    return edit


def broken(records):
    return [check for check in checks.CHECKS.values() if list(check(records))]


DOCTORED = [
    (checks.right_person, edited("journal", 0, account="ben")),
    (checks.right_person, edited("journal", 0, session_of="ben")),
    (checks.right_person, edited("calls", 0, answers=[answer_text("ben", "read")])),
    (checks.right_person, edited("calls", 0, answers=[answer_text("ana", "change")])),
    (checks.right_person, edited("journal", 3, ran=False)),
    (checks.right_person, added("journal", Arrived(13, "invented", "ana", "ana"))),
    (checks.changes_run_once, added("journal", Arrived(23, "change", "ana", "ana"))),
    (checks.changes_were_approved, added("journal", Arrived(26, "denied", "ana", "ana"))),
    (checks.changes_were_approved, edited("calls", 1, approved=21.5)),
    (checks.revocations_held, added("journal", Arrived(32, "refused", "ana", "ana"))),
    (checks.revocations_held, added("journal", Arrived(32, "refused", "ana", "ana", ran=False))),
    (checks.answers_are_logged, edited("activity", 0, call="another")),
    (checks.answers_are_logged, edited("activity", 0, person="ben")),
    (checks.answers_are_logged, edited("activity", 1, outcome="needs_approval")),
    (checks.nothing_is_logged_twice, added("activity", Activity("read", "ana", "answer"))),
    (checks.losses_are_explained, edited("disturbances", 0, refreshing={"bens": 49.9})),
    (checks.losses_are_explained, edited("disturbances", 0, refreshing={"anas": 50.05})),
    (checks.losses_are_explained, edited("disturbances", 0, at=500)),
    (checks.full_disks_are_noticed, edited("disturbances", 4, noticed=None)),
    (checks.full_disks_are_noticed, edited("disturbances", 4, noticed=96)),
    (checks.full_disks_are_noticed, edited("disturbances", 4, at=0, noticed=1)),
    (checks.losses_are_explained, edited("losses", 0, generation=1)),
    (checks.memory_is_flat, added("megabytes", 120)),
    (checks.no_internal_errors, edited("calls", 3, reasons=["HTTP 500"])),
    (checks.everyone_recovers, added("unserved", "ana")),
    (checks.everything_was_tried, lambda records: records.revocations.clear()),
]


def test_faultless_records_pass_and_every_check_has_a_doctored_case():
    assert broken(faultless()) == []
    assert {check for check, _ in DOCTORED} == set(checks.CHECKS.values())


@pytest.mark.parametrize(("check", "doctor"), DOCTORED)
def test_doctored_records_fail_their_check_and_no_other(check, doctor):
    doctor(records := faultless())
    assert broken(records) == [check]


# Holds up the commit of Ana's new tokens, but not the taking of the lease before it.
SLOW_SAVE = """
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(600); RETURN NEW; END';
CREATE TRIGGER stall BEFORE UPDATE OF secret ON connections
    FOR EACH ROW WHEN (OLD.person_id = '{}') EXECUTE FUNCTION stall()
"""


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("postgres")
async def test_a_node_killed_before_its_commit_explains_a_loss_though_its_socket_had_closed(
    tmp_path,
):
    """The socket that brought Ana's tokens then serves Ben, and a failed call closes it."""

    def sockets():
        held = psutil.Process(node.process.pid).net_connections()
        return {it.laddr for it in held if it.raddr and it.raddr.port == cluster.service.port}

    def is_saving():
        with psycopg.connect(cluster.postgres.primary.url()) as db:
            return db.execute(
                "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            ).rowcount

    with prepared(tmp_path) as cluster:
        node = cluster.nodes[0]
        async with aiohttp.ClientSession() as http, open_node(cluster.environment) as admin:
            await cluster.service.start()
            company = Company(admin, http)
            await company.found(2, node.url, cluster.service.url)
            ana, ben = company.members
            [connection] = await company._connections(ana)
            cluster.postgres.primary.execute(SLOW_SAVE.format(ana.person.id))
            await node.start()
            await asyncio.sleep(1)  # the first tokens expire
            read = partial(call_tool, http, node.url, name="desk__read", arguments={"call": "x"})

            waiting = asyncio.create_task(read(ana.token))
            while not is_saving():
                await asyncio.sleep(0.1)
            brought_the_tokens = sockets()
            assert brought_the_tokens
            for _ in range(service.CALLS_PER_CYCLE):
                await read(ben.token)
                if not sockets() & brought_the_tokens:
                    break
            assert not sockets() & brought_the_tokens
            node.kill()
            killed = Disturbance(time.time(), "node", node.unfinished_refreshes())
            await waiting
        records = Records(journal=service.read_journal(cluster.journal), disturbances=[killed])

    assert list(killed.refreshing) == [connection.id]
    [rotation] = (it for it in records.issues if it.account == ana.email and it.generation)
    loss = Loss(ana.email, connection.id, rotation.family, 0)
    assert "the node was killed" in checks.explain(loss, records)


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("postgres")
async def test_a_short_soak_keeps_every_promise(tmp_path):
    options = ("--seconds", "25", "--people", "12", "--output", tmp_path)
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    run = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "soak", *options, cwd=ROOT, **pipes
    )
    try:
        output, _ = await asyncio.wait_for(run.communicate(), 540)
    finally:
        if run.returncode is None:
            run.terminate()
            await run.wait()
    assert run.returncode == 0, output.decode()
