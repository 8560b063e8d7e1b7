"""The moving part of a sample: work that has ended, that waits, and that is under way."""

import asyncio

from tests.support import sign_in
from tests.support.chat_apps import FakeTelegram, FakeWhatsApp
from tests.support.mcp_servers import until
from tests.support.scripted_model import Refusal, ScriptedModel, call
from trunkline import activity
from trunkline.assistant import conversations, model_choice
from trunkline.assistant.events import Answered, Request, Said, Step
from trunkline.automations import events, runner, runs, webhooks
from trunkline.automations import managing as tasks
from trunkline.automations.schedules import Schedule
from trunkline.calls import Answer, inbox, pending
from trunkline.channels import managing as channels
from trunkline.connections import connections, tool_discovery
from trunkline.connectors import connectors, rules
from trunkline.connectors.rules import RuleEntry
from trunkline.identity import accounts
from trunkline.policy.rules import Condition
from trunkline.store import jobs


async def ask_to_write(stage, text, decide=None):
    waiting = await stage.call(stage.ben, "desk__write", {"text": text})
    if decide:
        await stage.db.write(decide, waiting.id, stage.ben.id)
    return waiting.id


async def an_expired_approval(stage):
    stage.facts["approvals"] = {"expired": await ask_to_write(stage, "too late")}
    stage.core.clock.at += 301
    await stage.db.write(pending.sweep)


async def cards(stage):
    ben, ids = stage.ben, stage.facts["approvals"]
    ids["pending"] = await ask_to_write(stage, "Déjà vu ✓")
    ids["approved"] = await ask_to_write(stage, "go on", inbox.approve)
    ids["denied"] = await ask_to_write(stage, "no", inbox.deny)
    ids["done"] = await ask_to_write(stage, "made", inbox.approve)
    await stage.call(ben, "desk__write", {"text": "made"})
    for state in ("cancelled", "refused", "failed", "continued"):
        ids[state] = await ask_to_write(stage, state)
        row = await stage.db.read(pending.find, ids[state], ben.id)
        await stage.db.write(pending.end, row, pending.State(state))
    for times, state in enumerate(("unknown", "running"), 1):
        ids[state] = await ask_to_write(stage, "wait", inbox.approve)
        sending = stage.leave_running(stage.call(ben, "desk__write", {"text": "wait"}))
        await until(lambda times=times: len(stage.desk.called("write")) > times)
        if state == "unknown":
            sending.cancel()
            await asyncio.wait([sending])
    stage.facts["question"] = (await stage.call(ben, "library__visit")).id
    answered = await stage.call(ben, "library__enrol")
    answers = {key: {"action": "accept", "content": {"name": "Ben"}} for key in answered.questions}
    await stage.db.write(inbox.answer, answered.id, ben.id, answers)


async def rules_and_an_allowance(stage):
    never = Condition(arguments=("text",), one_of=("forbidden",))
    rule = RuleEntry(name="Not that", tools=("write",), when=(never,), then="refuse")
    await stage.db.write(rules.put, "desk", rule)
    elsewhere = stage.caller(stage.ben, client_id="allowed")
    asked = await stage.call(elsewhere, "desk__write", {"text": "and more like it"})
    await stage.db.write(inbox.approve, asked.id, stage.ben.id, allow=True)


async def a_paused_script(stage):
    await stage.settings(scripts=True)
    code = 'await call("desk__write", text="from a script")'
    await stage.call(stage.caller(stage.ben, client_id="scripting"), "run_script", {"code": code})


async def chat(stage, text, *replies):
    stage.model.will(*replies)
    caller = conversations.chat_caller(stage.ben.id, None, None)
    return await stage.node.features.assistant.chats.send(caller, text)


async def chats(stage):
    stage.model = await stage.start(ScriptedModel().serving())
    await stage.db.write(model_choice.save, stage.model.choice())
    stage.facts["chats"] = {}
    for name, *script in (
        ("answered", "Who am I?", call("desk__whoami"), "You are Ben."),
        ("failed", "Anyone there?", Refusal(400)),
        ("waiting", "Write it down", call("desk__write", text="from the chat")),
    ):
        stage.facts["chats"][name] = await chat(stage, *script)
        await stage.node.features.assistant.chats.drain()
    image = {"content": [{"type": "image", "mimeType": "image/png", "data": "QUFB"}]}
    step = Step(key="1", title="Look", outcome=Answer(image, "desk", "Desk"))
    asked = Answered("", (Request("1", "1", "desk__look", {}),))
    with_a_file = await stage.db.write(conversations.create, stage.ben.id, "A screenshot")
    await stage.db.write(conversations.append, with_a_file, [Said("A screenshot"), asked, step])


