import pytest

from trunkline.connections import roster
from trunkline.identity import accounts


@pytest.mark.parametrize("text", ["élodie", "martin Élodie", " ÉLODIE "])
async def test_a_name_is_found_by_its_words_in_any_case(world, start_desk, text):
    await world.connector("desk", (await start_desk({"e": "em"})).url, auth={"kind": "token"})
    await world.person()
    person = await world.db.write(accounts.add, "em@example.com", name="Élodie Martin")
    missing, _ = await world.db.read(roster.not_connected, "desk", text, 10, 0)
    assert missing == [(person.id, "em@example.com")]
    await world.core.linker.connect_token(person.id, "desk", "e")
    holders, _ = await world.db.read(roster.connected, "desk", text, 10, 0)
    assert [holder.person_id for holder in holders] == [person.id]
