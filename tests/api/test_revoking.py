"""What was made with a key ends with it, at once."""

import asyncio

import pytest

from tests.support import scripted_model
from tests.support.rest import app_token, call, ok, refused
from trunkline.errors import Forbidden
from trunkline.identity import tokens
from trunkline.policy import Surface

ECHO = scripted_model.call("desk__echo", text="hi")


async def test_an_apps_tokens_end_with_the_key_that_minted_them(api, core, app_key):
    old = api(await app_key("Notes"))
    (key,) = await core.db.read(tokens.list_keys, app_id="notes")
    new = api(await core.db.write(tokens.create_app_key, "notes", "Second"))
    await ok(old.put("/app/people/u1"))
    ended, kept = api(await app_token(old, "u1")), api(await app_token(new, "u1"))
    await ok(ended.post("/tools"))
    await core.db.write(tokens.revoke_key, key.id, app_id="notes")
    await refused(401, ended.post("/tools"))
    await ok(kept.post("/tools"))


@pytest.mark.parametrize("ending", ["revocation", "expiry"])
async def test_a_token_does_not_outlast_the_personal_key_that_made_it(
    api, core, world, clock, personal_key, ending
):
    ben = await world.person()
    script = api(await personal_key(ben, lifetime=60))
    made = api((await ok(script.post("/me/tokens", json={"name": "Editor"})))["token"])
    from_the_page = api(await world.token(ben))
    await ok(made.post("/tools"))
    if ending == "expiry":
        clock.advance(61)
    else:
        (key,) = await core.db.read(tokens.list_keys, person_id=ben.id)
        await ok(script.delete(f"/me/keys/{key.id}"))
    await refused(401, made.post("/tools"))
    await ok(from_the_page.post("/tools"))


async def test_a_key_revoked_in_mid_request_makes_no_token(core, world, personal_key):
    ben = await world.person()
    key = await core.db.read(tokens.find_key, await personal_key(ben))
    await core.db.write(tokens.revoke_key, key.id, person_id=ben.id)
    with pytest.raises(Forbidden, match="revoked"):
        await core.db.write(
            lambda tx: tokens.bind_to_key(tx, key, tokens.create(tx, ben.id, "Late"))
        )
    assert await core.db.read(tokens.personal, ben.id) == []


def held(model, reply):
    """The model has been asked once the first event is set, and replies once the second is."""
    is_asked, may_answer = asyncio.Event(), asyncio.Event()
    model.will(lambda _: is_asked.set() or [may_answer, reply])
    return is_asked, may_answer


@pytest.mark.parametrize("says", ["Your mail says…", ECHO], ids=["an answer", "a call"])
async def test_a_prompt_stops_when_its_token_is_revoked(api, core, world, model, desk, says):
    ben = await world.person()
    notebook = api(await world.token(ben, surface=Surface.NOTEBOOK))
    is_asked, may_answer = held(model, says)
    reply = asyncio.create_task(notebook.post("/prompts", json={"prompt": "Read my mail"}))
    await is_asked.wait()
    (token,) = await core.db.read(tokens.personal, ben.id)
    await core.db.write(tokens.revoke, ben.id, token.caller.client_id)
    may_answer.set()
    await refused(401, reply)
    assert desk.called("echo") == []


async def test_a_prompt_stops_when_nobody_waits_for_it(node, world, model, desk):
    token = await world.token(await world.person(), surface=Surface.NOTEBOOK)
    is_asked, may_answer = held(model, ECHO)
    arriving, path = asyncio.Queue(), "/api/v1/prompts"
    arriving.put_nowait({"type": "http.request", "body": b'{"prompt": "Read my mail"}'})
    scope = {"type": "http", "method": "POST", "path": path, "raw_path": path.encode()}
    scope |= {"query_string": b"", "headers": [(b"authorization", f"Bearer {token}".encode())]}
    serving = asyncio.create_task(node.endpoints["api"](scope, arriving.get, asyncio.Queue().put))
    await is_asked.wait()
    arriving.put_nowait({"type": "http.disconnect"})
    may_answer.set()
    await serving
    assert (desk.called("echo"), len(model.requests)) == ([], 1)


async def test_a_deleted_conversation_leaves_no_approval_to_use(api, app_key, world, desk):
    await world.tool("desk", "write", enabled=True)
    host = api(await app_key("Notes", "desk"))
    await ok(host.put("/app/people/u1"))
    await ok(host.put("/app/connectors/desk/access", json={"everyone": True}))
    waiting = await call(api(await app_token(host, "u1")), "desk__write", {"text": "note"})
    await ok(host.post(f"/approvals/{waiting['id']}/approve"))
    await ok(host.delete("/app/people/u1/conversations/c1"))
    assert (await ok(host.get(f"/approvals/{waiting['id']}")))["arguments"] is None
    await ok(api(await app_token(host, "u1")).post(f"/calls/{waiting['id']}/resume"))
    assert desk.called("write") == []
