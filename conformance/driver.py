"""The client under test: an admin adds the suite's server, and a person uses all that it offers.

It learns nothing of its scenario but what an admin would know: the client, and which grant to use.
"""

import asyncio
import json
import re
import shlex
import sys
import traceback
from contextlib import asynccontextmanager

import httpx2
from msgspec.structs import replace

from conformance import relay
from conformance.stage import new_node
from tests.support.provider_sign_in import save_provider, sign_in_with
from trunkline.calls import (
    Answer,
    Call,
    NeedsApproval,
    NeedsConnection,
    NeedsInput,
    Refused,
    inbox,
    visible_tools,
)
from trunkline.connections import SignInFailed, Start, setup
from trunkline.connectors import Auth, AuthKind, Draft, review
from trunkline.errors import Problem

# The suite expects this host in a client ID metadata document's address. Nothing connects to it.
PUBLIC_URL = "https://conformance-test.local"
CONNECTOR, BROWSER = "suite", "browser"
MOST_STEPS = 8
ADVICE = re.compile(r"add (localhost:\d+) to internal_hosts")
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True, "array": []}


class Person:
    def __init__(self, node, world, person):
        self.core, self.world, self.id = node.core, world, person.id
        self.sign_in = node.features.sign_in
        self.caller = world.caller(person)
        self.transcript = []

    async def add(self, url, context):
        await self.world.settings(public_url=PUBLIC_URL)
        try:
            await self.world.connector(CONNECTOR, url)
        except Problem as problem:
            if problem.field != "auth":
                raise
            client = {key: context[key] for key in ("client_id", "client_secret") if key in context}
            if key := context.get("private_key_pem"):
                client["client_secret"] = key
            if "idp_issuer" in context:
                await self.add_for_the_company(url, client, context)
            elif "client-credentials" in context.get("name", ""):
                auth = {"kind": "oauth", "grant": "client_credentials", **client}
                await self.advised(self.world.connector, CONNECTOR, url, auth=auth)
            else:
                auth = {"kind": "oauth", **client}
                await self.advised(self.world.connector, CONNECTOR, url, auth=auth)
                await self.connect()
        for tool in await self.core.db.read(review.listed, CONNECTOR):
            await self.world.tool(CONNECTOR, tool.rules.name, enabled=True)

    async def add_for_the_company(self, url, client, context):
        """The person does nothing but sign in to Trunkline, with the suite's ID token."""
        db, auth = self.core.db, Auth(kind=AuthKind.OAUTH, grant="enterprise", **client)
        draft = Draft(id=CONNECTOR, url=url, auth=auth)
        await db.write(
            setup.commit, await self.advised(self.core.setup.check, draft, None, on_server=True)
        )
        await self.world.grant(CONNECTOR, everyone=True)
        await save_provider(
            db, *(context[f"idp_{key}"] for key in ("issuer", "token_endpoint", "client_id"))
        )
        await sign_in_with(db, self, id_token=context["idp_id_token"])
        await self.core.worker.drain()

    async def advised(self, step, *arguments, **options):
        """The suite's sign-in services have loopback ports of their own, which an admin lists."""
        try:
            return await step(*arguments, **options)
        except Problem as problem:
            if not (advice := ADVICE.search(problem.message)):
                raise
        await self.world.allow(f"http://{advice[1]}")
        return await step(*arguments, **options)

    async def connect(self, label=""):
        start = Start(connector_id=CONNECTOR, person_id=self.id, label=label)
        while True:
            try:
                address = await self.advised(self.sign_in.begin, start, BROWSER)
                async with httpx2.AsyncClient(trust_env=False, timeout=60) as browser:
                    callback = (await browser.get(address)).headers["location"]
                pending = await self.sign_in.finish(callback, BROWSER, self.id)
                return await self.sign_in.activate(pending.code, self.id)
            except SignInFailed as failure:
                # Told that the server did not accept the sign-in, a person tries once more.
                once_more = "HTTP 401" in failure.message and start.round == 1
                if not (failure.again or once_more):
                    raise
                start = failure.again or replace(start, round=2)

    async def call(self, call):
        """Does what the outcome asks for, as a person or their assistant would, and repeats."""
        for _ in range(MOST_STEPS):
            match outcome := await self.core.pipeline.call(self.caller, call):
                case NeedsConnection():
                    await self.connect(outcome.account or "")
                case NeedsApproval():
                    await self.core.db.write(inbox.approve, outcome.id, self.id)
                case NeedsInput():
                    answers = {key: _answer(asked) for key, asked in outcome.questions.items()}
                    await self.core.db.write(inbox.answer, outcome.id, self.id, answers)
                case Refused(reason="invalid_arguments") if None in call.arguments.values():
                    given = {name: v for name, v in call.arguments.items() if v is not None}
                    call = replace(call, arguments=given)
                case _:
                    break
        self.transcript.append(f"{call.name}: {outcome}")
        return outcome

    async def use_tools(self, wanted):
        context = await self.core.pipeline.open(self.caller)
        usable = await visible_tools.usable(context, context.connector(CONNECTOR))
        tools = [offer.definition(own_name=True) for offer in usable]
        calls = wanted or [
            {"name": tool["name"], "arguments": _filled(tool["inputSchema"], tools[0])}
            for tool in tools
        ]
        for each in calls:
            await self.call(Call(each["name"], each["arguments"], CONNECTOR))

    async def use_the_rest(self):
        offered = (await self.core.pipeline.open(self.caller)).connector(CONNECTOR).capabilities
        for kind, verb, field in (("resources", "read", "uri"), ("prompts", "get", "name")):
            listed = kind in offered and await self.call(Call.read(CONNECTOR, f"{kind}/list", {}))
            for entry in listed.result[kind] if isinstance(listed, Answer) else ():
                await self.call(Call.read(CONNECTOR, f"{kind}/{verb}", {field: entry[field]}))


def _filled(schema, first_tool):
    """Each required field. Where any object will do, it is the first tool's schema, as listed."""
    fields, samples = schema.get("properties", {}), SAMPLES | {"object": first_tool["inputSchema"]}
    return {name: samples.get(fields[name].get("type")) for name in schema.get("required", ())}


def _answer(question):
    """Fields that have a default are left for Trunkline to fill in."""
    fields = question.get("requestedSchema", {}).get("properties", {})
    content = {name: SAMPLES[f["type"]] for name, f in fields.items() if "default" not in f}
    return {"action": "accept", "content": content}


async def _drive(reader, writer):
    url, context = json.loads(await reader.readline())
    failure = None
    async with new_node() as opened:
        person = Person(*opened)
        try:
            await person.add(url, context)
            await person.use_tools(context.get("toolCalls"))
            await person.use_the_rest()
        except Problem as refusal:
            failure = refusal.message
        except Exception:
            traceback.print_exc()
            writer.close()
            return
    writer.write(json.dumps([person.transcript, failure]).encode())
    writer.close()


@asynccontextmanager
async def command():
    """Yields what the suite is to run. Each run gets a new Trunkline, with its own database."""
    async with await asyncio.start_server(_drive, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        yield shlex.join([sys.executable, "-I", "-S", relay.__file__, str(port)])
