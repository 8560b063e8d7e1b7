"""Every REST route, and the SDK's methods for approvals, for a company and one ten times its size.

Each scene removes what it has added. A handler that serves several audiences is timed for one.
"""

import asyncio
from collections.abc import Iterator
from functools import partialmethod
from typing import Any
from urllib.parse import urlsplit

from bench import peers, report
from bench.browser import Browser
from bench.company import texts
from bench.company.connectors import BIG, IN_REVIEW, OWN_CONNECTION
from bench.company.staff import ADMIN, COLLEAGUE, MEMBER
from bench.peers import CLIENT_ID, Peers
from bench.plan import Plan
from bench.processes import BUSY_SECONDS, BenchError
from bench.stopwatch import Route, Stopwatch
from tests.support.scripted_model import KEY, call
from trunkline.api.routes import all_routes
from trunkline.api.routing import PREFIX
from trunkline.client import AsyncAppClient, NeedsApproval
from trunkline.identity import tokens
from trunkline.policy import Surface
from trunkline.provisioning import access_review

LEFT_OUT = {
    f"POST {PREFIX}/admin/apply": "`cli` times it",
    f"GET {PREFIX}/admin/export": "`cli` times it",
}
# Paths that need only the company, by whose key reads them.
ADMINS_READS = f"""
    activity activity?tool=tool_0 activity/counts changes apps apps/{{app_id}} apps/{{app_id}}/keys
    audit-streams catalog channels connectors connectors/{BIG} connectors/{BIG}/access
    connectors/{BIG}/connections connectors/{BIG}/event-url connectors/{BIG}/events
    connectors/{BIG}/not-connected connectors/{BIG}/notes connectors/{BIG}/tools
    connectors/{IN_REVIEW}/access/review groups imports mcp-clients passwords people
    people/{MEMBER} people/{MEMBER}/sign-in people/{MEMBER}/why?connector={BIG}&tool=tool_1
    registry?q=books scim service-accounts settings sign-in-provider webhooks
    webhooks/{{webhook_id}}/deliveries webhooks/{{webhook_id}}/deliveries/{{delivery_id}}/payload
    workspaces activity/export?person_id={COLLEAGUE}&outcome=unknown
"""
MEMBERS_READS = f"""
    activity activity/counts activity/export?outcome=unknown allowances approvals
    approvals/{{approval_id}} channels clients connections connections/{OWN_CONNECTION}/event-url
    connections/{OWN_CONNECTION}/events connectors connectors/{BIG}/icon connectors/{BIG}/tools
    conversations conversations/{{chat_id}} conversations/{{chat_id}}/messages keys notices
    own-connectors tasks tasks/{{task_id}} tasks/{{task_id}}/runs tasks/{{task_id}}/runs/{{number}}
    tasks/{{task_id}}/runs/{{number}}/events tasks/{{task_id}}/webhook/deliveries
    why?connector={BIG}&tool=tool_1
"""


def run(plan: Plan) -> Iterator[report.Row]:
    return peers.time_each_company(plan, "routes", measure)


async def measure(world: Peers, repeats: int) -> list[report.Row]:
    table = [Route(route.method, route.path, route.handler) for route in all_routes()]
    watch = Stopwatch(world.server, table)
    keys = [await world.db.write(tokens.create_personal_key, p, "Bench") for p in (ADMIN, MEMBER)]
    for number in watch.rounds(repeats):
        visit = Visit(world, watch, number, *keys)
        for scene in SCENES:
            await scene(visit)
    watch.check_nothing_is_missed(LEFT_OUT)
    return list(watch.rows())


class Api:
    """Requests with one credential, below one path. Any but a success stops the run."""

    def __init__(self, world: Peers, watch: Stopwatch, key: str, below: str = "") -> None:
        self._world, self._watch, self._key, self._below = world, watch, key, PREFIX + below

    async def request(self, method: str, path: str = "", /, **body: Any) -> Any:
        address, headers = self._below + path, {"authorization": f"Bearer {self._key}"}
        sent = None if method in ("GET", "DELETE") else body
        async with self._watch.request(method, address):
            answer = await self._world.http.request(method, address, headers=headers, json=sent)
        if not answer.is_success:
            raise BenchError(
                f"{method} {address} answered {answer.status_code}: {answer.text[:300]}"
            )
        return answer.json() if "json" in answer.headers.get("content-type", "") else None

    async def first_id(self, path: str, name: str = "id") -> str:
        return str((await self.get(path))["items"][0][name])

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    patch = partialmethod(request, "PATCH")
    delete = partialmethod(request, "DELETE")