async def chat_apps(stage):
    await stage.settings(public_url="https://trunkline.example.com")  # a webhook needs https
    stage.chat_apps = {}
    for kind in (FakeTelegram, FakeWhatsApp):
        fake = await stage.start(kind(stage.core.clock, stage.url).serving())
        fake.channel = stage.node.features.channels[kind.surface]
        fake.channel.api, fake.channel.pause = fake.url, 0
        await stage.allow(fake.url)
        await channels.set_up(fake.channel, fake.entered)
        await fake.says(fake.ben, (await channels.invite(fake.channel, stage.ben.id)).code)
        await fake.says(fake.ben, "Any news?")
        await channels.invite(fake.channel, stage.ana.id)
        await stage.core.worker.drain()
        stage.chat_apps[kind.surface] = fake
    await stage.settings(public_url=stage.url)


async def automations(stage):
    db, ben, hook = stage.db, stage.ben, stage.desk.url + "/hook"  # which refuses a post
    topics = [webhooks.EVENT_RECEIVED, webhooks.APPROVAL_WAITING]
    webhook = await db.write(webhooks.add, hook, topics, "Help desk")
    stage.facts["webhook_secret"] = webhook.target.secret
    source = await db.read(events.of_connector, "desk")
    stage.event_url = await db.write(events.new_url, source)
    stage.facts["event_path"] = stage.event_url.removeprefix(stage.url)
    signed = await db.read(events.of_connector, "library")
    await db.write(events.new_url, signed)
    await db.write(events.set_signature, signed, "hmac", "the sender's secret")
    await db.write(tasks.add, ben, tasks.Draft(name="Triage", prompt="Sort it", on_event="desk"))
    schedule = Schedule("0 9 1 1 *", "Europe/Lisbon")
    draft = tasks.Draft(name="Report", prompt="Report", schedule=schedule, webhook_url=hook)
    report = (await db.write(tasks.add, stage.ana, draft)).task
    await db.write(tasks.run_now, stage.ana, report.id)
    await stage.core.worker.drain()
    draft = tasks.Draft(name="Briefing", prompt="Sum up", schedule=schedule, to_chat=True)
    stage.task = (await db.write(tasks.add, ben, draft)).task
    for replies in (
        [call("desk__whoami"), "All quiet."],
        [Refusal(400)],
        [call("library__visit"), "I could not."],
    ):
        stage.model.will(*replies)
        await db.write(tasks.run_now, ben, stage.task.id)
        await stage.core.worker.drain()
    await activity.roll_up(db)


async def under_way(stage):
    """A run and a turn whose model never finishes, as if their node then died."""
    asked = len(stage.model.requests)
    stage.model.will([asyncio.Event()])
    await stage.db.write(tasks.run_now, stage.ben, stage.task.id)
    draining = stage.leave_running(stage.core.worker.drain())
    await until(lambda: len(stage.model.requests) > asked)
    draining.cancel()
    chat_id = stage.facts["chats"]["running"] = await chat(
        stage, "Tell me more", ["So far", asyncio.Event()]
    )
    async with asyncio.timeout(30):
        while not (await stage.db.read(conversations.get, chat_id, stage.ben.id)).draft:
            await asyncio.sleep(0.05)


async def waiting_jobs(stage):
    """Nothing drains the queue after this."""
    db, node, ben, mail = stage.db, stage.node, stage.ben, stage.mail
    await ask_to_write(stage, "for the webhook")
    await (await stage.http()).post(stage.event_url, json={"title": "The printer is on fire"})
    done = (await db.read(runs.recent, stage.task))[-1]
    chats = node.features.linked_chats
    await db.write(
        runner._report, chats, ben, stage.task, done, done.state, done.result, done.result.text
    )
    telegram = stage.chat_apps["telegram"]
    await telegram.says(telegram.ben, "Still there?")
    await telegram.says(telegram.stranger, "Hello")
    await channels.set_up(telegram.channel, telegram.entered | {"delivery": "polling"})

    ended = await sign_in.connect(node, stage.ana, "mail", mail)
    await db.write(connections.disconnect, stage.ana.id, ended.id)
    broken = await stage.core.linker.connect_token(stage.ana.id, "desk", "desk-key")
    await db.write(connections.mark_broken, broken)
    await sign_in.begin(node, ben, "mail", label="At the provider")
    callback = await mail.sign_in(await sign_in.begin(node, stage.ana, "mail"))
    await node.features.sign_in.finish(callback, sign_in.BROWSER, stage.ana.id)
    await tool_discovery.queue_reads(db, [("library", None)])
    await db.write(tool_discovery.queue_icon_fetch, "library")
    outdated = connections.Outdated([ended.id], await db.read(connectors.get, "mail"), None)
    await db.write(jobs.enqueue, connections.OUTDATED, {"connector_id": "mail"}, secret=outdated)
    await db.write(accounts.delete, (await stage.person("dan")).id)
