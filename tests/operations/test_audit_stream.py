"""The audit stream: what is in it, its three formats, and that nothing is skipped."""

import asyncio
import json
from contextlib import suppress

import httpx2
import pytest
import yaml
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from standardwebhooks import Webhook
from starlette.requests import Request
from starlette.responses import Response

from tests.fixtures.web import text_of
from tests.support.company_provider import CompanyProvider
from tests.support.mcp_servers import serve_asgi
from trunkline.activity import log
from trunkline.activity.tables import activity
from trunkline.audit_stream import records, streams
from trunkline.calls import inbox
from trunkline.errors import Problem
from trunkline.identity import accounts, challenges, passwords, security_events
from trunkline.identity.provider import CALLBACK_PATH
from trunkline.store import Tx


class Collector:
    status = 200

    def __init__(self):
        self.posts = []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            body = await request.body()
            if self.status == 200:
                self.posts.append((request, body))
            await Response(status_code=self.status, headers={"location": "/"})(scope, receive, send)


def decoded(format, request, body, secret):
    if format == "jsonl":
        return [json.loads(line) for line in body.splitlines()]
    if format == "webhook":
        return Webhook(secret).verify(body, dict(request.headers))["data"]
    assert request.url.path == "/v1/logs"
    [resource] = Parse(body, ExportLogsServiceRequest()).resource_logs
    return [
        {a.key.removeprefix("trunkline."): a.value.string_value for a in record.attributes}
        for record in resource.scope_logs[0].log_records
    ]


@pytest.fixture
async def collector(start_peer, world):
    started = Collector()
    started.url = await start_peer(serve_asgi(started))
    await world.allow(started.url)
    return started


@pytest.fixture
async def reader(core):
    """`await reader()` returns the records since it was last called."""
    cursor = await core.db.read(records.end)

    async def read():
        nonlocal cursor
        found, cursor = await core.db.read(records.read, cursor)
        return found

    return read


def entry(at, tool, person="p"):
    return log.Entry(at, person, "desk", tool, "agent", "Editor", "answer", None, 1.0, "")


@pytest.mark.parametrize("format", list(streams.Format))
async def test_a_stream_resumes_after_an_outage(
    format, world, core, desk, collector, clock, api, personal_key, http_as
):
    ana = await world.person("ana", admin=True)
    admin = api(await personal_key(ana))
    wanted = {"format": format, "url": collector.url, "headers": {"X-Key": "k"}}
    secret = (await admin.put("/admin/audit-streams/siem", json=wanted)).json()["secret"]
    await core.worker.drain()
    await world.call(ana, "desk__echo", {"text": "a private value"})
    await core.db.write(log.insert, [entry(clock.now(), f"t{n}") for n in range(450)])
    for collector.status in (503, 302):
        clock.advance(20)
        await core.worker.drain()
    assert "HTTP 302" in text_of(await (await http_as(ana)).get("/admin/system/audit"))
    collector.status = 200
    clock.advance(60)
    await core.worker.drain()
    got = [each for post in collector.posts for each in decoded(format, *post, secret)]
    assert [r["tool"] for r in got if r["type"] == "call"] == [
        "echo",
        *(f"t{n}" for n in range(450)),
    ]
    assert [r["action"] for r in got if r["type"] == "change"] == ["added the audit stream"]
    assert len({record["id"] for record in got}) == len(got)
    assert all(r.headers["x-key"] == "k" and b"private value" not in b for r, b in collector.posts)
    assert (await admin.get("/admin/audit-streams")).json()["items"][0]["error"] is None
    await admin.delete("/admin/audit-streams/siem")
    collector.posts.clear()
    clock.advance(60)
    await core.worker.drain()
    assert collector.posts == []


