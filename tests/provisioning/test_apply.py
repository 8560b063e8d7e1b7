import json
import re
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from tests.support.desk import READS, Desk, tool
from tests.support.mcp_servers import serve_http
from trunkline import settings
from trunkline.calls import Answer, NeedsApproval
from trunkline.connectors import connectors, review
from trunkline.core import open_core
from trunkline.errors import Problem
from trunkline.identity import accounts, audit, provider
from trunkline.provisioning import applying, documents, exporting
from trunkline.settings import Environment


@pytest.fixture
def apply(core, variables):
    async def run(text, on=core, dry_run=False, **more):
        text = text if isinstance(text, str) else json.dumps(text)
        document = documents.parse("setup.yaml", text.encode())
        return await applying.apply(on, document, variables | more, dry_run=dry_run)

    return run


@pytest.fixture
def mistakes(apply, core):
    async def of(text, **more):
        before = await core.db.read(exporting.export), await core.db.read(audit.recent)
        with pytest.raises(Problem) as refused:
            await apply(text, **more)
        assert before == (await core.db.read(exporting.export), await core.db.read(audit.recent))
        return refused.value.__notes__

    return of


async def test_a_setup_takes_effect_and_a_second_run_changes_nothing(apply, sample, world):
    plan = await apply(sample("setup.yaml"), dry_run=True)
    assert (await world.db.read(exporting.export)).setup == {}
    assert await apply(sample("setup.yaml")) == plan
    ben = await world.person("ben")
    assert (ben.name, len(ben.groups), len(ben.viewer_of)) == ("Ben Müller", 1, 1)
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)
    assert isinstance(await world.call(ben, "desk__write", {"text": "x"}), NeedsApproval)
    logged = await world.db.read(audit.recent)
    assert await apply(sample("setup.yaml")) == []
    assert await world.db.read(audit.recent) == logged


async def test_what_is_left_out_is_kept_and_lists_are_replaced(apply, sample, world):
    await apply(sample("setup.yaml"))
    ben = await world.person("ben")
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)
    await apply("people: [{email: ben@example.com, groups: [other]}]\nconnectors: [{id: desk}]")
    assert (await world.call(ben, "desk__whoami")).reason == "no_access"
    after = await world.person("ben")
    assert (after.name, after.viewer_of) == (ben.name, ben.viewer_of)
    await apply("people: [{email: ben@example.com, name: Benno}]")
    assert (await world.person("ben")).name == "Benno"
    await apply("connectors: [{id: desk, access: {groups: other}}]")
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)


async def test_a_tool_can_be_chosen_before_anyone_has_connected(apply, sample, world, core):
    await apply(sample("setup.yaml"))
    ana = await world.person("ana")
    await core.linker.connect_token(ana.id, "own", "bens-token")
    assert isinstance(await world.call(ana, "own__write", {"text": "x"}), NeedsApproval)


async def test_a_carelessly_typed_file_reads_as_the_clean_one(apply, sample):
    await apply(clean := sample("setup.yaml"))
    for old, new in {
        "ana@example.com": '" Ana@Example.COM "',
        "role: admin": "Role: Admin",
        "id: desk": "id: Desk",
        "kind: shared": "kind: SHARED",
        "groups: [support]\n": "groups: Support\n",
        "enabled: true": "enabled: Yes",
        "longest_answer": "longest-answer",
        "\n": "\r\n",
    }.items():
        clean = clean.replace(old, new)
    assert await apply("\ufeff" + clean) == []


async def test_off_and_numeric_passwords_mean_what_was_typed(apply, core, desk, world):
    await world.allow(desk.url)
    auth = "{kind: shared, username: no, password: 0123}"
    await apply(f"connectors: [{{id: d, url: '{desk.url}', auth: {auth}}}]")
    await apply("settings: {custom_connectors: off, connectors_enabled: no}")
    credential = core.credentials.open_shared(await core.db.read(connectors.get, "d"))
    assert credential.headers == {"Authorization": "Basic bm86MDEyMw=="}  # no:0123
    chosen = await core.db.read(settings.read)
    assert (chosen.custom_connectors, chosen.connectors_enabled) == ("off", False)


async def test_a_variable_is_only_ever_text(apply, world):
    await apply('people: [{email: a@example.com, name: "$${N} ${N}"}]', N='", role: admin ${DESK}')
    person = await world.person("a")
    assert (person.name, person.is_admin) == ('${N} ", role: admin ${DESK}', False)


