"""Rules on arguments in the pipeline, the setup file, REST and their tab."""

import json

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.desk import tool
from tests.support.rest import ok, refused
from trunkline.calls import Answer, NeedsApproval, Refused, inbox, visible_tools
from trunkline.errors import Problem
from trunkline.identity import teams
from trunkline.policy import Trust
from trunkline.provisioning import applying, documents, exporting

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])
SEND = {"type": "object", "properties": {"to": {}, "cc": {}, "text": {}}}
INSIDE, STRANGER = {"to": "cleo@corp.example"}, {"to": "x@elsewhere.example"}
IN_COMPANY = [{"arguments": ["to", "cc"], "domain": ["corp.example"]}]
STAYS = {"name": "Mail stays in", "tools": ["send_*"], "unless": IN_COMPANY, "then": "refuse"}
FREE = {"name": "Colleagues", "tools": ["send_mail"], "when": IN_COMPANY, "then": "allow"}


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def mail(world, start_desk):
    started = await start_desk()
    started.tools.append(tool("send_mail", {"destructiveHint": True}, SEND))
    await world.connector("mail", started.url, name="Mail")
    await world.tool("mail", "send_mail", kind="changes", enabled=True)  # and so locked
    return started


def send(world, who, arguments):
    return world.call(who, "mail__send_mail", arguments)


async def test_a_refusal_names_its_rule_to_the_assistant_and_the_log(world, mail, ben):
    await world.rules("mail", STAYS, FREE)
    outcome = await send(world, ben, INSIDE | {"cc": STRANGER["to"]})
    assert (type(outcome), outcome.reason, mail.calls) == (Refused, "rule", [])
    assert "Mail stays in" in outcome.message
    assert [(row.reason, row.rule) for row in await world.activity()] == [("rule", "Mail stays in")]


async def test_allow_lifts_the_lock_and_never_decides_for_the_person(world, mail, ben):
    await world.rules("mail", FREE)
    assert (await send(world, ben, INSIDE)).reason == "preference"
    await world.prefer(ben, "mail", changes=Trust.TRUSTED)
    assert (await send(world, ben, STRANGER)).reason == "ask_first"
    assert isinstance(await send(world, ben, INSIDE), Answer)
    await world.tool("mail", "send_mail", enabled=False)
    assert (await send(world, ben, INSIDE)).reason == "tool_off"


async def test_allow_lifts_the_private_content_rule_only_if_it_says_so(world, mail, desk, ben):
    await world.prefer(ben, "mail", changes=Trust.TRUSTED)
    await world.call(ben, "desk__whoami")
    await world.rules("mail", FREE)
    assert (await send(world, ben, INSIDE)).reason == "private_content"
    await world.rules("mail", FREE | {"even_with_private_content": True})
    assert isinstance(await send(world, ben, INSIDE), Answer)


async def test_a_rule_asks_only_those_whom_it_is_for(world, mail, ben):
    group = await world.db.write(teams.ensure, "group", "Interns")
    await world.db.write(teams.join, group, ben.id)
    watch = {"name": "Watch", "tools": ["echo"], "for": {"groups": ["interns"]}, "then": "ask"}
    await world.rules("mail", watch)
    await world.db.write(teams.rename, group, "Juniors")
    asked = await world.call(ben, "mail__echo", {"text": "a"})
    assert (type(asked), asked.reason) == (NeedsApproval, "rule")
    request = await world.db.read(inbox.details, asked.id, ben.id)
    assert (request.rule, request.may_allow) == ("Watch", None)
    cleo = await world.person("cleo")
    assert isinstance(await world.call(cleo, "mail__echo", {"text": "a"}), Answer)


async def test_a_tool_that_is_always_refused_is_not_listed(world, mail, ben):
    await world.rules("mail", STAYS, {"name": "No", "tools": ["who*", "wait"], "then": "refuse"})
    listed = await visible_tools.tool_list(await world.core.pipeline.open(world.caller(ben)))
    assert {each.tool.rules.name for each in listed.direct} == {"echo", "send_mail"}


async def test_a_rule_added_after_approve_still_refuses(world, mail, ben):
    asked = await send(world, ben, STRANGER)
    await world.db.write(inbox.approve, asked.id, ben.id)
    await world.rules("mail", STAYS)
    assert ((await send(world, ben, STRANGER)).reason, mail.calls) == ("rule", [])


