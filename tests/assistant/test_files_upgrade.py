"""The upgrade moves the files of the first release's chats apart, and loses none of them."""

from contextlib import closing

import sqlalchemy as sa

from trunkline.assistant import conversations
from trunkline.assistant.events import Said, Step, without_files
from trunkline.assistant.tables import conversation_events, conversation_rows
from trunkline.calls import Answer
from trunkline.clock import Clock
from trunkline.identity.tables import people
from trunkline.store import Database, migrations
from trunkline.vault import Vault, generate_key

BLOCKS = [
    {"type": "text", "text": "No file"},
    {"type": "image", "mimeType": "image/png", "data": "QUFB"},
    {"type": "audio", "mimeType": "audio/wav", "data": "QkJC"},
    {"type": "resource", "resource": {"uri": "file:///a", "blob": "Q0ND"}},
    {"type": "resource", "resource": {"uri": "file:///b", "text": "No file"}},
]
LOG = [Said("Look")] + [
    Step(key=str(n), title="Read", outcome=Answer({"content": [block]}, "desk", "Desk"))
    for n, block in enumerate(BLOCKS * 7)
]


def as_the_first_release_stored_it(tx):
    def insert(table, **row):
        tx.execute(sa.table(table.name, *map(sa.column, row)).insert().values(row))

    insert(people, id="ben", name="Ben", role="member", active=True, created_at=0)
    for chat in ("a", "b"):
        idle = {"read_only": False, "state": "idle", "held_until": 0, "updated_at": 0}
        insert(conversation_rows, id=chat, person_id="ben", context=chat, length=len(LOG), **idle)
        for number, event in enumerate(LOG):
            body = tx.vault.seal(conversation_events.c.body, f"{chat}/{number}", event)
            insert(conversation_events, conversation_id=chat, number=number, body=body)


async def test_an_upgraded_chat_is_read_with_and_without_its_files(unmigrated_url):
    with closing(Database(unmigrated_url, Vault([generate_key()]), Clock())) as db:
        await db.write(migrations.migrate, "0001")
        await db.write(as_the_first_release_stored_it)
        await db.write(migrations.migrate)
        for chat in ("a", "b"):
            assert await db.read(conversations.log, chat) == list(map(without_files, LOG)) != LOG
            assert await db.read(conversations.with_files, chat, range(len(LOG)), len(LOG)) == LOG
