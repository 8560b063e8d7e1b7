"""The challenges, signatures and retries of Slack, Stripe, Microsoft Graph and Asana."""

import hmac
import json

import pytest

from trunkline.automations import events, senders
from trunkline.errors import Problem

SECRET = "whsec_not-base64!"


@pytest.fixture
async def url(desk, event_url):
    return await event_url("desk")


@pytest.fixture
def stored(core):
    return lambda: core.db.read(events.where)


@pytest.fixture
def require(core, url):
    return lambda scheme: core.db.write(
        lambda tx: events.set_signature(tx, events.of_connector(tx, "desk"), scheme, SECRET)
    )


def slack(body, time, secret=SECRET):
    mac = hmac.new(secret.encode(), f"v0:{time}:{body}".encode(), "sha256").hexdigest()
    return {"X-Slack-Signature": f"v0={mac}", "X-Slack-Request-Timestamp": str(time)}


def stripe(body, time, secret=SECRET):
    mac = hmac.new(secret.encode(), f"{time}.{body}".encode(), "sha256").hexdigest()
    return {"Stripe-Signature": f"t={time},v1={'0' * 64},v1={mac},v0=ignored"}


SENDERS = {
    "slack": (slack, lambda id: json.dumps({"type": "event_callback", "event_id": id})),
    "stripe": (stripe, lambda id: json.dumps({"object": "event", "id": id})),
}


async def test_challenges_are_answered_and_not_stored(url, sender, stored):
    graph = await sender.post(url, params={"validationToken": "Validation: <b>a+b</b>"})
    challenged = await sender.post(url, json={"type": "url_verification", "challenge": "3eZ"})
    asana = await sender.post(url, headers={"X-Hook-Secret": "b537"})
    heartbeat = await sender.post(url, json={"events": []}, headers={"X-Hook-Signature": "1d"})

    assert {each.status_code for each in (graph, challenged, asana, heartbeat)} == {200}
    assert (graph.text, challenged.text) == ("Validation: <b>a+b</b>", "3eZ")
    assert graph.headers["content-type"].startswith("text/plain")
    assert graph.headers["x-content-type-options"] == "nosniff"
    assert asana.headers["x-hook-secret"] == "b537"
    assert await stored() == []


async def test_an_event_that_resembles_a_challenge_is_stored(url, sender, stored):
    await sender.post(url, params={"validationToken": "x"}, json={"value": [1]})
    await sender.post(url, json={"text": "url_verification", "challenge": "x"})
    await sender.post(url, json={"events": [1]}, headers={"X-Hook-Secret": "static"})
    assert len(await stored()) == 3


async def test_a_challenge_must_be_signed_where_events_must(url, sender, require, clock):
    await require("slack")
    body = json.dumps({"type": "url_verification", "challenge": "3eZ"})
    assert (await sender.post(url, content=body)).status_code == 401
    signed = await sender.post(url, content=body, headers=slack(body, int(clock.now())))
    assert signed.text == "3eZ"


@pytest.mark.parametrize("scheme", SENDERS)
async def test_only_a_fresh_signature_of_this_body_passes(
    url, sender, stored, require, clock, scheme
):
    sign, event = SENDERS[scheme]
    body, now = event("a"), int(clock.now())
    await require(scheme)
    for headers in (
        {},
        sign(body, now, "another"),
        sign(event("b"), now),
        sign(body, now - 400),
        sign(body, now + 4000),
        sign(body, "soon"),
    ):
        assert (await sender.post(url, content=body, headers=headers)).status_code == 401
    assert await stored() == []
    assert (await sender.post(url, content=body, headers=sign(body, now))).status_code == 200


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("scheme", SENDERS)
async def test_a_retry_that_is_signed_anew_is_one_event(
    url, sender, stored, require, clock, scheme, checked
):
    sign, event = SENDERS[scheme]
    if checked:
        await require(scheme)
    for n, body in enumerate([event("a"), event("a") + " ", event("b")]):
        headers = sign(body, int(clock.now()) + n)
        assert (await sender.post(url, content=body, headers=headers)).status_code == 200
    assert len(await stored()) == 2


def test_an_unknown_scheme_is_refused():
    with pytest.raises(Problem) as refused:
        senders.checked_signature("shopify", SECRET)
    assert refused.value.field == "scheme"