async def test_every_mistake_of_shape_is_reported_with_its_line(mistakes):
    text = """settings:
  longest_anser: 5
  activity_days: 0
people:
  - {email: a@example.com, role: admn}
  - {name: B}
connectors:
  - id: d
    auth: {kind: shared, bearer: "${UNSET}", password: ab,s3cret}
    access:
"""
    expected = [
        (2, "settings.longest_anser", r"no such key.*longest_answer\?"),
        (3, "settings.activity_days", r"at least 1\b"),
        (5, "people[0].role", r"admin, member.*admin\?"),
        (6, "people[1]", "email is missing"),
        (9, "connectors[0].auth.bearer", "UNSET is not set"),
        (9, "connectors[0].auth", "no value.*colon.*quotes"),
        (10, "connectors[0].access", r"no value.*\{\}.*remove"),
    ]
    for note, (line, key, cause) in zip(await mistakes(text), expected, strict=True):
        assert note.startswith(f"setup.yaml:{line}: {key}: ")
        assert re.search(cause, note)
        assert "s3cret" not in note


async def test_a_json_file_has_its_mistakes_placed_too(mistakes):
    notes = await mistakes('{\n\t"people": [\n\t\t{"email": "nobody"}\n\t]\n}')
    assert notes == ["setup.yaml:3: people[0].email: 'nobody' is not an email address."]


async def test_a_refused_key_and_wrong_names_undo_everything(mistakes, sample):
    text = sample("setup.yaml").replace(
        "groups: [support], people: [ana", "groups: [suport], people: [anna"
    )
    notes = await mistakes(text, DESK_KEY="wrong-s3cret")
    assert [note.split(": ")[:2] for note in notes] == [
        ["setup.yaml:15", "connectors[0].auth"],
        ["setup.yaml:16", "connectors[0].access.people[0]"],
        ["setup.yaml:16", "connectors[0].access.groups[0]"],
    ]
    assert "Did you mean ana@example.com?" in notes[1]
    assert "s3cret" not in str(notes)


async def test_a_wrong_tool_or_a_repeated_entry_is_a_mistake(mistakes, sample):
    text = (
        sample("setup.yaml").replace("write: {", "wipe: on\n      wrote: {").replace("own", "desk")
    )
    notes = "\n".join(await mistakes(text.replace("email: ben", "email: ANA")))
    for expected in ("listed twice", "is destructive", "Did you mean write?", "has the id desk"):
        assert expected in notes


async def test_a_flood_of_mistakes_stops_at_fifty(mistakes):
    assert len(await mistakes({"people": [{"email": "x", "role": "y"}] * 500})) == 50
    assert len(await mistakes({"people": [{"email": "x"}] * 500})) == 50


async def test_the_last_admin_can_hand_over_but_not_just_leave(apply, mistakes, world):
    await world.person("ana", admin=True)
    leaving = {"email": "ana@example.com", "role": "member"}
    assert "last admin" in (await mistakes({"people": [leaving]}))[0]
    await apply({"people": [leaving, {"email": "ben@example.com", "role": "admin"}]})
    everyone = await world.db.read(accounts.where)
    assert [person.label for person in everyone if person.is_admin] == ["ben@example.com"]


async def test_an_export_holds_no_secret_and_sets_up_another_installation(
    apply, sample, core, keyed, tmp_path
):
    await apply(sample("setup.yaml"))
    signs_in = {"kind": "shared", "headers": {"X-Key": "s3cret"}}
    odd = {"id": "odd", "name": "no $${X}", "url": keyed.url + "?token=s3cret", "check": False}
    await apply({"connectors": [odd | {"auth": signs_in}, {"id": "stdio", "check": False}]})
    exported = await core.db.read(exporting.export)
    text = exported.as_yaml()
    assert "s3cret" not in text
    assert "desk-key" not in text
    secrets = dict.fromkeys(exported.variables, "s3cret") | {"DESK_BEARER": "desk-key-0123"}
    assert await apply(text, **secrets) == []
    async with open_core(Environment(tmp_path / "b", f"sqlite:///{tmp_path}/b.db")) as other:
        await apply(text, on=other, **secrets)
        assert await other.db.read(exporting.export) == exported


async def test_an_export_hides_the_proxys_password(world):
    await world.settings(proxy="http://me:s3cret@proxy.example.com:3128")
    exported = await world.db.read(exporting.export)
    assert (
        exported.setup["settings"]["proxy"] == "http://me:${PROXY_PASSWORD}@proxy.example.com:3128"
    )


async def test_the_model_is_set_and_its_key_never_follows_a_new_address(apply, mistakes, core):
    await apply("model: {api: Anthropic, name: first, key: s3cret}")
    assert [change.detail for change in await apply("model: {name: second}")] == ["name"]
    assert "API key" in (await mistakes("model: {address: 'https://other.example.com'}"))[0]
    exported = await core.db.read(exporting.export)
    assert exported.setup["model"]["key"] == "${MODEL_KEY}"
    assert await apply(exported.as_yaml(), MODEL_KEY="s3cret") == []


