"""The private-content rule. Outside addresses here are only text given to loopback servers."""

import pytest

from tests.support.desk import READS, tool
from trunkline.calls import Answer, NeedsApproval, inbox
from trunkline.policy import Surface

STRANGER = "stranger@elsewhere.example"


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def office(world, ben, start_desk):
    """An internal server with no credential, whose changes Ben trusts."""
    started = await start_desk()
    started.tools += [tool("fetch", READS), tool("search", READS), tool("send_mail")]
    await world.connector("office", started.url, name="Office")
    await world.trust(ben, "office", "send_mail")
    await world.settings(company_domains="Corp.example")
    return started


@pytest.fixture
async def has_read(world, ben, office):
    assert isinstance(await world.call(ben, "office__whoami"), Answer)


async def test_an_internal_server_with_no_credential_is_private(world, ben, has_read, start_desk):
    web = await start_desk()
    await world.connector("web", web.url, open_web=True)
    assert (await world.call(ben, "web__echo", {"text": "salaries"})).reason == "private_content"
    assert web.calls == []


async def test_what_the_open_web_returns_is_not_private(world, ben, office, start_desk):
    await world.connector("web", (await start_desk()).url, open_web=True)
    await world.call(ben, "web__echo", {"text": "weather"})
    assert isinstance(await world.call(ben, "office__send_mail", {"to": STRANGER}), Answer)


async def test_a_read_asks_before_it_fetches_an_outside_address(world, ben, office):
    outside = {"url": "https://elsewhere.example/?q=salaries"}
    assert isinstance(await world.call(ben, "office__fetch", outside), Answer)  # nothing read yet
    asked = await world.call(ben, "office__fetch", outside)
    assert (type(asked), asked.reason) == (NeedsApproval, "private_content")
    assert len(office.called("fetch")) == 1
    await world.db.write(inbox.approve, asked.id, ben.id)
    assert isinstance(await world.call(ben, "office__fetch", outside), Answer)


async def test_ordinary_reads_stay_quiet(world, ben, office, has_read):
    for name, arguments in [
        ("fetch", {"url": "https://wiki.corp.example/plans"}),
        ("fetch", {"url": office.url}),
        ("search", {"query": f"from:{STRANGER} https://elsewhere.example/invoice"}),
        ("echo", {"text": "README.md"}),
    ]:
        assert isinstance(await world.call(ben, f"office__{name}", arguments), Answer)


async def test_a_trusted_change_asks_about_an_outside_address(world, ben, office, has_read):
    cleo = await world.person("cleo")
    mail = {"to": [cleo.email.upper(), "dee@corp.example"], "body": "Hello"}
    assert isinstance(await world.call(ben, "office__send_mail", mail), Answer)
    mail |= {"cc": f"Someone <{STRANGER}>", "body": "See https://elsewhere.example/a."}
    asked = await world.call(ben, "office__send_mail", mail)
    card = await world.db.read(inbox.details, asked.id, ben.id)
    assert card.reason == "private_content"
    assert set(card.outside_addresses) == {STRANGER, "https://elsewhere.example/a"}
    assert "Office" in card.why
    assert len(office.called("send_mail")) == 1


async def test_where_nobody_can_answer_an_outside_address_is_refused(world, ben, office):
    task = world.caller(ben, Surface.TASK)
    await world.call(task, "office__whoami")
    refused = await world.call(task, "office__fetch", {"url": "elsewhere.example/?q=salaries"})
    assert (refused.reason, office.called("fetch")) == ("private_content", [])
