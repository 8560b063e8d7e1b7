"""Walks every member's route with the ids of one person's things, as somebody else."""

import re

import pytest
from sqlalchemy import select

from tests.support.scripted_model import call
from trunkline.assistant import conversations, events
from trunkline.automations import deliveries, managing, webhooks
from trunkline.calls import allowances, inbox
from trunkline.connectors import Auth, AuthKind, Connector, connectors
from trunkline.identity import tokens
from trunkline.store.schema import metadata

# The parameter names a chat app, which is nobody's.
NOBODYS = "/settings/channels/{name}"
# Enough for each form to be valid, so that only whose thing it is can refuse it.
FORM = {
    **dict.fromkeys(("name", "title", "text", "prompt", "label"), "mine"),
    **dict.fromkeys(("on", "paused", "per_minute"), "1"),
    "repeat": "cron",
    "cron": "0 * * * *",
    "time_zone": "UTC",
}


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def ben(world):
    """An admin, as only an admin's task may post to a listed host such as the test's receiver."""
    return await world.person("ben", admin=True)


@pytest.fixture
async def things(core, world, ben, desk, start_desk, assistant, model, add_task, receiver):
    """The id of one of Ben's, for each path parameter."""
    db, keyed = core.db, await start_desk({"his": "ben"})
    await world.connector("keyed", keyed.url, auth={"kind": "token"})
    connection = await core.linker.connect_token(ben.id, "keyed", "his")
    own = Connector(
        id="own", name="Own", url=desk.url, auth=Auth(kind=AuthKind.NONE), owner_id=ben.id
    )
    await db.write(connectors.insert, own)

    await world.token(ben)
    await db.write(tokens.create_personal_key, ben.id, "Script")
    approval = await world.call(ben, "desk__write", {"text": "hello"})
    elsewhere = await world.call(world.caller(ben, client_id="other"), "desk__write", {"text": "a"})
    await db.write(inbox.approve, elsewhere.id, ben.id, allow=True)
    [allowance] = await db.read(allowances.of_person, ben.id)

    model.will(call("desk__whoami"), "You are Ben.", "All quiet.")
    chat_id = await assistant.chats.send(conversations.chat_caller(ben.id, None, None), "Who?")
    await assistant.chats.drain()
    [(request, _)] = events.requests(await db.read(conversations.log, chat_id))

    task = await add_task(ben, webhook_url=receiver.url)
    number = await db.write(managing.run_now, ben, task.id)
    await core.worker.drain()
    [delivery] = await db.read(deliveries.recent, await db.read(webhooks.of_task, task.id))
    return {
        "allowance_id": allowance.id,
        "approval_id": approval.id,
        "chat_id": chat_id,
        "client_id": (await db.read(tokens.personal, ben.id))[0].caller.client_id,
        "connection_id": connection.id,
        "connector_id": own.id,
        "delivery_id": delivery.id,
        "key": request.key,
        "number": number,
        "task_id": task.id,
    }


def everything(tx):
    return {table.name: tx.all(select(table)) for table in metadata.sorted_tables}


@pytest.mark.parametrize("admin", [False, True])
async def test_nobody_else_sees_or_changes_a_persons_things(
    node, world, http_as, ben, things, admin
):
    other = await http_as(await world.person("cy", admin=admin))
    routes = [
        (method, route.path, route.path.format(**things))
        for route in node.endpoints[""].state.page_routes
        for method in route.methods
        if route.access == "member" and "{" in route.path and not route.path.startswith(NOBODYS)
    ]
    if admin:  # may remove a personal connector, and do nothing else with it
        routes = [route for route in routes if not route[2].endswith("/connectors/own/delete")]
    [key] = await world.db.read(tokens.list_keys, person_id=ben.id)
    form = FORM | {"connection": things["connection_id"], "key": key.id}
    named_in_a_form = [
        "/settings/api-keys/revoke",
        "/settings/connections/disconnect",
        "/settings/connections/rename",
    ]
    routes += [("POST", path, path) for path in named_in_a_form]
    before, opened = await world.db.read(everything), {}

    for method, pattern, path in routes:
        async with other.stream(method, path, data=form if method == "POST" else None) as answer:
            if answer.status_code != 404:
                opened[method, pattern] = answer.status_code
    assert opened == {}
    assert await world.db.read(everything) == before

    owner = await http_as(ben)
    for method, pattern, path in routes:
        # Ben's connector has no tools, operations, icon or sign-in here. tests/admin and
        # tests/openapi open those as the owner.
        if method == "GET" and not re.search(r"/tools/|/operations|/icon|^/connect/", path):
            async with owner.stream(method, path) as answer:
                assert answer.status_code < 400, pattern