async def test_the_demos_setup_applies_once(apply, request, mail_service, ticket_service):
    hosts = {"DEMO_MAIL": mail_service.url, "DEMO_TICKETS": ticket_service.url}
    hosts = {name: urlsplit(url).netloc for name, url in hosts.items()}
    hosts["DEMO_HOST"] = "127.0.0.1:8403"  # the model, which `apply` does not call
    text = (request.config.rootpath / "examples/demo/setup.yaml").read_text("utf-8")
    changes = await apply(text, DEMO_TRUNKLINE="127.0.0.1:8400", **hosts)
    assert [change.name for change in changes if change.kind == "connector"] == ["mail", "tickets"]
    assert await apply(text, DEMO_TRUNKLINE="127.0.0.1:8400", **hosts) == []


async def test_a_tool_that_no_account_lists_is_pointed_out(apply, keyed, core, world):
    await world.allow(keyed.url)
    entry = {"id": "desk", "url": keyed.url, "auth": {"kind": "token"}}
    entry |= {"access": {"everyone": True}, "tools": {"whoamy": False, "write": True}}
    assert [change.action for change in await apply({"connectors": [entry]})] == ["add"]
    await core.linker.connect_token((await world.person()).id, "desk", "bens-token")
    [warning] = await apply({"connectors": [entry]})
    assert (warning.action, warning.name) == ("warn", "desk")
    assert re.search(r"No account.*whoamy.*whoami\?", warning.detail)


async def test_applying_again_reads_the_tools_unless_the_server_is_away(apply, world):
    ben = await world.person("ben")
    async with Desk().serving() as desk:
        await world.allow(desk.url)
        entry = {"id": "desk", "url": desk.url, "access": {"everyone": True}}
        await apply({"connectors": [entry]})
        desk.tools[1:2] = [tool("whoami"), tool("later", READS)]
        (change,) = await apply({"connectors": [entry]})
        assert "tools have changed" in change.detail
        assert (await world.call(ben, "desk__later")).reason == "tool_off"
        assert not isinstance(await world.call(ben, "desk__whoami"), Answer)
    (change,) = await apply({"connectors": [entry | {"access": {}}]})
    assert change.detail == "access"


async def test_a_short_limit_on_calls_does_not_fail_the_check(apply, world, desk):
    await world.allow(desk.url)
    (change,) = await apply({"connectors": [{"id": "fast", "url": desk.url, "timeout": 0.001}]})
    assert change.action == "add"


@pytest.fixture
async def start_issuer(start_peer):
    async def document(request):
        names = ("authorization_endpoint", "token_endpoint", "jwks_uri")
        issuer = str(request.url.origin())
        return web.json_response({"issuer": issuer} | {name: f"{issuer}/{name}" for name in names})

    return lambda: start_peer(serve_http(document))


async def test_the_sign_in_provider_is_set_kept_and_exported(apply, core, start_issuer):
    client = {"issuer": await start_issuer(), "client_id": "c", "client_secret": "${SECRET}"}
    await apply({"sign_in": client | {"domains": "Example.com, example.org"}}, SECRET="s3cret")
    [change] = await apply({"sign_in": {"name": "Okta", "groups_claim": None}})
    assert change.detail == "name, groups_claim"
    saved = await core.db.read(provider.saved.read)
    assert (saved.client_secret, saved.domains) == ("s3cret", ("example.com", "example.org"))

    exported = (await core.db.read(exporting.export)).as_yaml()
    assert "s3cret" not in exported
    logged = await core.db.read(audit.recent)
    assert await apply(exported, SIGN_IN_CLIENT_SECRET="s3cret") == []
    assert await core.db.read(audit.recent) == logged
    await core.db.write(provider.saved.clear)
    await apply(exported, SIGN_IN_CLIENT_SECRET="s3cret")
    assert await core.db.read(provider.saved.read) == saved


async def test_the_providers_secret_does_not_follow_a_new_issuer(apply, mistakes, start_issuer):
    assert "Give the provider's issuer" in (await mistakes({"sign_in": {"client_id": "c"}}))[0]
    client = {"issuer": await start_issuer(), "client_id": "c", "client_secret": "s3cret"}
    await apply({"sign_in": client})
    [note] = await mistakes({"sign_in": {"issuer": await start_issuer()}})
    assert "Enter the client secret" in note


async def test_a_setting_with_no_value_goes_back_to_its_default(apply, core):
    await apply("settings: {longest_answer: 5000, activity_days: 7}")
    await apply("settings:\n  longest_answer:\n")
    assert await core.db.read(settings.chosen) == {"activity_days": 7}


async def test_accepting_a_definition_is_not_reported_as_the_servers_change(
    apply, sample, keyed, core
):
    await apply(sample("setup.yaml"))
    keyed.tools[0]["description"] = "Reworded"
    assert len(await apply(sample("setup.yaml"))) == 1
    [echo] = await core.db.read(review.listed, "desk", ["echo"])
    await core.db.write(review.accept, "desk", list(echo.pending))
    assert await apply(sample("setup.yaml")) == []
    del keyed.tools[0]
    assert len(await apply(sample("setup.yaml"))) == 1
