"""The same rules through the REST API."""

import pytest

from trunkline.channels import managing


@pytest.fixture
def database_kind():
    return "sqlite"


async def test_a_channel_is_set_up_tested_unlinked_and_removed(world, fakes, api, personal_key):
    app, ana = fakes["whatsapp"], await world.person("ana", admin=True)
    client, path = api(await personal_key(ana)), "/admin/channels/whatsapp"
    member = api(await personal_key(await world.person()))
    assert (await member.put(path, json=app.entered)).status_code == 403
    assert (await client.put(path, json=app.entered)).json()["handle"] == "+1 555-010-0000"
    await app.says(app.ben, (await managing.invite(app.channel, ana.id)).code)
    assert "on its way" in (await client.post(f"{path}/test")).json()["message"]
    listed = await client.get("/admin/channels")
    assert [each["linked_people"] for each in listed.json()["items"]] == [0, 1, 0]
    assert (app.token in listed.text, app.secret in listed.text) == (False, False)

    async def accounts(of):
        return [each["account"] for each in (await of.get("/me/channels")).json()["items"]]

    assert (await accounts(client), await accounts(member)) == ([None, app.ben, None], [None] * 3)
    await client.delete("/me/channels/whatsapp")
    assert await accounts(client) == [None] * 3
    await client.delete(path)
    assert (await client.post(f"{path}/test")).status_code == 404