@pytest.mark.parametrize(
    "mistake",
    [
        {"when": IN_COMPANY},
        {"tools": [" "]},
        {"for": []},
        {"for": ["nobody@example.com"]},
        {"even_with_private_content": True},
        {"unless": [{"arguments": ["to"]}]},
        {"unless": [{"arguments": ["to"], "matches": "a)|(b"}]},
        {"unless": [{"arguments": ["to"], "matches": "(?=a)a"}]},
        {"unless": [{"arguments": ["to"], "domain": ["not a domain"]}]},
    ],
)
@on_sqlite
async def test_a_mistaken_rule_is_not_saved(world, mail, mistake):
    with pytest.raises(Problem):
        await world.rules("mail", STAYS | mistake)


async def test_a_setup_file_sets_flags_and_exports_rules(world, core, mail, ben):
    async def apply(text):
        return await applying.apply(core, documents.parse("setup.yaml", text.encode()), {})

    changes = await apply("""
        connectors:
          - id: mail
            tools: {write: {ask_every_time: yes}}
            rules:
              - name: Mail stays in
                tools: "send_*, sned_fax"
                for: [Ben@example.com]
                unless: [{arguments: [to, bcc], domain: ["@Corp.Example"]}]
                then: Refuse
    """)
    assert [change.action for change in changes] == ["change", "warn", "warn"]
    assert ("sned_fax" in changes[1].detail, "bcc" in changes[2].detail) == (True, True)
    assert (await send(world, ben, STRANGER)).reason == "rule"
    assert (await send(world, ben, INSIDE)).reason == "ask_first"
    exported = await core.db.read(exporting.export)
    assert exported.setup["connectors"][0]["tools"]["write"]["ask_every_time"]
    await apply("connectors: [{id: mail, rules: []}]")
    assert (await send(world, ben, STRANGER)).reason == "ask_first"
    await apply(exported.as_yaml())
    assert await core.db.read(exporting.export) == exported


@on_sqlite
async def test_rest_reads_and_replaces_rules(world, mail, ben, api, personal_key):
    admin, path = await world.person("ana", admin=True), "/admin/connectors/mail/rules"
    client = api(await personal_key(admin))
    saved = await ok(client.put(path, json={"rules": [STAYS, FREE | {"tools": ["fax"]}]}))
    assert saved == await ok(client.get(path))
    assert (saved["rules"][0], list(saved["warnings"])) == (STAYS, ["Colleagues"])
    await refused(422, client.put(path, json={"rules": [STAYS, STAYS]}))
    await refused(403, api(await personal_key(ben)).put(path, json={"rules": []}))
    assert (await send(world, ben, STRANGER)).reason == "rule"


@on_sqlite
async def test_an_admin_starts_from_an_example_and_tries_it(world, mail, ben, open_page, http_as):
    await world.settings(company_domains="corp.example")
    page = await open_page(await world.person("ana", admin=True), "/admin/connectors/mail/rules")
    await page.get_by_role("link", name="Mail stays in the company").click()
    await expect(page.get_by_label("Tools", exact=True)).to_have_value("send_mail")
    await expect(page.locator("[data-offered]")).to_contain_text("cc, text, to")
    await page.get_by_label("Tool", exact=True).fill("send_mail")
    for arguments, verdict in ((INSIDE, "It asks"), (STRANGER, "It is refused")):
        await page.get_by_label("Arguments, as JSON").fill(json.dumps(arguments))
        await page.get_by_role("button", name="Try").click()
        await expect(page.locator("[data-decision]")).to_contain_text(verdict)
    await assert_accessible(page)
    await screenshot(page, "rule", all_looks=True)
    await page.get_by_role("button", name="Save the rule").click()
    await expect(page.get_by_text("Rule saved.")).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "rules", all_looks=True)
    assert ((await send(world, ben, STRANGER)).reason, mail.calls) == ("rule", [])
    why = await (await http_as(ben)).get("/why?connector=mail&tool=send_mail")
    assert "Mail stays in the company" in text_of(why)

    await page.get_by_role("link", name="Edit").click()
    await page.get_by_label("Ask the person").check()
    await page.get_by_role("button", name="Save the rule").click()
    await expect(page.locator(".row .badge")).to_have_text("Ask")
    assert isinstance(await send(world, ben, STRANGER), NeedsApproval)
