"""REST APIs as connectors: sign-in, answers, edits, review and references."""

import base64
import json
import threading

import pytest
from aiohttp import web

from tests.support import sign_in
from tests.support.calls import call_tool
from tests.support.provider import CLIENT_ID, CLIENT_SECRET, Provider
from tests.support.rest_api import SHOP, RestApi, parameter
from trunkline.backends import NeedsScope, RequestOptions, ToolCall
from trunkline.backends.openapi import reading
from trunkline.calls import Answer, Failed, NeedsApproval, Refused
from trunkline.connections import openapi
from trunkline.connections.credentials import target_of
from trunkline.connectors import Draft, connectors, review
from trunkline.errors import Forbidden, Problem
from trunkline.policy import ToolClass

KEY = "the/shared-key-1"


async def reviewed(world):
    return {tool.rules.name: tool for tool in await world.db.read(review.listed, "shop")}


async def target(world, person, tool, **arguments):
    outcome = await world.call(person, f"shop__{tool}", arguments)
    assert isinstance(outcome, Answer), outcome
    return outcome.result["structuredContent"]["target"]


async def test_methods_give_classes_and_a_search_can_be_marked_a_read(world, add_shop, shop, ben):
    await add_shop(on=["orders_create"])
    assert {name: tool.rules.kind.value for name, tool in (await reviewed(world)).items()} == {
        **dict.fromkeys(["whoami", "listOrders", "getOrder"], "reads"),
        "orders_create": "changes",
        "search": "changes",
        "deleteOrder": "destructive",
    }
    assert await target(world, ben, "getOrder", id="a b") == "/v1/orders/a%20b"
    assert isinstance(await world.call(ben, "shop__orders_create", {"body": {}}), NeedsApproval)
    assert isinstance(await world.call(ben, "shop__deleteOrder", {"id": "1"}), Refused)
    climbing = await world.call(ben, "shop__getOrder", {"id": ".."})
    assert isinstance(climbing, Failed) and climbing.reason == "invalid_arguments"
    await world.tool("shop", "search", kind=ToolClass.READS, enabled=True, ask_first=False)
    assert await target(world, ben, "search", body={"q": "tea"}) == "/v1/orders/search"
    assert [each.body for each in shop.heard if each.method != "GET"] == [b'{"q":"tea"}']


@pytest.mark.parametrize(
    ("auth", "arrives"),
    [
        ({"bearer": KEY}, lambda r: r.headers.get("Authorization") == f"Bearer {KEY}"),
        ({"api_key": KEY, "header": "X-Key"}, lambda r: r.headers.get("X-Key") == KEY),
        ({"api_key": KEY, "query": "api_key"}, lambda r: r.query.get("api_key") == KEY),
        ({"username": "a", "password": "b"}, lambda r: r.headers["Authorization"] == "Basic YTpi"),
    ],
)
async def test_a_shared_key_is_tried_sent_and_never_shown(
    world, add_shop, shop, ben, auth, arrives
):
    shop.admits = lambda request: False
    with pytest.raises(Problem) as refused:
        await add_shop(auth={"kind": "shared", **auth})
    assert refused.value.field == "auth"
    shop.admits = arrives
    await add_shop(auth={"kind": "shared", **auth})
    assert "shared-key" not in await target(world, ben, "listOrders")


async def test_each_persons_token_is_sent_and_the_callers_own_is_not(
    world, core, base_url, add_shop, shop, ana, ben
):
    await add_shop(auth={"kind": "token", "query": "api_key"})
    for person in (ana, ben):
        await core.linker.connect_token(person.id, "shop", person.name)
    for person in (ana, ben):
        token = await world.token(person)
        result = await call_tool(base_url, token, "shop__whoami")
        assert json.loads(result["content"][0]["text"]) == {
            "target": f"/v1/me?api_key={person.name}"
        }
        assert token not in str(shop.heard) and "Authorization" not in shop.heard[-1].headers


