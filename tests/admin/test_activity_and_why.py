import csv
import re
from datetime import UTC, datetime

import pytest

from tests.fixtures.web import text_of
from trunkline.identity import teams
from trunkline.policy import Trust

DAY = 86_400


def rows_in(response):
    return response.text.partition("<tbody>")[2].count("<tr>")


def rule_in(response):
    applied = re.search(r'<li class="row rule applies.*?</li>', response.text, re.S)[0]
    return "".join(re.findall(r'class="mono">(\w+)', applied)) or "run"


async def test_filters_narrow_the_rows_the_chart_and_the_export(
    world, admin, ana, ben, desk, clock
):
    clock.advance(-10 * DAY)
    long_ago = datetime.fromtimestamp(clock.now(), UTC).date()
    await world.call(ben, "desk__whoami")
    clock.advance(10 * DAY)
    await world.call(ana, "desk__echo", {"text": "a private value"})
    await world.call(ben, "desk__wipe")
    await world.call(ben, "nothing__here")

    for query, count in {
        "": 3,
        "period=1": 3,
        "period=all": 4,
        f"day={long_ago}": 1,
        "person=+BEN@example.com+": 2,
        "connector=desk&period=30": 3,
        "tool=Echo": 1,
        "outcome=refused&surface=agent": 2,
    }.items():
        page = await admin.get(f"/admin/activity?{query}")
        export = await admin.get(f"/admin/activity/export?{query}")
        assert rows_in(page) == len(list(csv.DictReader(export.text.splitlines()))) == count, query
        assert re.search(rf" {count} calls? 0 errors", text_of(page)), query
        assert export.content.startswith(b"\xef\xbb\xbf")
        assert "a private value" not in page.text + export.text
    assert rows_in(await admin.get("/admin/connectors/desk/activity?connector=nothing")) == 2
    for query, words in {
        "surface=task": "No calls match",
        "before=-99999999999999999999": "No calls",
        "person=nobody": "Nobody here has the address nobody",
        "day=yesterday": "Enter a day",
        "day=9999-12-31": "Enter a day",
    }.items():
        assert words in text_of(await admin.get(f"/admin/activity?{query}"))


async def test_a_member_sees_only_their_own_activity(world, http_as, ana, ben, desk):
    await world.connector("payroll", desk.url, name="Secret project", everyone=False)
    await world.call(ana, "desk__echo", {"text": "hers"})
    for _ in range(51):
        await world.call(ben, "payroll__whoami")
    member = await http_as(ben)

    page = await member.get("/settings/activity?person=ana@example.com")
    export = await member.get("/settings/activity/export?person=ana@example.com")
    assert (rows_in(page), export.text.count("ben@example.com")) == (50, 51)
    assert "echo" not in page.text + export.text
    assert "Secret project" not in page.text
    older = re.search(r"before=\d+", page.text)[0]
    assert rows_in(await member.get(f"/settings/activity?{older}")) == 1


async def test_why_gives_the_rule_that_a_call_would_meet(core, world, http_as, admin, ben, desk):
    member = await http_as(ben)

    async def rule(query):
        own = await member.get(f"/why?connector=desk&{query}")
        about = await admin.get(f"/admin/why?person=BEN@example.com&connector=desk&{query}")
        assert rule_in(own) == rule_in(about)
        return rule_in(own)

    assert await rule("") == await rule("tool=+DESK__ECHO") == "run"
    assert await rule("tool=wipe") == "destructive"
    assert await rule("tool=Write") == "ask_first"
    assert await rule("tool=write&surface=task") == "read_only"
    assert await rule("tool=echo&surface=telegram") == "wrong_surface"
    await world.prefer(ben, "desk", reads=Trust.ASK)
    assert await rule("tool=echo") == "preference"
    assert "Who can change it: you." in text_of(await member.get("/why?connector=desk&tool=echo"))

    viewed, other = [await core.db.write(teams.ensure, "workspace", name) for name in "AB"]
    await core.db.write(teams.join, viewed, ben.id, viewer=True)
    await core.db.write(teams.join, other, ben.id)
    await world.grant("desk", teams=[viewed])
    assert await rule(f"tool=write&workspace={viewed}") == "read_only"
    assert await rule(f"tool=write&workspace={other}") == "no_access"
    assert f"/admin/why?person={ben.id}" in (await admin.get(f"/admin/people/{ben.id}")).text


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_why_tells_a_member_nothing_of_connectors_they_lack(world, http_as, admin, ben, desk):
    await world.grant("desk")
    member = await http_as(ben)

    lacked, unreal = [await member.get(f"/why?connector={c}&tool=echo") for c in ("desk", "dusk")]

    assert text_of(lacked) == text_of(unreal)
    assert "Desk" not in lacked.text
    assert "whoami" not in lacked.text.partition("<main")[2]
    about = await admin.get(f"/admin/why?person={ben.id}&connector=desk")
    assert rule_in(about) == "no_access"
    assert "not granted to ben@example.com" in text_of(about)
