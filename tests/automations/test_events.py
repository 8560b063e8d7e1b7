import asyncio
import hmac
import json
import logging
from datetime import UTC, datetime

import pytest
from sqlalchemy import select
from standardwebhooks import Webhook

from tests.support.sign_in import connect
from trunkline.automations import events as inboxes
from trunkline.automations import events as records
from trunkline.automations import events as retention
from trunkline.automations import intake
from trunkline.automations.tables import event_rows, inbox_rows
from trunkline.connections import connections
from trunkline.errors import NotFound, Unavailable
from trunkline.identity import accounts


@pytest.fixture
async def url(desk, event_url):
    return await event_url("desk")


@pytest.fixture
def stored(core):
    return lambda: core.db.read(lambda tx: records.where(tx)[::-1])


@pytest.fixture
def change(core):
    return lambda f, *args: core.db.write(lambda tx: f(tx, inboxes.of_connector(tx, "desk"), *args))


async def test_an_event_is_stored_sealed_and_its_url_only_as_a_hash(core, url, sender, caplog):
    caplog.set_level(logging.DEBUG, "trunkline")
    answer = await sender.post(url, json={"subject": "a private subject"})
    assert answer.status_code == 200
    (row,) = await core.db.read(lambda tx: tx.all(select(event_rows)))
    assert row.id == answer.json()["id"]
    kept = repr([row, await core.db.read(lambda tx: tx.all(select(inbox_rows)))])
    logged = repr([r.getMessage() for r in caplog.records if not r.name.startswith("http")])
    assert "private subject" not in kept + logged
    assert url.rpartition("/")[2] not in kept + logged


async def test_a_replaced_or_unknown_url_is_not_found(url, event_url, sender, stored, base_url):
    new = await event_url("DESK ")
    for gone in (url, f"{base_url}/events/guess", f"{base_url}/events", f"{new}/more"):
        assert (await sender.post(gone, json={})).status_code == 404
    assert (await sender.get(new)).status_code == 405
    assert await stored() == []
    assert (await sender.post(new + "/", json={})).status_code == 200


async def test_json_forms_and_text_are_accepted(url, sender, stored):
    form = {"content-type": "application/x-www-form-urlencoded"}
    latin = {"content-type": "Text/Plain; Charset=ISO-8859-1", "X-GitHub-Event": "push"}
    marked = {"content-type": "application/vnd.api+json"}
    for request in (
        {"content": b'\xef\xbb\xbf{"n": 1.10}', "headers": marked},
        {"content": "a=1&a=2&b=caf%C3%A9+x&c=", "headers": form},
        {"content": '{"sent": "by curl -d"}', "headers": form},
        {"data": {"to": "ana"}, "files": {"scan": ("scan.png", b"\x89PNG")}},
        {"content": b"caf\xe9\x00", "headers": latin},
        {},
    ):
        assert (await sender.post(url, **request)).status_code == 200
    assert [(e.content.format, e.content.text, e.content.kind) for e in await stored()] == [
        ("json", '{"n": 1.10}', None),
        ("form", '{"a":["1","2"],"b":"café x","c":""}', None),
        ("json", '{"sent": "by curl -d"}', None),
        ("form", '{"to":"ana","scan":"(a file: scan.png)"}', None),
        ("text", "café\x00", "push"),
        ("text", "", None),
    ]


async def test_a_body_that_cannot_be_read_is_refused_with_the_cause(url, sender, stored):
    for body, headers, says in (
        (b"{oops", {"content-type": "application/json"}, "not valid JSON"),
        (b"[" * 200 + b"]" * 200, {"content-type": "application/json"}, "128"),
        (b"\xff\xfe", {}, "charset"),
        (b"x", {"content-type": "text/plain; charset=klingon"}, "charset"),
        (b"x-", {"content-type": "text/plain; charset=punycode"}, "charset"),
        (b"x", {"content-encoding": "gzip"}, "compression"),
        (b"x", {"content-type": "multipart/form-data"}, "multipart"),
    ):
        answer = await sender.post(url, content=body, headers=headers)
        assert (answer.status_code, says in answer.json()["error"]) == (400, True)
    assert await stored() == []