class OAuthApi(Provider):
    def routes(self):
        wanted = (self.authorize_path, self.token_path)  # it publishes no metadata
        return {path: super(OAuthApi, self).routes()[path] for path in wanted} | {"/v1/me": self.me}

    async def me(self, request):
        grant = self.grant_of(request)
        return web.json_response({"target": grant and grant.account}, status=200 if grant else 401)


async def test_each_person_signs_in_with_oauth_and_tokens_are_refreshed(world, node, ana, ben):
    api = await OAuthApi().start()
    try:
        auth = {
            "kind": "oauth",
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
            "authorization_endpoint": api.origin + api.authorize_path,
            "token_endpoint": api.origin + api.token_path,
        }
        await world.settings(public_url="https://trunkline.example.com")
        await world.connector(
            "shop", api.origin + "/v1", openapi_document=json.dumps(SHOP), auth=auth
        )
        for person in (ana, ben):
            await sign_in.connect(node, person, "shop", api)
        assert await target(world, ana, "whoami") == ana.email
        api.expire_access_tokens()
        assert await target(world, ben, "whoami") == ben.email
        assert len(api.refreshes) == 1
    finally:
        await api.stop()


async def test_answers_keep_their_kind(world, add_shop, shop, ben):
    await add_shop(auth={"kind": "shared", "api_key": KEY, "query": "api_key"})
    await world.settings(longest_answer=2000)

    async def answer(**response):
        shop.answers["/v1/orders"] = response
        return (await world.call(ben, "shop__listOrders")).result

    link = {
        "Link": f'</v1/orders?page=9>; rel="last", </v1/orders?page=2&api_key={KEY}>; rel="next"'
    }
    listed = await answer(text="[1, null]", content_type="application/json", headers=link)
    assert listed["structuredContent"] == {"result": [1, None]}
    assert listed["content"][1]["uri"] == f"{shop.url}/orders?page=2&api_key=[hidden]"
    assert listed["content"][1] in (await answer(text="x" * 9000, headers=link))["content"]

    file = (await answer(body=b"\xff\0", content_type="application/pdf"))["content"][1]["resource"]
    assert (base64.b64decode(file["blob"]), file["uri"]) == (b"\xff\0", f"{shop.url}/orders")
    assert (await answer(body=b"\x89", content_type="image/png"))["content"][0]["type"] == "image"
    latin = await answer(body=b"\xe9", content_type="text/plain", charset="latin-1")
    assert latin["content"][0]["text"] == "é"
    assert "204" in (await answer(status=204))["content"][0]["text"]

    error = await answer(status=422, text=f"No region for {KEY}")
    assert error["isError"] and error["content"][0]["text"] == "HTTP 422: No region for [hidden]"


@pytest.mark.parametrize(
    "challenges",
    [
        ["Bearer error=insufficient_scope, scope=orders.read"],
        ['Basic realm="shop"', 'Bearer error="insufficient_scope", scope="orders.read"'],
    ],
)
async def test_a_demand_for_scope_is_read_as_from_an_mcp_server(world, add_shop, shop, challenges):
    await add_shop(auth={"kind": "shared", "bearer": KEY})
    headers = [("WWW-Authenticate", challenge) for challenge in challenges]
    shop.answers["/v1/orders"] = {"status": 403, "headers": headers}
    connector = await world.db.read(connectors.get, "shop")
    tool = ToolCall((await reviewed(world))["listOrders"].accepted, {})
    await world.core.settings()  # which lists the shop as an internal host
    with pytest.raises(NeedsScope) as demand:
        await world.core.upstream.call(target_of(connector, None, "t"), tool, RequestOptions(True))
    assert demand.value.scope == "orders.read"