async def test_sign_ins_approvals_and_denials_are_in_it(world, core, desk, reader):
    ben, password = await world.person(), "four unrelated words"
    await core.db.write(passwords.replace, ben.id, await passwords.hash_new(password))
    await reader()
    for email in (ben.email, "typo@example.com"):
        with pytest.raises(Problem):
            await passwords.sign_in(core.db, email, "wrong", "127.0.0.1")
    await passwords.sign_in(core.db, ben.email, password, "127.0.0.1")
    for decide in (inbox.approve, inbox.deny):
        asked = await world.call(ben, "desk__write", {"text": f"value {decide.__name__}"})
        for _ in range(2):
            await core.db.write(decide, asked.id, ben.id)
    await world.call(ben, "desk__wipe")
    got = await reader()
    assert [(r["type"], r["person"]) for r in got if r["id"].startswith("event")] == [
        ("sign_in.failed", ben.email),
        ("sign_in.failed", None),
        ("sign_in.succeeded", ben.email),
        ("approval.approved", ben.email),
        ("approval.denied", ben.email),
    ]
    assert [r["reason"] for r in got if r.get("outcome") == "refused"] == ["destructive"]
    assert "value" not in json.dumps(got) and "typo" not in json.dumps(got)


async def test_a_refused_second_factor_is_in_it(world, reader):
    ben = await world.person()
    with pytest.raises(Problem):
        await challenges.with_code(world.db, ben, "000000", lambda tx: None)
    assert [(r["type"], r["reason"]) for r in await reader() if "reason" in r] == [
        ("sign_in.failed", "code")
    ]


async def test_a_change_streamed_while_it_runs_gets_its_outcome_later(world, desk, reader):
    await world.trust(ben := await world.person(), "desk", "write")
    await reader()
    running = asyncio.create_task(world.call(ben, "desk__write", {"text": "wait"}))
    while not desk.calls:
        await asyncio.sleep(0.01)
    [sent] = await reader()
    desk.release.set()
    await running
    [ended] = await reader()
    assert (sent["outcome"], ended["outcome"], ended["replaces"]) == (
        "unknown",
        "answer",
        sent["id"],
    )
    assert await reader() == []


async def test_a_row_that_commits_after_a_later_one_is_not_skipped(core, clock, reader):
    for row_id in (1, 5, 3, 4, 2):
        row = entry(clock.now(), f"t{row_id}")._asdict() | {"id": row_id}
        await core.db.write(lambda tx, row=row: tx.insert(activity, [row]))
        assert [record["tool"] for record in await reader()] == [f"t{row_id}"]


async def test_an_id_that_is_used_again_is_not_skipped(core, clock, reader):
    await core.db.write(log.insert, [entry(clock.now(), "kept"), entry(clock.now(), "gone", "q")])
    seen = {record["id"] for record in await reader()}
    await log.forget_person(core.db, "q")
    await core.db.write(log.insert, [entry(clock.now() + 1, "new")])
    assert [record["tool"] for record in await reader() if record["id"] not in seen] == ["new"]


async def test_the_command_goes_on_from_its_cursor_file(trunkline, world, tmp_path):
    for name in ("ana", "ben"):
        await world.person(name)
        printed = await trunkline("audit", "read", "--cursor-file", tmp_path / "cursor")
        assert printed.json["subject"] == f"{name}@example.com"


async def test_a_setup_file_holds_streams_without_their_secrets(trunkline, collector, monkeypatch):
    stream = {"id": "siem", "format": "webhook", "url": collector.url, "headers": {"X-Key": "hush"}}
    unsigned = await trunkline("apply", "-", stdin=yaml.dump({"audit_streams": [stream]}), code=1)
    assert "secret" in unsigned.err
    stream["secret"] = "whsec_" + "c2VjcmV0" * 5
    await trunkline("apply", "-", stdin=yaml.dump({"audit_streams": [stream]}))
    exported = (await trunkline("export")).out
    assert "hush" not in exported and stream["secret"] not in exported
    [entry] = yaml.safe_load(exported)["audit_streams"]
    monkeypatch.setenv(entry["secret"][2:-1], stream["secret"])
    monkeypatch.setenv(entry["headers"]["X-Key"][2:-1], "hush")
    assert "siem" not in (await trunkline("apply", "-", stdin=exported)).out
    assert [each["id"] for each in (await trunkline("audit", "streams", "--json")).json] == ["siem"]