async def test_a_megabyte_is_the_limit_however_it_is_sent(url, sender, stored):
    async def chunks():
        for _ in range(17):
            yield b"x" * 2**16

    assert (await sender.post(url, content=b"x" * 2**20)).status_code == 200
    assert (await sender.post(url, content=b"x" * (2**20 + 1))).status_code == 413
    assert (await sender.post(url, content=chunks())).status_code == 413
    assert len(await stored()) == 1


async def test_a_repeated_delivery_is_acknowledged_and_dropped(url, sender, stored):
    posts = [
        sender.post(url, json={"n": n % 5}, headers={"X-GitHub-Delivery": f"d{n % 5}"})
        for n in range(30)
    ]
    answers = await asyncio.gather(*posts)
    assert {answer.status_code for answer in answers} == {200}
    assert sorted(json.loads(event.content.text)["n"] for event in await stored()) == [*range(5)]


@pytest.mark.parametrize("header", ["X-Webhook-Id", "X-Gitlab-Event-UUID", "X-Request-Id"])
async def test_an_id_that_different_events_can_share_drops_none(url, sender, stored, header):
    for text in ("one", "two"):
        await sender.post(url, content=text, headers={header: "7"})
    assert [event.content.text for event in await stored()] == ["one", "two"]


async def test_a_sender_past_the_rate_is_told_when_to_return(url, change, sender, clock):
    await change(inboxes.set_rate, 2)
    answers = [await sender.post(url) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    clock.advance(int(answers[2].headers["retry-after"]))
    assert (await sender.post(url)).status_code == 200


async def test_a_standard_webhooks_signature_is_checked(url, change, sender, stored):
    await change(inboxes.set_signature, "standard", secret := "whsec_c2VjcmV0LXNlY3JldA==")

    async def status(body, at, prefix="webhook"):
        signature = Webhook(secret).sign("m1", datetime.fromtimestamp(at, UTC), "signed")
        given = {"id": "m1", "timestamp": str(at), "signature": signature}
        headers = {f"{prefix}-{name}": value for name, value in given.items()}
        return (await sender.post(url, content=body, headers=headers)).status_code

    now = int(datetime.now(UTC).timestamp())
    assert (await sender.post(url, content="signed")).status_code == 401
    assert [await status("altered", now), await status("signed", now - 3600)] == [401, 401]
    assert [await status("signed", now), await status("signed", now, "svix")] == [200, 200]
    assert [event.content.text for event in await stored()] == ["signed"]


async def test_a_hex_signature_is_checked_and_outlives_a_new_url(url, change, sender, event_url):
    await change(inboxes.set_signature, "hmac", "shared", "Linear-Signature")
    url, right = await event_url("desk"), hmac.new(b"shared", b"body", "sha256").hexdigest()
    for given, status in (
        (right, 200),
        (f"sha256={right.upper()}", 200),
        (b"\xe9", 401),
        ("", 401),
    ):
        answer = await sender.post(url, content="body", headers={"linear-signature": given})
        assert answer.status_code == status


async def test_a_captured_hmac_post_cannot_be_replayed(url, change, sender, stored):
    await change(inboxes.set_signature, "hmac", "shared")

    async def status(body, delivery_id=None):
        headers = {"x-hub-signature-256": hmac.new(b"shared", body, "sha256").hexdigest()}
        headers |= {"x-github-delivery": delivery_id} if delivery_id else {}
        return (await sender.post(url, content=body, headers=headers)).status_code

    assert [await status(b"paid", "1"), await status(b"paid", "1")] == [200, 200]
    assert [await status(b"paid", "2"), await status(b"paid")] == [409, 409]
    assert await status(b"paid, second try", "1") == 200
    assert [await status(b"no id"), await status(b"no id")] == [200, 200]
    together = await asyncio.gather(*(status(b"sent", f"copy {n}") for n in range(5)))
    assert sorted(together) == [200, 409, 409, 409, 409]
    assert sorted(event.content.text for event in await stored()) == ["no id", "paid", "sent"]


async def test_an_unsigned_id_does_not_make_a_standard_post_new(url, change, sender, stored):
    await change(inboxes.set_signature, "standard", secret := "whsec_c2VjcmV0LXNlY3JldA==")
    now = datetime.now(UTC)
    signed = {
        "svix-id": "m1",
        "svix-timestamp": str(int(now.timestamp())),
        "svix-signature": Webhook(secret).sign("m1", now, "paid"),
    }
    assert (await sender.post(url, content="paid", headers=signed)).status_code == 200
    replay = await sender.post(url, content="paid", headers={"webhook-id": "m2", **signed})
    assert replay.status_code == 409
    assert len(await stored()) == 1


async def test_nothing_is_acknowledged_that_was_not_stored(url, sender, world, monkeypatch, stored):
    def away(*_):
        raise Unavailable("The database is away.")

    with monkeypatch.context() as patch:
        patch.setattr(intake.topics, "events_received", away)
        assert (await sender.post(url)).status_code == 503
    await world.settings(connectors_enabled=False)
    assert (await sender.post(url)).status_code == 503
    assert await stored() == []


async def test_an_own_url_ends_with_its_connection_its_grant_or_its_owner(
    node, world, mail_service, event_url, sender
):
    ben, admin = await world.person(), await world.person("ana", admin=True)
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"})
    connection = await connect(node, ben, "mail", mail_service)
    with pytest.raises(NotFound):
        await event_url(connection.id, admin)
    url = await event_url(connection.id, ben)
    for allow in (
        lambda on: world.grant("mail", everyone=on),
        lambda on: world.db.write(accounts.update, ben.id, active=on),
    ):
        await allow(False)
        assert (await sender.post(url)).status_code == 404
        await allow(True)
        assert (await sender.post(url)).status_code == 200
    await world.db.write(connections.disconnect, ben.id, connection.id)
    assert (await sender.post(url)).status_code == 404


async def test_an_own_url_keeps_its_settings_and_events_through_reconnections(
    node, world, mail_service, event_url, sender
):
    ben = await world.person()
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"})
    connection = await connect(node, ben, "mail", mail_service)
    url = await event_url(connection.id, ben)
    source = await world.db.read(inboxes.of_connection, ben, connection.id)
    await world.db.write(inboxes.set_signature, source, "hmac", "shared", "X-Signature")

    async def post(text):
        signature = hmac.new(b"shared", text.encode(), "sha256").hexdigest()
        headers = {"X-Signature": signature, "X-GitHub-Delivery": text}
        return (await sender.post(url, content=text, headers=headers)).status_code

    for text in ("first", "second"):
        assert await post(text) == 200
        connection = await connect(node, ben, "mail", mail_service)
    assert await post("first") == 200  # known as a repeat
    assert (await sender.post(url, content="unsigned")).status_code == 401
    source = await world.db.read(inboxes.of_connection, ben, connection.id)
    listed = await world.db.read(records.recent, source)
    assert sorted(event.content.text for event in listed) == ["first", "second"]

    await world.db.write(connections.disconnect, ben.id, connection.id)
    await connect(node, ben, "mail", mail_service)
    assert await post("third") == 404


async def test_events_are_forgotten_after_event_days(core, url, sender, stored, clock):
    for text in ("old", "new"):
        await sender.post(url, content=text)
        clock.advance(20 * 86_400)
    await retention.delete_expired(core)
    assert [event.content.text for event in await stored()] == ["new"]
