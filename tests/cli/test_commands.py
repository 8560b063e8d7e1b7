import asyncio
import json
import os
import subprocess
import sys

import httpx2
import pytest

from tests.support.desk import READS, tool
from tests.support.processes import COMMAND
from trunkline.calls import inbox
from trunkline.cli import COMMANDS
from trunkline.identity import accounts, audit
from trunkline.policy import Trust

ANA, BEN = "ana@example.com", "ben@example.com"


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def ben(world, desk):
    return await world.person("ben")


def by_name(rows):
    return {row["name"]: row for row in rows}


def test_help_and_key_generation_load_no_database_code():
    for arguments in (["--help"], ["key", "generate"]):
        command = [sys.executable, "-X", "importtime", COMMAND, *arguments]
        ran = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "typer" in ran.stderr
        assert "trunkline.store" not in ran.stderr
    assert len(bytes.fromhex(ran.stdout)) == 32


def test_commands_load_neither_the_web_framework_nor_the_yaml_parser():
    names = ["activity", "apps", "backup", "connectors", "token", "tools"]
    code = """
import sys, trunkline.cli
for name in sys.argv[1:]:
    try:
        trunkline.cli.run([name, "--help"])
    except SystemExit as end:
        loaded = {"trunkline.core", "starlette", "yaml"} & sys.modules.keys()
        print(name, end.code, *loaded, file=sys.stderr)
"""
    ran = subprocess.run([sys.executable, "-c", code, *names], capture_output=True, text=True)
    assert ran.stderr.splitlines() == [f"{name} 0 trunkline.core" for name in names]


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    ran = subprocess.run([COMMAND, "catalog", "list"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert ran.stderr == b""


async def test_every_command_has_help(trunkline):
    for name in COMMANDS:
        assert f"trunkline {name}" in (await trunkline(name, "--help")).out
    assert (await trunkline("--version")).out.startswith("trunkline 0.")


async def test_a_file_applied_before_the_first_start_is_served(processes, start_desk):
    processes.forked = False
    desk = await start_desk()
    setup = {
        "settings": {"internal_hosts": [desk.url]},
        "people": [{"email": ANA, "role": "admin"}],
        "connectors": [{"id": "desk", "url": "${URL}"}],
    }
    await processes.run("apply", "-", stdin=json.dumps(setup), URL=desk.url)
    token, served = await asyncio.gather(processes.run("token", "create", ANA), processes.serve())
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    headers = {"Authorization": f"Bearer {token.strip()}", "Accept": "application/json"}
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as client:
        answer = await client.post(f"{served.url}/mcp", json=request, headers=headers)
    assert "desk__echo" in by_name(answer.json()["result"]["tools"])
    assert f"{served.url}/setup/" in served.log.read_text()


async def test_a_problem_is_one_line_and_a_fault_quotes_nothing(trunkline, monkeypatch):
    ran = await trunkline("token", "create", ANA, code=1)
    assert (ran.out, ran.err.count("\n")) == ("", 1)
    assert "cannot be read" in (await trunkline("apply", "missing.yaml", code=1)).err
    monkeypatch.setattr("trunkline.identity.accounts.by_email", lambda *_: int("s3cret"))
    ran = await trunkline("token", "create", ANA, code=1)
    assert "unexpected ValueError" in ran.err
    assert "s3cret" not in ran.err


async def test_tokens_are_created_listed_and_revoked(trunkline, ben, core):
    made = await trunkline("token", "create", BEN.upper(), "--name=CI", "--read-only", "--days=2")
    assert (await core.pipeline.authenticate(token := made.out.strip())).caller.read_only
    (listed,) = (await trunkline("token", "list", BEN, "--json")).json
    assert listed["expires"] > listed["created"]
    await trunkline("token", "revoke", BEN, "other", code=1)
    await trunkline("token", "revoke", BEN, listed["id"])
    assert await core.pipeline.authenticate(token) is None
    assert (await core.db.read(audit.recent))[0].actor.startswith("command line")


async def test_revoking_a_token_withdraws_its_card(trunkline, ben, world):
    caller = (await world.core.pipeline.authenticate(await world.token(ben, "CI"))).caller
    await world.prefer(ben, "desk", reads=Trust.ASK)
    asked = await world.call(caller, "desk__whoami")
    await trunkline("token", "revoke", BEN, "CI")
    assert await world.db.read(inbox.state, asked.id, ben.id) == "cancelled"


async def test_one_address_gets_a_bare_link_and_a_pasted_list_a_table(trunkline, ben):
    assert (await trunkline("invite", BEN)).out.startswith("http://127.0.0.1:8400/invitation/")
    ran = await trunkline("invite", "--json", stdin="Cleo <cleo@example.com>;\r\nDAN@example.com")
    assert [row["email"] for row in ran.json] == ["cleo@example.com", "dan@example.com"]


async def test_a_connector_is_added_switched_and_deleted(trunkline, world, start_desk):
    desk = await start_desk({"key": "service"})
    await world.allow(desk.url)
    add = ("connectors", "add", desk.url, "--id", "desk", "--auth", "shared")
    assert "Check the key" in (await trunkline(*add, stdin="wrong\n", code=1)).err
    await trunkline(*add, stdin="key\n")
    await trunkline("connectors", "off", "Desk")
    (row,) = (await trunkline("connectors", "--json")).json
    assert (row["state"], row["tools_on"], row["tools"]) == ("off", 3, 5)
    await trunkline("connectors", "on", "desk")
    assert "--yes" in (await trunkline("connectors", "delete", "desk", code=1)).err
    await trunkline("connectors", "delete", "desk", "--yes")
    assert (await trunkline("connectors", "list", "--json")).json == []


async def test_a_person_connects_with_a_token_and_disconnects(trunkline, world, start_desk):
    desk = await start_desk({"token": "ben"})
    await world.connector("desk", desk.url, auth={"kind": "token"})
    await world.person("ben")
    assert "/connect/desk" in (await trunkline("call", BEN, "desk__whoami", code=5)).out
    await trunkline("connect", BEN, "desk", stdin="wrong", code=1)
    await trunkline("connect", BEN, "desk", "--label", "Work", stdin="token\r\n")
    await trunkline("connectors", "read", "desk")
    assert (await trunkline("call", BEN, "desk/whoami")).out == "ben\n"
    await trunkline("disconnect", BEN, "desk", "--label", "work")
    assert (await trunkline("why", BEN, "desk__whoami", "--json")).json["reason"] == "not_connected"


async def test_new_and_changed_tools_are_marked_and_accepted(trunkline, ben, desk):
    desk.tools[0]["description"] = "Now different"
    desk.tools.append(tool("later", READS))
    await trunkline("connectors", "read", "desk")
    tools = by_name((await trunkline("tools", "desk", "--json")).json)
    assert (tools["desk__echo"]["marks"], tools["desk__later"]["marks"]) == (["Changed"], ["New"])
    assert '+  "description": "Now different"' in (await trunkline("tools", "diff", "desk")).out
    await trunkline("tools", "accept", "desk", "echo")
    await trunkline("tools", "enable", "desk", "desk__later")
    await trunkline("tools", "disable", "desk", "wait")
    assert not any(row["marks"] for row in (await trunkline("tools", "--json")).json)
    seen = by_name((await trunkline("tools", "--as", BEN, "--json")).json)
    decisions = [seen[f"desk__{name}"]["decision"] for name in ("later", "wait", "write")]
    assert decisions == ["run", "refuse", "ask"]


async def test_a_destructive_tool_needs_relabelling_and_a_yes(trunkline, ben):
    assert "destructive" in (await trunkline("tools", "enable", "desk", "wipe", code=1)).err
    assert "locked" in (await trunkline("tools", "class", "desk", "wipe", "Changes", code=1)).err
    await trunkline("tools", "class", "desk", "wipe", "Changes", "--yes")
    both = await trunkline("tools", "enable", "desk", "wipe", "echo", code=1)
    assert "wipe is locked" in both.err
    assert "locked" in (await trunkline("tools", "enable", "desk", "wipe", code=1)).err
    await trunkline("tools", "enable", "desk", "wipe", "--yes")
    assert (await trunkline("why", BEN, "desk__wipe")).out.startswith("Ask (ask_first)")


async def test_arguments_take_the_types_of_the_schema(trunkline, ben, desk):
    await trunkline("call", BEN, "desk__echo", "text=007", "n=7", "list=[1]", "word=a=b")
    await trunkline("call", BEN, "desk__echo", "-", stdin='{"text": "x"}')
    assert desk.called("echo") == [
        {"text": "007", "n": 7, "list": [1], "word": "a=b"},
        {"text": "x"},
    ]
    assert "invalid_arguments" in (await trunkline("call", BEN, "desk__echo", code=3)).err


async def test_a_call_waits_for_approval_and_is_resumed_once(trunkline, ben, desk, core):
    link = (await trunkline("call", BEN, "desk__write", "text=hi", code=4)).out.strip()
    approval_id = link.rpartition("/approvals/")[2]
    await trunkline("call", BEN, "--resume", approval_id, code=4)
    assert desk.called("write") == []
    await core.db.write(inbox.approve, approval_id, ben.id)
    assert (await trunkline("call", BEN, "--resume", approval_id)).out == "hi\n"
    await trunkline("call", BEN, "--resume", approval_id, code=3)
    assert desk.called("write") == [{"text": "hi"}]


async def test_text_from_a_server_cannot_act_on_the_terminal(trunkline, ben, world):
    ran = await trunkline("call", BEN, "desk__echo", "text=\x1b[2J\x9b\u202e[red]x")
    assert ran.out == "\\x1b[2J\\x9b\\u202e[red]x\n"
    await world.edit("desk", name="[bold]Desk[/nonsense] :smile:")
    assert "[bold]Desk[/nonsense] :smile:" in (await trunkline("connectors")).out


async def test_activity_is_filtered_and_holds_no_values(trunkline, ben):
    await trunkline("call", BEN, "desk__echo", "text=s3cret")
    await trunkline("call", BEN, "desk__wipe", code=3)
    (refused,) = (await trunkline("activity", "--outcome=Refused", "--since=1h", "--json")).json
    assert (refused["tool"], refused["reason"], refused["surface"]) == (
        "wipe",
        "destructive",
        "chat",
    )
    as_csv = (await trunkline("activity", "--csv", "--tool=desk__echo", "--person", BEN)).out
    assert len(as_csv.splitlines()) == 2
    assert "s3cret" not in as_csv
    assert (await trunkline("activity", "--until=2001-01-01", "--json")).json == []


async def test_why_tells_an_operator_a_missing_grant_from_a_missing_tool(trunkline, ben, world):
    assert "no such tool" in (await trunkline("why", BEN, "desk__nothing")).out
    await world.grant("desk")
    assert "not granted to" in (await trunkline("why", BEN, "desk__echo")).out


async def test_the_catalog_is_listed_with_ids(trunkline):
    ids = [entry["id"] for entry in (await trunkline("catalog", "list", "--json")).json]
    assert len(set(ids)) >= 100
    assert "notion" in (await trunkline("catalog", "list", "Notion")).out


async def test_import_takes_values_and_the_csv_beside_it(trunkline, world, start_desk, tmp_path):
    desk = await start_desk()
    await world.allow(desk.url)
    (file := tmp_path / "mcp.json").write_text('{"mcpServers": {"desk": {"url": "${input:url}"}}}')
    file.with_suffix(".csv").write_text(f"{BEN},desk,echo")
    assert "given for url" in (await trunkline("import", file, "--dry-run")).out
    ran = await trunkline("import", file, "--values", "-", stdin=f'export url="{desk.url}"\n')
    assert f"{BEN} gains wait, whoami, write" in ran.out
    await trunkline("call", BEN, "desk__whoami", code=3)
    await trunkline("connectors", "review", "desk", "--confirm")
    await trunkline("call", BEN, "desk__whoami")
    assert (await trunkline("export", "--json")).json["connectors"][0]["access"] == {
        "people": [BEN]
    }
    await trunkline("import", "--undo")
    assert (await trunkline("connectors", "--json")).json == []


async def test_tools_are_not_read_in_a_deactivated_persons_name(trunkline, world, start_desk):
    desk, ben = await start_desk({"token": "ben"}), await world.person("ben")
    await world.connector("desk", desk.url, auth={"kind": "token"})
    await world.core.linker.connect_token(ben.id, "desk", "token")
    await world.db.write(accounts.update, ben.id, active=False)
    assert "Connect an account" in (await trunkline("connectors", "read", "desk", code=1)).err


async def test_the_search_model_is_downloaded_through_the_environments_proxy(
    trunkline, tmp_path, monkeypatch
):
    asked = []
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setattr("trunkline.search.semantic.download", lambda *given: asked.append(given))
    await trunkline("download-model", tmp_path)
    assert [(folder, network.proxy) for folder, network in asked] == [
        (tmp_path, "http://127.0.0.1:3128")
    ]


@pytest.mark.parametrize(
    ("error", "advice"), [(ImportError, "`semantic` extra"), (OSError, "HTTPS_PROXY")]
)
async def test_a_failed_download_says_what_to_do(trunkline, tmp_path, monkeypatch, error, advice):
    def fail(*_):
        raise error("s3cret")

    monkeypatch.setattr("trunkline.search.semantic.download", fail)
    ran = await trunkline("download-model", tmp_path, code=1)
    assert advice in ran.err
    assert "s3cret" not in ran.err