class Visit:
    """One round: the peers, and an admin's and a member's keys."""

    def __init__(
        self, world: Peers, watch: Stopwatch, number: int, admin: str, member: str
    ) -> None:
        self.world, self.watch, self.number = world, watch, number
        self.ids, self.size = world.company.ids, world.company.people
        self.admin, self.member = self.api(admin, "/admin"), self.api(member, "/me")
        self.admins_own = self.api(admin, "/me")

    def api(self, key: str, below: str = "") -> Api:
        return Api(self.world, self.watch, key, below)


async def reading(visit: Visit) -> None:
    for api, paths in ((visit.admin, ADMINS_READS), (visit.member, MEMBERS_READS)):
        for path in paths.format(**visit.ids).split():
            await api.get(f"/{path}")


async def system(visit: Visit) -> None:
    admin, world = visit.admin, visit.world
    await admin.patch("/settings", longest_answer=100_011 + visit.number)
    await admin.post("/signing-key/rotate")
    await admin.post("/mcp-clients", name="Copilot", redirect_uris=[world.elsewhere])
    await admin.delete(f"/mcp-clients/{await admin.first_id('/mcp-clients')}")
    await admin.put("/audit-streams/siem", format="jsonl", url=world.elsewhere)
    await admin.delete("/audit-streams/siem")
    await admin.patch("/mail", **world.mail.entered | {"username": "", "password": ""})
    await admin.get("/mail")
    await admin.post("/mail/test")
    await admin.delete("/mail")
    await admin.delete("/sign-in-provider")
    client = {"client_id": CLIENT_ID, "client_secret": "unused", "domains": ["example.com"]}
    await admin.put("/sign-in-provider", issuer=world.elsewhere, **client)
    await admin.put("/passwords", require_second_factor=False)
    await admin.post("/scim/token")
    await admin.delete("/scim/token")
    address = f"{world.model.url}/compatible"
    await admin.patch("/model", api="compatible", name="scripted", key=KEY, address=address)
    await admin.get("/model")
    await admin.post("/model/test")
    await admin.put("/channels/telegram", **world.telegram.entered)
    await admin.post("/channels/telegram/test")
    await visit.member.delete("/channels/telegram")
    await admin.delete("/channels/telegram")
    await admin.post("/imports", text='{"mcpServers": {"local": {"command": "local"}}}')
    await admin.delete(f"/imports/{await admin.first_id('/imports')}")


async def connectors(visit: Visit) -> None:
    admin, world, here = visit.admin, visit.world, f"/connectors/{BIG}"
    await admin.post("/connectors", id="desk", url=world.desk.url, auth={"kind": "none"})
    await admin.post("/connectors/desk/tools/read")
    await admin.post("/connectors", id="library", url=world.library_url, auth={"kind": "token"})
    for connector_id in ("desk", "library"):
        await admin.put(f"/connectors/{connector_id}/access", everyone=True)
    await admin.post("/connectors/openapi-preview", openapi=world.api.address)
    await admin.post("/connectors", id="shop", openapi=world.api.address, url=world.api.url)
    await admin.get("/connectors/shop/operations")
    await admin.patch(here, timeout=110 + visit.number)
    await admin.patch("/connectors/desk/tools/write", enabled=True)
    names = [tool["name"] for tool in world.desk.tools[5:]]
    await admin.patch("/connectors/desk/tools", names=names, change={"ask_first": True})
    tools = (await admin.get(f"{here}/tools?show=changed"))["items"]
    await admin.post(f"{here}/tools/accept", hashes=list(tools[-1]["pending"]))
    condition = {"arguments": ["owner"], "one_of": ["me"]}
    rules = [
        {"name": f"Rule {n}", "tools": ["tool_*"], "unless": [condition], "then": "ask"}
        for n in range(20)
    ]
    await admin.put(f"{here}/rules", rules=rules)
    await admin.get(f"{here}/rules")
    await admin.put(f"{here}/rules", rules=[])
    await admin.delete(f"{here}/connections/{BIG}-{100 + visit.number}")
    await world.db.write(access_review.begin, "shop", {})
    await admin.post("/connectors/shop/access/review")


async def connections_and_events(visit: Visit) -> None:
    admin, member = visit.admin, visit.member
    await member.patch(f"/connectors/{BIG}/preferences", tools={"tool_2": bool(visit.number % 2)})
    for label in ("Work", "Home"):
        made = await member.post("/connectors/library/connections", token=label, label=label)
    own = f"/connections/{made['id']}"
    await member.patch(own, label="Spare")
    await member.put(f"{own}/default")
    for api, source in ((admin, "/connectors/desk"), (member, own)):
        await api.post(f"{source}/event-url")
        await api.patch(f"{source}/event-url", per_minute=100)
        await api.delete(f"{source}/event-url")
    await member.delete(own)
    await admin.delete("/connectors/library/connections")
    made = await admin.post("/webhooks", url=visit.world.elsewhere, topics=["event.received"])
    await admin.patch(webhook := f"/webhooks/{made['id']}", name="Renamed")
    delivery = await admin.post(f"{webhook}/test")
    await admin.post(f"{webhook}/deliveries/{delivery['id']}/replay")
    await admin.post(f"{webhook}/secret")
    await admin.delete(webhook)


