"""`Trunkline-Identity`, as an internal server checks it with the manual's own example."""

import asyncio
import re
from pathlib import Path

import httpx2
import jwt
import pytest

from tests.support.desk import Desk
from trunkline import apps
from trunkline.connectors import Draft
from trunkline.errors import Forbidden
from trunkline.identity import accounts, signing, teams

MANUAL = Path(__file__).parents[2] / "docs/internal-servers.md"


class Wiki(Desk):
    """Refuses any request without the header, and keeps each one that it is sent."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def _person(self, headers):
        self.seen.append(headers.get(b"trunkline-identity", b"").decode())
        return self.seen[-1]


@pytest.fixture(params=[False, True], ids=["modern", "legacy"])
async def wiki(request, start_peer, world, base_url):
    started = await start_peer(Wiki().serving(legacy=request.param))
    await world.connector("wiki", started.url, send_identity=True)
    return started


@pytest.fixture
def checked(wiki, base_url):
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
    assert len(example.splitlines()) <= 10
    example = example.replace("https://trunkline.example.com", base_url)
    exec(example.replace("https://wiki.corp.example/mcp", wiki.url), names := {})
    return lambda token: asyncio.to_thread(names["caller"], {"Trunkline-Identity": token})


async def sent_for(world, wiki, person):
    await world.call(person, "wiki__whoami")
    return wiki.calls[-1][0]


async def published(base_url):
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.get(base_url + "/.well-known/jwks.json")).json()["keys"]


def kid(token):
    return jwt.get_unverified_header(token)["kid"]


async def test_a_server_learns_who_is_calling(world, wiki, checked):
    assert (await checked(wiki.seen[0]))["sub"] == "trunkline"
    ben, ana = await world.person(), await world.person("ana")
    team = await world.db.write(teams.ensure, "group", "Support")
    await world.db.write(teams.join, team, ben.id)
    claims = await checked(await sent_for(world, wiki, ben))
    assert (claims["sub"], claims["email"], claims["groups"]) == (ben.id, ben.email, ["Support"])
    assert claims["exp"] - claims["iat"] == 300
    assert (await checked(await sent_for(world, wiki, ana)))["email"] == ana.email
    await world.db.write(teams.rename, team, "Care")
    assert (await checked(await sent_for(world, wiki, ben)))["groups"] == ["Care"]
    await world.db.write(teams.leave, team, ben.id)
    assert (await checked(await sent_for(world, wiki, ben)))["groups"] == []
    assert all(wiki.seen)


async def test_no_answer_gives_a_token_to_the_caller(world, wiki):
    ben, anas = await world.person(), await sent_for(world, wiki, await world.person("ana"))
    own = await world.call(ben, "wiki__whoami")
    other = await world.call(ben, "wiki__echo", {"text": f"Last seen: {anas}. That is all."})
    assert own.result["content"][0]["text"] == "[hidden]"
    assert other.result["content"][0]["text"] == "Last seen: [hidden]. That is all."


async def test_one_signature_serves_many_calls(world, wiki, clock):
    ben = await world.person()
    first = await sent_for(world, wiki, ben)  # ECDSA is random, so a second signature would differ
    await world.settings(activity_days=5)
    assert {await sent_for(world, wiki, ben) for _ in range(5)} == {first}
    clock.advance(signing.REUSE_SECONDS)
    assert await sent_for(world, wiki, ben) != first


async def test_rotation_fails_no_call_and_revoking_withdraws_every_key(
    world, wiki, base_url, checked, trunkline, clock, http_as
):
    ben = await world.person()
    old, before = await sent_for(world, wiki, ben), await published(base_url)
    assert not any("d" in key for key in before)
    await trunkline("key", "rotate-signing")
    new = await sent_for(world, wiki, ben)
    assert kid(new) != kid(old) and kid(new) in {key["kid"] for key in before}
    assert (await checked(old))["sub"] == (await checked(new))["sub"] == ben.id
    clock.advance(signing.RETIRED_SECONDS)
    later = {key["kid"] for key in await published(base_url)}
    assert kid(old) not in later and kid(new) in later
    admin = await http_as(await world.person("ana", admin=True))
    await admin.post("/admin/system/identity/rotate", data={"revoke": 1})
    assert later.isdisjoint(key["kid"] for key in await published(base_url))


async def test_it_goes_with_a_persons_own_token_and_only_when_asked(world, start_peer, core):
    wiki, ben = await start_peer(Wiki().serving()), await world.person()
    await world.connector("wiki", wiki.url, auth={"kind": "token"}, send_identity=True)
    await core.linker.connect_token(ben.id, "wiki", "his-own")
    claims = jwt.decode(await sent_for(world, wiki, ben), options={"verify_signature": False})
    assert claims["sub"] == ben.id
    await world.edit("wiki", send_identity=False)
    await world.call(ben, "wiki__whoami")
    assert wiki.seen[-1] == ""


async def test_an_app_cannot_name_the_companys_groups(world, core, app_key):
    await app_key("Notes")
    [app] = await core.db.read(apps.listed)
    person = await core.db.write(accounts.add_to_app, app.id, "u1")
    await core.db.write(
        teams.join, await core.db.write(teams.ensure, "group", "Finance", app.id), person.id
    )
    token = await signing.Signer(core.db, core.cache).token(person.id, "https://wiki.example")
    claims = jwt.decode(token, options={"verify_signature": False})
    assert (claims["app"], claims["groups"], claims.get("email")) == (app.id, [], None)


async def test_a_personal_connector_cannot_send_it(world, core):
    await world.settings(custom_connectors="everyone")
    draft = Draft(url="https://wiki.example.com/mcp", send_identity=True)
    with pytest.raises(Forbidden) as refusal:
        await core.setup.check(draft, None, await world.person(), unchecked=True)
    assert refusal.value.field == "send_identity"


async def test_rest_turns_it_on_and_rotates_the_key(world, wiki, api, personal_key):
    ana = await world.person("ana", admin=True)
    admin = api(await personal_key(ana))
    await world.edit("wiki", send_identity=False)
    await admin.patch("/admin/connectors/wiki", json={"send_identity": True})
    before = kid(await sent_for(world, wiki, ana))
    [after] = (await admin.post("/admin/signing-key/rotate", json={})).json().values()
    assert before != after == kid(await sent_for(world, wiki, ana))