async def test_an_answer_does_not_show_the_signed_identity(world, add_shop, shop, ben):
    await add_shop(send_identity=True)
    await world.call(ben, "shop__listOrders")
    shop.answers["/v1/orders"] = {"text": f"You are {shop.heard[-1].headers['Trunkline-Identity']}"}
    answer = await world.call(ben, "shop__listOrders")
    assert answer.result["content"][0]["text"] == "You are [hidden]"


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"options": {"tracking": "on"}}, None),
        ({"options": {"bcc": "x@elsewhere.example"}}, "invalid_arguments"),
        ({"options": {"To[]": "x@elsewhere.example"}}, "invalid_arguments"),
        ({"bcc[]": "x@elsewhere.example"}, "rule"),
    ],
)
async def test_no_spelling_of_a_form_field_gets_past_a_rule(
    world, add_shop, shop, ben, more, reason
):
    fields = {"to": {"type": "string"}, "bcc": {"type": "string"}, "options": {"type": "object"}}
    form = {"application/x-www-form-urlencoded": {"schema": {"properties": fields}}}
    shop.document["paths"]["/mail"] = {
        "post": {"operationId": "send", "requestBody": {"content": form}}
    }
    await add_shop()
    await world.trust(ben, "shop", "send")
    inside = [{"arguments": ["body.to", "body.bcc"], "domain": ["corp.example"]}]
    await world.rules("shop", {"name": "In", "tools": ["send"], "unless": inside, "then": "refuse"})
    outcome = await world.call(ben, "shop__send", {"body": {"to": "a@corp.example", **more}})
    assert getattr(outcome, "reason", None) == reason
    assert sum(each.method == "POST" for each in shop.heard) == (reason is None)


async def test_no_other_origin_is_called(world, add_shop, shop, ben, start_peer):
    other = await start_peer(RestApi().serving())
    await world.allow(other.url)
    shop.document["servers"] = [{"url": other.url}]
    await add_shop()
    shop.answers["/v1/orders"] = {"status": 302, "headers": {"Location": other.url}}
    assert (await world.call(ben, "shop__listOrders")).result["content"][1]["uri"] == other.url
    assert other.heard == []


async def test_edits_apply_at_once_and_fixed_values_stay_out_of_definitions(world, add_shop, ben):
    await add_shop(operations={"tags": ["Orders"]})
    edit = {"description": "Ours.", "hide": ["debug"], "fixed": {"region": "north-1"}}
    await world.edit("shop", operations={"tags": ["orders"], "edits": {"listOrders": edit}})
    tools = await reviewed(world)
    assert "whoami" not in tools and not tools["listOrders"].pending
    accepted = tools["listOrders"].accepted
    assert (accepted["description"], [*accepted["inputSchema"]["properties"]]) == (
        "Ours.",
        ["filter"],
    )
    assert "north-1" not in json.dumps(accepted)
    assert await target(world, ben, "listOrders") == "/v1/orders?region=north-1"
    for arguments in ({"region": "x"}, {"debug": "x"}, {"filter": {"region": "x"}}):
        assert (await world.call(ben, "shop__listOrders", arguments)).reason == "invalid_arguments"

    await world.edit("shop", operations={"edits": {"listOrders": edit | {"name": "our_orders"}}})
    assert (await reviewed(world))["our_orders"].is_new
    await world.tool("shop", "our_orders", enabled=True)
    assert await target(world, ben, "our_orders") == "/v1/orders?region=north-1"


async def test_an_edit_reaches_every_account(world, core, add_shop, ben):
    await add_shop(auth={"kind": "token"})
    await core.linker.connect_token(ben.id, "shop", "bens")
    edits = {"getOrder": {"fixed": {"id": "7"}}}
    await world.edit("shop", operations={"tags": ["orders"], "edits": edits})
    assert isinstance(await world.call(ben, "shop__getOrder", {"id": "8"}), Failed)
    assert isinstance(await world.call(ben, "shop__whoami"), Failed)
    assert await target(world, ben, "getOrder", id="7") == "/v1/orders/7"
    await core.worker.drain()
    assert await target(world, ben, "getOrder") == "/v1/orders/7"