async def own_settings(visit: Visit) -> None:
    member, world = visit.member, visit.world
    await member.get()
    await member.patch(time_zone="UTC")
    await member.put("/notices/browser", enabled=True)
    token = (await member.post("/tokens", name="Editor", only=["desk", BIG]))["token"]
    assistant = visit.api(token)
    await assistant.post("/tools")
    await assistant.post("/tools/search", queries=["repeat the text", "records of kind 7"])
    answer = await assistant.post("/calls", name="desk__echo", arguments={"text": "Private"})
    if answer["type"] != "answer":
        raise BenchError(f"A call was not answered: {answer}")
    await assistant.get("/write-check")
    listed = (await member.get("/clients"))["items"]
    client = "/clients/" + next(it["client_id"] for it in listed if it["client_name"] == "Editor")
    await member.patch(client, list_all=True)
    await member.delete(f"{client}/private-content")
    await member.delete(client)
    await world.give_credentials(COLLEAGUE)
    for kind, name in (("clients", "client_id"), ("keys", "id")):
        theirs = f"/people/{COLLEAGUE}/{kind}"
        await visit.admin.delete(f"{theirs}/{await visit.admin.first_id(theirs, name)}")
    key = await world.db.write(tokens.create_personal_key, COLLEAGUE, "Bench")
    colleague = visit.api(key, "/me")
    asked = await world.call(await world.person(COLLEAGUE), "desk__write", {"text": "No"})
    await colleague.post(f"/approvals/{asked.id}/deny", reason="Not that one.")
    await colleague.delete(f"/keys/{await colleague.first_id('/keys')}")


async def chats_and_tasks(visit: Visit) -> None:
    member, admin, world = visit.member, visit.admins_own, visit.world
    world.model.will(call("connect_service", connector="library"))
    chat_id = (await member.post("/conversations", text="Which books are there?"))["id"]
    chat = f"/conversations/{chat_id}"
    await world.until_chat_is("waiting", chat_id, MEMBER)
    for action in ("skip-connecting", "retry"):
        await member.post(f"{chat}/{action}")
        await world.until_chat_is("idle", chat_id, MEMBER)
    world.model.will(["So", asyncio.Event()])
    await member.post(f"{chat}/messages", text="And now?")
    await world.until_model_is_asked()
    await member.post(f"{chat}/stop")
    await member.patch(chat, title="Books")
    await member.delete(chat)
    notebook = await world.db.write(tokens.create, COLLEAGUE, "Notebook", surface=Surface.NOTEBOOK)
    await visit.api(notebook).post("/prompts", prompt="What is new?")

    await admin.post("/schedule-preview", cron="0 9 * * 1-5")
    draft = {"name": "Briefing", "prompt": "What is new?", "webhook_url": world.elsewhere}
    draft["schedule"] = {"cron": "0 9 1 1 *"}
    task = f"/tasks/{(await admin.post('/tasks', **draft))['task']['id']}"
    await admin.put(task, **draft | {"name": "Morning briefing"})
    await admin.post(f"{task}/runs")
    async with asyncio.timeout(BUSY_SECONDS):
        while not (sent := (await admin.get(f"{task}/webhook/deliveries"))["items"]):
            await asyncio.sleep(0.1)
    await admin.post(f"{task}/webhook/deliveries/{sent[0]['id']}/replay")
    await admin.post(f"{task}/webhook/secret")
    world.model.will(["So", asyncio.Event()])
    running = await admin.post(f"{task}/runs")
    await world.until_model_is_asked()
    await admin.post(f"{task}/runs/{running['number']}/stop")
    await admin.patch(task, paused=True)
    await admin.delete(task)


async def people(visit: Visit) -> None:
    admin, email = visit.admin, f"added{visit.number}@example.com"
    person_id = (await admin.post("/people", email=email))["id"]
    await admin.post("/invitations", emails=[email])
    await admin.patch(person := f"/people/{person_id}", name="Added")
    await admin.post(f"{person}/allow-password")
    await admin.post(f"{person}/password-link")
    for kind in ("groups", "workspaces"):
        team = f"/{kind}/{(await admin.post(f'/{kind}', name='Launch'))['id']}"
        await admin.patch(team, name="Launched")
        await admin.put(f"{team}/members/{person_id}")
        await admin.delete(f"{team}/members/{person_id}")
        await admin.delete(team)
    await admin.delete(person)
    await admin.post("/service-accounts", id="nightly", owner=f"{ADMIN}@example.com")
    await admin.patch(bot := "/service-accounts/nightly", owner=f"{MEMBER}@example.com")
    await admin.post(f"{bot}/tokens", name="Cron")
    await admin.delete(f"{bot}/tokens/{await admin.first_id(f'{bot}/tokens', 'client_id')}")
    await admin.delete(bot)