async def test_a_deleted_persons_calls_are_erased_only_once_they_are_streamed(
    world, core, desk, collector, clock
):
    ben, wanted = (
        await world.person(),
        streams.Collector(format=streams.Format.JSONL, url=collector.url),
    )
    await core.db.write(streams.add, "siem", wanted)
    collector.status = 503
    await world.call(ben, "desk__echo", {"text": "his last call"})
    await core.db.write(accounts.delete, ben.id)
    await core.worker.drain()
    assert await core.db.read(accounts.by_ids, [ben.id]) == {}
    collector.status = 200
    for _ in range(2):
        clock.advance(60)
        await core.worker.drain()
    got = [each for post in collector.posts for each in decoded("jsonl", *post, None)]
    assert [(r["tool"], r["person_id"]) for r in got if r["type"] == "call"] == [("echo", ben.id)]
    assert [r["detail"] for r in got if r.get("action") == "deleted the person"] == [f"id {ben.id}"]
    assert await core.db.read(Tx.all, activity.select()) == []


async def failures(reader):
    found = [record for record in await reader() if record["type"] == "sign_in.failed"]
    return [(r["reason"], r["person"], r.get("error") or r.get("email")) for r in found]


async def test_sign_ins_that_fail_at_or_after_the_provider_are_in_it(
    world, core, base_url, reader, monkeypatch
):
    monkeypatch.setattr(security_events, "MOST_FAILURES", 2)
    async with CompanyProvider(core.db).serving() as company:
        await core.db.write(accounts.update, (await company.sign_in("ben")).id, active=False)
        company.claims["eve"] = {"email": "eve@elsewhere.example", "email_verified": True}
        async with httpx2.AsyncClient(base_url=base_url, trust_env=False) as http:
            for name, answer in (
                ("ben", {"code": "code"}),
                ("eve", {"code": "code"}),
                (None, {"error": "access_denied"}),
                (None, {"error": "<not a code>"}),
                (None, {"error": "one_too_many"}),
            ):
                asked = httpx2.URL((await http.get("/signin/provider")).headers["location"]).params
                company.issue_code(name, asked["nonce"])
                back = await http.get(CALLBACK_PATH, params=answer | {"state": asked["state"]})
                assert back.status_code == 403
    assert await failures(reader) == [
        ("deactivated", "ben@example.com", "ben@example.com"),
        ("not_admitted", None, "eve@elsewhere.example"),
        ("provider_refused", None, "access_denied"),
        ("provider_refused", None, None),
    ]


async def test_a_right_password_that_is_refused_is_in_it(core, reader):
    async def refused(password):
        with pytest.raises(Problem):
            await passwords.sign_in(core.db, ben.email, password, "127.0.0.1")
        return [reason for reason, *_ in await failures(reader)]

    async with CompanyProvider(core.db).serving() as company:
        ben, right = await company.sign_in("ben"), "four unrelated words"
    await core.db.write(passwords.replace, ben.id, await passwords.hash_new(right))
    assert await refused(right) == ["provider_required"]
    await core.db.write(accounts.update, ben.id, active=False)
    assert await refused(right) == ["deactivated"]
    with suppress(passwords.TooManyGuesses):
        for _ in range(100):
            await core.db.write(passwords.charge_guess, ben.email, "127.0.0.1")
    assert await refused(right) == ["too_many_guesses"]


async def test_removing_a_stream_lets_a_deleted_persons_calls_be_erased(
    world, core, desk, collector, clock, trunkline
):
    ben, collector.status = await world.person(), 503
    wanted = streams.Collector(format=streams.Format.JSONL, url=collector.url)
    await core.db.write(streams.add, "siem", wanted)
    await world.call(ben, "desk__echo", {"text": "his last call"})
    await core.db.write(accounts.delete, ben.id)
    await core.worker.drain()
    assert len(await core.db.read(Tx.all, activity.select())) == 1
    await trunkline("audit", "remove", "siem")
    clock.advance(60)
    await core.worker.drain()
    assert await core.db.read(Tx.all, activity.select()) == []
