"""The activity log tells a connector from a deleted one with its id, and speaks in plain words."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import text

import trunkline
from tests.admin.test_activity_and_why import rows_in
from tests.fixtures.database import SECRET_KEY
from tests.fixtures.web import text_of
from tests.support.desk import READS, tool
from trunkline import activity
from trunkline.activity import log
from trunkline.calls.call import Cause
from trunkline.clock import DAY, Clock
from trunkline.connectors import connectors, review
from trunkline.identity import Caller
from trunkline.policy import Reason, Surface
from trunkline.store import Database, migrations
from trunkline.vault import Vault


def choices_in(page):
    select = re.search(r'<select[^>]*name="connector".*?</select>', page.text, re.S)[0]
    return dict(re.findall(r'<option value="([^"]+)"[^>]*>([^<]*)', select))


async def test_a_new_connector_does_not_inherit_calls(world, core, admin, ben, desk, clock):
    for _ in range(2):
        await world.call(ben, "desk__whoami")
    await core.setup.delete("desk")
    assert choices_in(await admin.get("/admin/activity")) == {"desk:deleted": "Desk (deleted)"}
    assert rows_in(await admin.get("/admin/activity?connector=desk")) == 2

    await world.connector("desk", desk.url, name="Help")
    await world.call(ben, "desk__echo", {"text": "hi"})
    for _summed in (False, True):
        for path, calls in {
            "/admin/connectors/desk/activity": 1,
            "/admin/activity?connector=desk&period=all": 1,
            "/admin/activity?connector=desk:deleted": 2,
            "/admin/activity?connector=desk:deleted&tool=desk__whoami&period=all": 2,
            "/admin/activity": 3,
        }.items():
            page = await admin.get(path)
            assert rows_in(page) == calls, path
            assert re.search(rf" {calls} calls? 0 errors", text_of(page)), path
        assert page.text.partition("<tbody>")[2].count("Desk (deleted)") == 2
        today = await core.db.read(activity.by_connector, ["desk"], clock.now() - DAY)
        assert today == {"desk": activity.Count(1, 0)}
        await activity.roll_up(core.db)

    await log.forget_older_than(core.db, clock.now())
    assert await core.db.read(connectors.deleted) == {}


async def test_members_learn_only_of_deleted_connectors_they_had(world, core, http_as, ben, desk):
    await world.connector("payroll", desk.url, name="Secret project", everyone=False)
    for connector_id in ("desk", "payroll"):
        await world.call(ben, f"{connector_id}__whoami")
        await core.setup.delete(connector_id)
    page = await (await http_as(ben)).get("/settings/activity")
    assert choices_in(page) == {"desk:deleted": "Desk (deleted)"}
    assert "Secret project" not in page.text


async def test_a_tool_is_found_by_the_name_that_assistants_see(world, core, admin, ben, start_desk):
    jira = await start_desk()
    jira.tools = [tool("get_issue", READS), tool("issues.list", READS)]
    await world.connector("jira", jira.url)
    names = [each.exposed_name for each in await core.db.read(review.listed, "jira")]
    for name in names:
        await world.call(ben, name)
    for name in (*names, "mcp__trunkline__jira__get_issue"):
        assert rows_in(await admin.get("/admin/activity", params={"tool": name})) == 1, name


async def test_a_row_says_each_thing_once_and_in_words(world, admin, ben, desk):
    chat = Caller(person_id=ben.id, surface=Surface.CHAT, client_id="chat", client_name="Chat")
    await world.call(chat, "desk__echo")
    row = text_of(await admin.get("/admin/activity")).rpartition("Took")[2]
    assert row.count("Chat") == 1
    assert "did not fit" in row


def test_every_reason_has_words():
    package = Path(trunkline.__file__).parent
    errors = "".join(path.read_text() for path in package.rglob("errors.py"))
    reasons = {*Reason, *Cause, *re.findall(r'^    cause = "(\w+)"', errors, re.M)}
    worded = re.findall(r'"(\w+)":', (package / "web/pages/activity/reasons.html").read_text())
    assert reasons <= set(worded)


@pytest.fixture
def deleted_by_the_first_release(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/old.db", Vault([SECRET_KEY]), Clock())) as db:
        with db.transaction(write=True) as tx:
            migrations.migrate(tx, "0001")
            for at, action in enumerate(("deleted", "added", "deleted", "added")):
                row = f"{at}, 'ana', '{action} the connector', 'jira', ''"
                columns = "at, actor, action, subject, detail"
                tx.execute(text(f"INSERT INTO admin_changes ({columns}) VALUES ({row})"))
            migrations.prepare(tx)
        yield db


async def test_an_upgrade_finds_earlier_deletions(deleted_by_the_first_release):
    found = await deleted_by_the_first_release.read(connectors.deleted)
    assert found == {"jira": connectors.DeletedConnector("jira", "jira", 2)}