async def an_app(visit: Visit) -> None:
    admin, back = visit.admin, visit.world.elsewhere + "/"
    await admin.post("/apps", name="Notes", return_urls=[back])
    await admin.patch("/apps/notes", connectors=["desk", "library"])
    key = (await admin.post("/apps/notes/keys", name="Bench"))["key"]
    app, guest = visit.api(key, "/app"), visit.api(key, "/app/people/guest")
    await guest.put(name="Guest")
    for kind, members in (("groups", ["guest"]), ("workspaces", {"guest": "editor"})):
        await app.put(f"/{kind}/launch", members=members)
        await app.get(f"/{kind}")
        await app.delete(f"/{kind}/launch")
    for connector_id in ("desk", "library"):
        await app.put(f"/connectors/{connector_id}/access", everyone=True)
    for path in ("", "/people", "/people/guest", "/connectors", "/connectors/desk/access"):
        await app.get(path)
    await app.get("/connectors/desk/icon")
    link = await guest.post("/connect-links", connector="library", return_url=back)
    browser = Browser(visit.world.http, Stopwatch(visit.world.server, visit.world.company.forms))
    await browser.open(urlsplit(link["url"]).path)
    await browser.submit(browser.address, token="the guest's")
    await app.post("/connections", code=browser.find(r"code=([\w-]+)"), person="guest")
    await _decisions(
        visit, visit.api(key), (await guest.post("/tokens", conversation="1"))["token"]
    )
    await _decisions_by_sdk(visit, key)
    await guest.get("/conversations/1/write-check")
    await guest.delete("/conversations/1")
    await guest.delete()
    await admin.delete(f"/apps/notes/keys/{await admin.first_id('/apps/notes/keys')}")
    await admin.delete("/apps/notes")


async def _decisions(visit: Visit, app: Api, token: str) -> None:
    assistant = visit.api(token)

    async def ask(number: int) -> str:
        arguments = {"text": texts.answer(number)}
        return str((await assistant.post("/calls", name="desk__write", arguments=arguments))["id"])

    await app.get(card := f"/approvals/{await ask(0)}")
    await app.post(f"{card}/deny", reason="Not that one.")
    await app.post(f"/approvals/{(edited := await ask(1))}/approve", arguments={"text": "Else"})
    if (await assistant.post(f"/calls/{edited}/resume"))["type"] != "answer":
        raise BenchError("An approved call was not answered.")
    await app.post(f"/approvals/{await ask(2)}/approve", allow=True)
    allowances = "/app/people/guest/allowances"
    await app.delete(f"{allowances}/{await app.first_id(allowances)}")
    question = await assistant.post("/calls", name="library__visit")
    accepted = {key: {"action": "accept"} for key in question["questions"]}
    await app.post(f"/approvals/{question['id']}/answer", responses=accepted)
    await app.post("/approvals/approve", ids=[await ask(3), await ask(4)])


async def _decisions_by_sdk(visit: Visit, key: str) -> None:
    """In the larger company, 100 calls are approved together, which is the most that can wait."""

    async def timed(name: str, *arguments: Any, **options: Any) -> Any:
        async with visit.watch.timing(f"SDK {name}"):
            return await getattr(app, name)("sdk", *arguments, **options)

    async def ask(number: int) -> str:
        asked = await assistant.call("desk__write", {"text": texts.answer(number)})
        if not isinstance(asked, NeedsApproval):
            raise BenchError(f"A change did not ask: {asked}")
        return asked.id

    async with AsyncAppClient(visit.world.url, key) as app:
        await timed("put_person", time_zone="Europe/Berlin")
        assistant = await timed("client_for", "1")
        await timed("deny", await ask(0), "Not that one.")
        await timed("approve", allowed := await ask(1), allow=True)
        await assistant.resume(allowed)
        await timed("end_allowance", (await timed("allowances"))[0].id)
        for number in range(visit.size // 100):
            await ask(10 + number)
        await timed("approve_all", [card.id for card in await timed("cards")])
        async with visit.watch.timing("SDK search"):
            await assistant.search(["repeat the text", "records of kind 7"])


async def removing(visit: Visit) -> None:
    await visit.admin.delete("/connectors/library/registration")
    for connector_id in ("library", "shop", "desk"):
        await visit.admin.delete(f"/connectors/{connector_id}")
    await visit.admin.delete("/model")


SCENES = (
    reading,
    system,
    connectors,
    connections_and_events,
    own_settings,
    chats_and_tasks,
    people,
    an_app,
    removing,
)