@pytest.mark.parametrize(
    ("operations", "cause"),
    [
        ({"tags": ["order"]}, "Did you mean orders"),
        ({"names": ["listOrder"]}, "Did you mean listOrders"),
        ({"names": ["broken"]}, "#/nowhere"),
        ({"edits": {"getOrder": {"hide": ["id"]}}}, "required"),
        ({"edits": {"listOrders": {"fixed": {"regio": "x"}}}}, "Did you mean region"),
        ({"edits": {"orders/create": {"name": "search"}}}, "also called"),
        ({"edits": {"search": {"name": "find orders"}}}, "find_orders"),
    ],
)
async def test_a_choice_that_does_not_fit_is_not_saved(world, add_shop, operations, cause):
    with pytest.raises(Problem, match=cause):
        await add_shop(operations=operations)
    assert await world.db.read(connectors.by_id) == {}


async def test_a_changed_document_waits_for_review(world, core, add_shop, shop, ben):
    await add_shop()
    paths = shop.document["paths"]
    paths["/moved"], paths["/new"] = paths.pop("/me"), {"get": {"operationId": "fresh"}}
    await core.linker.read_again("shop", "")
    await world.edit("shop", operations={"edits": {"whoami": {"description": "Me."}}})
    tools = await reviewed(world)
    assert tools["fresh"].is_new and isinstance(await world.call(ben, "shop__fresh"), Refused)
    assert await target(world, ben, "whoami") == "/v1/me"
    await world.db.write(review.accept, "shop", list(tools["whoami"].pending))
    assert await target(world, ben, "whoami") == "/v1/moved"


async def test_references_are_guarded_and_carry_no_credential_away(
    world, core, add_shop, shop, start_peer
):
    listed, unlisted = [await start_peer(RestApi().serving()) for _ in range(2)]
    await world.allow(listed.url)
    shop.files["/parts.json"] = {"a": {"$ref": "#/b"}, "b": parameter("near")}
    listed.files["/p.json"] = unlisted.files["/p.json"] = parameter("far")
    links = {"own": "parts.json#/a", "listed": listed.origin, "unlisted": unlisted.origin}
    for name, link in links.items():
        link += "" if name == "own" else "/p.json"
        shop.document["paths"][f"/{name}"] = {"get": {"parameters": [{"$ref": link}]}}
    added = await add_shop(auth={"kind": "shared", "api_key": "secret-key", "query": "api_key"})
    await core.settings()
    survey = await openapi.survey(core.db, core.egress, core.credentials, added, "")
    own, far, blocked = survey.operations[-3:]
    assert (own.parameters, far.parameters) == (["near"], ["far"])
    assert "could not be read" in blocked.problem and unlisted.heard == []
    assert "secret-key" not in str(listed.heard)
    assert "/parts.json?api_key=secret-key" in [each.target for each in shop.heard]


async def test_a_member_cannot_read_a_document_from_an_internal_host(world, core, shop, ben):
    await world.allow(shop.url)
    draft = Draft(openapi=shop.address)
    with pytest.raises(Forbidden):
        await openapi.preview(core.egress, await core.settings(), draft, ben)
    await world.settings(custom_connectors="everyone")
    with pytest.raises(reading.BadDocument):
        await openapi.preview(core.egress, await core.settings(), draft, ben)
    assert shop.heard == []


async def test_a_document_is_converted_off_the_event_loop(add_shop, monkeypatch):
    threads = []

    def noting(function):
        return lambda *given: (threads.append(threading.current_thread()), function(*given))[1]

    for name in ("convert", "Document"):
        monkeypatch.setattr(reading, name, noting(getattr(reading, name)))
    monkeypatch.setattr(reading, "_remembered", {})
    await add_shop()
    assert len(threads) == 2 and threading.current_thread() not in threads


async def test_a_change_whose_answer_is_lost_is_not_sent_again(world, add_shop, shop, ben):
    await add_shop()
    await world.trust(ben, "shop", "orders_create")
    shop.admits = lambda request: request.transport.abort()
    outcome = await world.call(ben, "shop__orders_create", {"body": {}})
    assert not isinstance(outcome, Answer)
    assert [each.method for each in shop.heard].count("POST") == 1
    assert (await world.activity())[-1].outcome == "unknown"
